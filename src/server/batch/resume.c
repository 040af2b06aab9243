#include "server/batch/resume.h"

#include "base/file.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct {
    dn_earlier_results *earlier;
    dn_batch_input *input;
    dn_batch_output *output;
    const char *model;
    size_t number;
    dunlin_error *error;
    char full_path[PATH_MAX]; /* of MODEL, or empty */
} reading;

typedef struct {
    dn_batch_origin origin; /* empty in version 1 */
    dn_digest digest;
} result_id;

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* OpenAI's ids have the same prefix, but only ours come again in the request's id. */
static bool read_id(const json_object *result, result_id *id)
{
    _Static_assert(DN_ORIGIN_CHARACTERS == 12 && DN_DIGEST_CHARACTERS == 32, "the widths below");
    const char *text = dn_json_text(result, "id");
    const char *request = dn_json_text(dn_json_get(result, "response"), "request_id");
    *id = (result_id){0};
    return text && request &&
           (sscanf(text, DN_RESULT_PREFIX "%32[0-9a-f]", id->digest.hex) == 1 ||
            sscanf(text, DN_RESULT_PREFIX DN_RESULT_VERSION "%12[0-9a-f]_%12[0-9a-f]_%32[0-9a-f]",
                   id->origin.checkpoint, id->origin.options, id->digest.hex) == 3) &&
           starts_with(request, "req_") && strcmp(request + strlen("req_"), id->digest.hex) == 0;
}

static dunlin_status try_spelling(reading *in, const char *spelling, const result_id *id,
                                  const dn_batch_line *line, bool *matches)
{
    dn_digest digest;
    if (*matches || !line)
        return DUNLIN_OK;
    DN_TRY(dn_digest_of(line->text, line->length, spelling, &digest, in->error));
    *matches = strcmp(digest.hex, id->digest.hex) == 0;
    return DUNLIN_OK;
}

/* Version 1 hashed MODEL as it was spelled. Most replies repeat that; for the rest there are the
 * usual spellings of a folder. */
static dunlin_status match_old_answer(reading *in, const json_object *result, const result_id *id,
                                      const dn_batch_line *line, bool *matches)
{
    dn_earlier_results *earlier = in->earlier;
    const char *named = dn_json_text(dn_json_get(dn_json_get(result, "response"), "body"), "model");
    bool names_ours = named && dn_is_same_model(named, in->model);
    *matches = false;
    DN_TRY(try_spelling(in, names_ours ? named : in->model, id, line, matches));
    for (unsigned form = 0; form < 8 && !*matches; form++) {
        const char *path = form & 4 && in->full_path[0] ? in->full_path : in->model;
        const char *bare = path + (starts_with(path, "./") ? 2 : 0);
        int length = (int)strlen(bare) - (*bare && bare[strlen(bare) - 1] == '/');
        char spelling[PATH_MAX + 3];
        snprintf(spelling, sizeof spelling, "%s%.*s%s", form & 1 && *bare != '/' ? "./" : "",
                 length, bare, form & 2 ? "/" : "");
        DN_TRY(try_spelling(in, spelling, id, line, matches));
    }
    earlier->old_answers++;
    earlier->has_proven_model |= *matches;
    earlier->names_other_model |= !names_ours;
    return DUNLIN_OK;
}

static void note_origin(dn_earlier_results *earlier, const dn_batch_origin *origin)
{
    if (!earlier->origin.checkpoint[0])
        earlier->origin = *origin;
    earlier->has_other_origin |= memcmp(&earlier->origin, origin, sizeof *origin) != 0;
}

/* The answer to a line that the input no longer has is kept. */
static dunlin_status judge_answer(reading *in, const json_object *result, const result_id *id,
                                  dn_result_fate *fate)
{
    dn_digest key;
    DN_TRY(dn_custom_id_digest(dn_json_get(result, "custom_id"), &key, in->error));
    dn_batch_line *line = dn_batch_find_line(in->input, &key);
    bool matches = line && strcmp(line->digest.hex, id->digest.hex) == 0;
    if (id->origin.checkpoint[0])
        note_origin(in->earlier, &id->origin);
    else
        DN_TRY(match_old_answer(in, result, id, line, &matches));
    in->earlier->answers++;
    *fate = matches || !line ? DN_RESULT_KEPT : DN_RESULT_OUTDATED;
    if (line && matches) {
        in->output->done_count += !line->done;
        line->done = true;
    }
    return DUNLIN_OK;
}

