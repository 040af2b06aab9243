#include "server/batch/output.h"

#include "base/file.h"
#include "server/json_out.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_file_at(const struct stat *info, const char *path)
{
    struct stat other;
    return (strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &other) : stat(path, &other)) == 0 &&
           info->st_dev == other.st_dev && info->st_ino == other.st_ino;
}

dunlin_status dn_batch_output_open(dn_batch_output *output, const char *path,
                                   const char *input_path, dunlin_error *error)
{
    bool is_stdout = strcmp(path, "-") == 0;
    *output = (dn_batch_output){.path = is_stdout ? "standard output" : path};
    output->fd = is_stdout ? dup(STDOUT_FILENO)
                           : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    struct stat info;
    if (output->fd < 0 || fstat(output->fd, &info) != 0)
        return dn_fail_errno(error, "write", output->path);
    if (S_ISREG(info.st_mode) && is_file_at(&info, input_path))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s is the input too; name another file for the results with -o",
                       output->path);
    if (is_stdout || !S_ISREG(info.st_mode))
        return DUNLIN_OK;
    output->earlier = fopen(path, "r+e");
    if (!output->earlier)
        return dn_fail_errno(error, "read", path);
    /* A run that has just ended may have put a tidied file in this one's place. */
    if ((flock(fileno(output->earlier), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        !is_file_at(&info, path))
        return dn_fail(error, DUNLIN_ERROR_IO, "another run is writing %s", path);
    return DUNLIN_OK;
}

void dn_batch_output_close(dn_batch_output *output)
{
    if (output->fd >= 0)
        close(output->fd);
    if (output->earlier)
        fclose(output->earlier);
}

static dunlin_status write_all(const dn_batch_output *output, const dn_buffer *text,
                               dunlin_error *error)
{
    if (text->failed)
        return dn_fail_memory(error);
    for (size_t written = 0; written < text->length;) {
        ssize_t count = write(output->fd, text->data + written, text->length - written);
        if (count < 0 && errno != EINTR)
            return dn_fail_errno(error, "write", output->path);
        written += count > 0 ? (size_t)count : 0;
    }
    return DUNLIN_OK;
}

dunlin_status dn_batch_write_result(dn_batch_output *output, const dn_batch_line *line,
                                    json_object *custom_id, const dn_buffer *reply,
                                    const dn_refusal *refusal, dunlin_error *error)
{
    dn_buffer out = {0};
    dn_buffer_printf(&out,
                     "{\"id\":\"" DN_RESULT_PREFIX DN_RESULT_VERSION "%s_%s_%s\",\"custom_id\":",
                     output->origin.checkpoint, output->origin.options, line->digest.hex);
    if (custom_id)
        dn_write_string(&out, json_object_get_string(custom_id), dn_body_text_length(custom_id));
    else
        dn_buffer_append_text(&out, "null");
    dn_buffer_printf(&out, ",\"response\":{\"status_code\":%d,\"request_id\":\"req_%s\",\"body\":",
                     refusal->status ? refusal->status : 200, line->digest.hex);
    if (refusal->status) {
        dn_write_refusal(&out, refusal, NULL);
        dn_buffer_append_text(&out, "},\"error\":");
        dn_write_error(&out, refusal);
        dn_buffer_append_text(&out, "}\n");
    } else {
        dn_write_piece(&out, reply);
        dn_buffer_append_text(&out, "},\"error\":null}\n");
    }
    dunlin_status status = write_all(output, &out, error);
    dn_buffer_free(&out);
    DN_TRY(status);
    output->done_count++;
    if (refusal->status && output->failed_count++ == 0)
        output->first_failure = refusal->error;
    return DUNLIN_OK;
}
