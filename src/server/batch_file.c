#include "server/batch_file.h"

#include "base/file.h"
#include "server/json_out.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define ID_PREFIX "batch_req_"
#define MAX_INPUT_BYTES ((size_t)16 << 30)

dunlin_status dn_digest_of(const char *text, size_t length, const char *salt, dn_digest *digest,
                           dunlin_error *error)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool made = context && EVP_DigestInit(context, EVP_sha256()) &&
                EVP_DigestUpdate(context, salt, strlen(salt) + 1) &&
                EVP_DigestUpdate(context, text, length) && EVP_DigestFinal(context, bytes, NULL);
    EVP_MD_CTX_free(context);
    if (!made)
        return dn_fail_memory(error);
    for (size_t i = 0; i < DN_DIGEST_CHARACTERS / 2; i++)
        snprintf(digest->hex + 2 * i, 3, "%02x", bytes[i]);
    return DUNLIN_OK;
}

static dunlin_status add_line(dn_batch_files *files, dn_batch_line line, dunlin_error *error)
{
    for (; line.length > 0 && isspace((unsigned char)line.text[0]); line.length--)
        line.text++;
    while (line.length > 0 && isspace((unsigned char)line.text[line.length - 1]))
        line.length--;
    if (line.length == 0)
        return DUNLIN_OK;
    if (!dn_reserve(&files->lines, &files->line_capacity, files->line_count + 1, sizeof line))
        return dn_fail_memory(error);
    files->lines[files->line_count++] = line;
    return DUNLIN_OK;
}

static dunlin_status read_input(dn_batch_files *files, const char *path, dunlin_error *error)
{
    dn_buffer *input = &files->input;
    DN_TRY(strcmp(path, "-") == 0
               ? dn_read_text_fd(STDIN_FILENO, "the input", MAX_INPUT_BYTES, input, error)
               : dn_read_text(path, MAX_INPUT_BYTES, input, error));
    const char *end = input->data + input->length;
    char separator = memchr(input->data, '\n', input->length) ? '\n' : '\r';
    size_t number = 1;
    for (const char *start = input->data, *stop; start < end; start = stop + 1) {
        stop = memchr(start, separator, (size_t)(end - start));
        stop = stop ? stop : end;
        dn_batch_line line = {.text = start, .length = (size_t)(stop - start), .number = number++};
        DN_TRY(add_line(files, line, error));
    }
    return DUNLIN_OK;
}

/* Gives each line its id, and maps the ids to the lines' indices. */
static dunlin_status name_lines(dn_batch_files *files, const char *model, json_object *index,
                                dunlin_error *error)
{
    for (size_t i = 0; i < files->line_count; i++) {
        dn_batch_line *line = &files->lines[i];
        DN_TRY(dn_digest_of(line->text, line->length, model, &line->id, error));
        if (dn_json_get(index, line->id.hex)) { /* a copy of an earlier line */
            char place[DN_DIGEST_CHARACTERS + 24];
            snprintf(place, sizeof place, "%s%zu", line->id.hex, line->number);
            DN_TRY(dn_digest_of("", 0, place, &line->id, error));
        }
        DN_TRY(dn_json_set(index, line->id.hex, json_object_new_int64((int64_t)i), error));
    }
    return DUNLIN_OK;
}

/* False if the result is not of this batch. The error of a line that has since been corrected or
 * removed does no harm, and passes. */
static bool note_result(dn_batch_files *files, const json_object *index, const json_object *result)
{
    const char *id = dn_json_text(result, "id");
    if (!id || strncmp(id, ID_PREFIX, strlen(ID_PREFIX)) != 0)
        return false;
    bool failed = dn_json_get(result, "error") != NULL;
    json_object *position = dn_json_get(index, id + strlen(ID_PREFIX));
    if (!position)
        return failed;
    dn_batch_line *line = &files->lines[json_object_get_int64(position)];
    files->done_count += !line->done;
    files->failed_count += !line->done && failed;
    line->done = true;
    return true;
}