/* A kill can leave the start of a result. Alone, too short a start proves nothing. */
static bool is_cut_off(const reading *in, const char *text, size_t length)
{
    static const char start[] = "{\"id\":\"" DN_RESULT_PREFIX;
    bool follows_results = in->earlier->answers + in->earlier->counts[DN_RESULT_DROPPED] > 0;
    return text[length - 1] != '\n' &&
           (starts_with(text, start) || (follows_results && starts_with(start, text)));
}

static dunlin_status judge_line(reading *in, const char *text, size_t length, dn_result_fate *fate)
{
    size_t mark = starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    *fate = DN_RESULT_KEPT;
    if (mark + strspn(text + mark, " \t\r\n") == length)
        return DUNLIN_OK;
    json_object *result;
    dunlin_status status = dn_json_parse(text + mark, length - mark, "", &result, NULL);
    if (status == DUNLIN_ERROR_MEMORY)
        return dn_fail_memory(in->error);
    result_id id;
    bool is_ours = result ? read_id(result, &id) : is_cut_off(in, text, length);
    status = DUNLIN_OK;
    if (!is_ours)
        status = dn_fail(in->error, DUNLIN_ERROR_INVALID,
                         "line %zu of %s is not a result of this version of run-batch, so the file "
                         "was left as it is; name another with -o",
                         in->number, in->output->path);
    else if (!result || dn_json_get(result, "error"))
        *fate = DN_RESULT_DROPPED;
    else
        status = judge_answer(in, result, &id, fate);
    json_object_put(result);
    return status;
}

dunlin_status dn_read_earlier_results(dn_earlier_results *earlier, dn_batch_input *input,
                                      dn_batch_output *output, const char *model,
                                      dunlin_error *error)
{
    if (!output->earlier)
        return DUNLIN_OK;
    reading in = {earlier, input, output, model, 1, error};
    if (!realpath(model, in.full_path))
        in.full_path[0] = '\0';
    char *text = NULL;
    size_t capacity = 0;
    dunlin_status status = DUNLIN_OK;
    for (ssize_t length;
         status == DUNLIN_OK && (length = getline(&text, &capacity, output->earlier)) > 0;
         in.number++) {
        dn_result_fate fate;
        status = judge_line(&in, text, (size_t)length, &fate);
        dn_buffer_append_byte(&earlier->fates, (char)fate);
        earlier->counts[fate]++;
        if (earlier->counts[DN_RESULT_KEPT] == earlier->fates.length) {
            earlier->start_lines++;
            earlier->start_bytes += length;
            earlier->lacks_line_end = text[length - 1] != '\n';
        }
    }
    if (status == DUNLIN_OK && !feof(output->earlier))
        status = dn_fail_errno(error, "read", output->path);
    free(text);
    DN_TRY(status);
    return earlier->fates.failed ? dn_fail_memory(error) : DUNLIN_OK;
}

dunlin_status dn_check_earlier_results(const dn_earlier_results *earlier,
                                       const dn_batch_output *output, dunlin_error *error)
{
    const dn_batch_origin *theirs = &earlier->origin, *ours = &output->origin;
    bool is_known = theirs->checkpoint[0] != '\0';
    const char *difference = NULL;
    if (is_known && strcmp(theirs->checkpoint, ours->checkpoint) != 0)
        difference =
            "another checkpoint: its weights, config, tokenizer, templates or adapters differ";
    else if (is_known && strcmp(theirs->options, ours->options) != 0)
        difference = "other options, such as --quantization, --dtype, --seed, a template or an "
                     "override";
    else if (earlier->has_other_origin)
        difference = "several checkpoints or sets of options";
    else if (!is_known && earlier->names_other_model && !earlier->has_proven_model)
        difference = "another MODEL, or another spelling of it";
    if (difference)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s has results of %s. It was left as it is: continue it with the command "
                       "that began it, or name another file with -o",
                       output->path, difference);
    if (earlier->old_answers > 0)
        dn_log(DUNLIN_LOG_WARNING,
               "%zu results in %s are of an earlier Dunlin, which did not record the options or "
               "the checkpoint's contents; they are kept",
               earlier->old_answers, output->path);
    return DUNLIN_OK;
}

/* Creates `path`.`kind`-N, with the first N that is free, and sets `name` to that. */
static int create_beside(const char *path, const char *kind, char name[PATH_MAX])
{
    for (unsigned number = 1;; number++) {
        errno = ENAMETOOLONG;
        if (snprintf(name, PATH_MAX, "%s.%s-%u", path, kind, number) >= PATH_MAX)
            return -1;
        int fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);
        if (fd >= 0 || errno != EEXIST)
            return fd;
    }
}

/* Copies the lines of one fate to the disk, under the old file's permissions. */
static bool copy_lines(const dn_earlier_results *earlier, dn_result_fate fate, FILE *from, int fd)
{
    struct stat info;
    int copy = dup(fd);
    FILE *to = copy < 0 ? NULL : fdopen(copy, "a");
    bool sound = to && fseek(from, 0, SEEK_SET) == 0 && fstat(fileno(from), &info) == 0;
    char *text = NULL;
    size_t capacity = 0;
    for (size_t i = 0; sound && i < earlier->fates.length; i++) {
        ssize_t length = getline(&text, &capacity, from);
        sound = length > 0;
        if (sound && earlier->fates.data[i] == (char)fate)
            sound = fwrite(text, (size_t)length, 1, to) == 1 &&
                    (text[length - 1] == '\n' || fputc('\n', to) != EOF);
    }
    free(text);
    if (sound)
        fchmod(fd, info.st_mode & 0777); /* not every file system has permissions */
    if (!to && copy >= 0)
        close(copy);
    return to && fclose(to) == 0 && sound && fsync(fd) == 0;
}

/* Sets *fd to a new file beside the output, which holds the lines of one fate. */
static dunlin_status save_beside(const dn_earlier_results *earlier, dn_result_fate fate,
                                 const dn_batch_output *output, const char *path,
                                 char name[PATH_MAX], int *fd, dunlin_error *error)
{
    *fd = create_beside(path, fate == DN_RESULT_OUTDATED ? "outdated" : "new", name);
    if (*fd < 0)
        return dn_fail_errno(error, "create", name);
    if (copy_lines(earlier, fate, output->earlier, *fd))
        return DUNLIN_OK;
    dunlin_status status = dn_fail_errno(error, "write", name);
    close(*fd);
    unlink(name);
    return status;
}

/* Needs no copy, so it also works where the file cannot be replaced, as in a container's mount. */
static dunlin_status keep_start(const dn_earlier_results *earlier, const dn_batch_output *output,
                                dunlin_error *error)
{
    bool is_whole = earlier->start_lines == earlier->fates.length;
    if ((!is_whole && ftruncate(output->fd, earlier->start_bytes) != 0) ||
        (earlier->lacks_line_end && write(output->fd, "\n", 1) != 1))
        return dn_fail_errno(error, "write", output->path);
    return DUNLIN_OK;
}

dunlin_status dn_tidy_earlier_results(const dn_earlier_results *earlier, dn_batch_output *output,
                                      dunlin_error *error)
{
    if (earlier->start_lines + earlier->counts[DN_RESULT_DROPPED] == earlier->fates.length)
        return keep_start(earlier, output, error);
    char path[PATH_MAX], name[PATH_MAX];
    int fd;
    if (!realpath(output->path, path))
        return dn_fail_errno(error, "find", output->path);
    if (earlier->counts[DN_RESULT_OUTDATED] > 0) {
        DN_TRY(save_beside(earlier, DN_RESULT_OUTDATED, output, path, name, &fd, error));
        close(fd);
        dn_log(DUNLIN_LOG_WARNING,
               "%zu edited lines run again; their earlier results are now in %s",
               earlier->counts[DN_RESULT_OUTDATED], name);
    }
    DN_TRY(save_beside(earlier, DN_RESULT_KEPT, output, path, name, &fd, error));
    close(output->fd);
    output->fd = fd;
    flock(fd, LOCK_EX | LOCK_NB);
    if (rename(name, path) == 0)
        return DUNLIN_OK;
    dunlin_status status = dn_fail_errno(error, "replace", path);
    unlink(name);
    return status;
}