/* Sets *kept to the bytes of whole results. A kill can leave part of one after them. */
static dunlin_status read_results(dn_batch_files *files, const json_object *index, FILE *file,
                                  off_t *kept, dunlin_error *error)
{
    char *text = NULL;
    size_t capacity = 0, number = 0;
    bool ours = true;
    for (ssize_t length; ours && (length = getline(&text, &capacity, file)) > 0;) {
        json_object *result;
        dunlin_status status = dn_json_parse(text, (size_t)length, "", &result, NULL);
        if (status == DUNLIN_ERROR_MEMORY) {
            free(text);
            return dn_fail_memory(error);
        }
        bool is_whole = text[length - 1] == '\n';
        number++;
        if (is_whole) {
            ours = text[strspn(text, " \t\r\n")] == '\0' || note_result(files, index, result);
            *kept += length;
        } else {
            ours = result ? dn_json_get(result, "response") != NULL : text[0] == '{';
        }
        json_object_put(result);
    }
    free(text);
    if (!ours)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "line %zu of %s is not a result of this input and model; remove that file, "
                       "or name another with -o",
                       number, files->output_path);
    return feof(file) ? DUNLIN_OK : dn_fail_errno(error, "read", files->output_path);
}

static dunlin_status resume(dn_batch_files *files, const json_object *index, dunlin_error *error)
{
    const char *path = files->output_path;
    if (flock(files->output_fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return dn_fail(error, DUNLIN_ERROR_IO, "another run is writing %s", path);
    FILE *file = fopen(path, "re");
    if (!file)
        return dn_fail_errno(error, "read", path);
    off_t kept = 0;
    dunlin_status status = read_results(files, index, file, &kept, error);
    fclose(file);
    DN_TRY(status);
    return ftruncate(files->output_fd, kept) == 0 ? DUNLIN_OK : dn_fail_errno(error, "write", path);
}

static dunlin_status open_output(dn_batch_files *files, const json_object *index,
                                 dunlin_error *error)
{
    const char *path = files->output_path;
    bool is_stdout = strcmp(path, "-") == 0;
    files->output_fd = is_stdout ? dup(STDOUT_FILENO)
                                 : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    struct stat info;
    if (files->output_fd < 0 || fstat(files->output_fd, &info) != 0)
        return dn_fail_errno(error, "write", path);
    return !is_stdout && S_ISREG(info.st_mode) ? resume(files, index, error) : DUNLIN_OK;
}

dunlin_status dn_batch_files_open(dn_batch_files *files, const char *input_path,
                                  const char *output_path, const char *model, dunlin_error *error)
{
    *files = (dn_batch_files){.output_path = output_path, .output_fd = -1};
    DN_TRY(read_input(files, input_path, error));
    json_object *index = json_object_new_object();
    dunlin_status status = index ? name_lines(files, model, index, error) : dn_fail_memory(error);
    if (status == DUNLIN_OK)
        status = open_output(files, index, error);
    json_object_put(index);
    return status;
}

void dn_batch_files_close(dn_batch_files *files)
{
    if (files->output_fd >= 0)
        close(files->output_fd);
    dn_buffer_free(&files->input);
    free(files->lines);
}

static dunlin_status write_all(const dn_batch_files *files, const dn_buffer *text,
                               dunlin_error *error)
{
    if (text->failed)
        return dn_fail_memory(error);
    for (size_t written = 0; written < text->length;) {
        ssize_t count = write(files->output_fd, text->data + written, text->length - written);
        if (count < 0 && errno != EINTR)
            return dn_fail_errno(error, "write", files->output_path);
        written += count > 0 ? (size_t)count : 0;
    }
    return DUNLIN_OK;
}

dunlin_status dn_batch_write_result(dn_batch_files *files, dn_batch_line *line,
                                    json_object *custom_id, const dn_buffer *reply,
                                    const dn_refusal *refusal, dunlin_error *error)
{
    dn_buffer out = {0};
    dn_buffer_printf(&out, "{\"id\":\"" ID_PREFIX "%s\",\"custom_id\":", line->id.hex);
    if (custom_id)
        dn_write_string(&out, json_object_get_string(custom_id), dn_body_text_length(custom_id));
    else
        dn_buffer_append_text(&out, "null");
    dn_buffer_printf(&out, ",\"response\":{\"status_code\":%d,\"request_id\":\"req_%s\",\"body\":",
                     refusal->status ? refusal->status : 200, line->id.hex);
    if (refusal->status) {
        dn_write_refusal(&out, refusal, false);
        dn_buffer_append_text(&out, "},\"error\":");
        dn_write_error(&out, refusal);
        dn_buffer_append_text(&out, "}\n");
    } else {
        dn_write_piece(&out, reply);
        dn_buffer_append_text(&out, "},\"error\":null}\n");
    }
    dunlin_status status = write_all(files, &out, error);
    dn_buffer_free(&out);
    DN_TRY(status);
    line->done = true;
    files->done_count++;
    files->failed_count += refusal->status != 0;
    return DUNLIN_OK;
}
