#include "server/batch/input.h"

#include "base/file.h"
#include "server/body.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_INPUT_BYTES ((size_t)16 << 30)

dunlin_status dn_batch_parse_line(const dn_batch_input *input, const dn_batch_line *line,
                                  json_object **request, dunlin_error *error)
{
    *request = NULL;
    if (line->length > input->max_line_bytes)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the request is larger than the limit of %zu MiB",
                       input->max_line_bytes >> 20);
    DN_TRY(dn_body_parse(line->text, line->length, "the request", request, error));
    dn_fields fields = {*request, error, DUNLIN_OK};
    if (!dn_field_require(&fields, "custom_id") || !dn_field_string(&fields, "custom_id", NULL)) {
        json_object_put(*request);
        *request = NULL;
    }
    return fields.status;
}

/* As a key, json-c would cut the id itself at a NUL. */
dunlin_status dn_custom_id_digest(json_object *custom_id, dn_digest *digest, dunlin_error *error)
{
    return dn_digest_of(json_object_get_string(custom_id), dn_body_text_length(custom_id), "",
                        digest, error);
}

dn_batch_line *dn_batch_find_line(const dn_batch_input *input, const dn_digest *custom_id)
{
    json_object *index = dn_json_get(input->first_lines, custom_id->hex);
    return index ? &input->lines[json_object_get_int64(index)] : NULL;
}

/* Only the first line with a custom_id is a request, and gets its digest from that. */
static dunlin_status claim_custom_id(dn_batch_input *input, dn_batch_line *line,
                                     json_object *request, dunlin_error *error)
{
    dn_digest key;
    DN_TRY(dn_custom_id_digest(dn_json_get(request, "custom_id"), &key, error));
    if (dn_batch_find_line(input, &key))
        return DUNLIN_OK;
    const char *compact = dn_json_dump(request);
    if (!compact)
        return dn_fail_memory(error);
    DN_TRY(dn_digest_of(compact, strlen(compact), "", &line->digest, error));
    return dn_json_set(input->first_lines, key.hex, json_object_new_int64(line - input->lines),
                       error);
}

static dunlin_status name_line(dn_batch_input *input, dn_batch_line *line, dunlin_error *error)
{
    json_object *request;
    if (dn_batch_parse_line(input, line, &request, NULL) == DUNLIN_ERROR_MEMORY)
        return dn_fail_memory(error);
    dunlin_status status = request ? claim_custom_id(input, line, request, error) : DUNLIN_OK;
    json_object_put(request);
    if (status != DUNLIN_OK || line->digest.hex[0])
        return status;
    char number[24];
    snprintf(number, sizeof number, "%zu", line->number);
    return dn_digest_of(line->text, line->length, number, &line->digest, error);
}

static dunlin_status add_line(dn_batch_input *input, dn_batch_line line, dunlin_error *error)
{
    for (; line.length > 0 && isspace((unsigned char)line.text[0]); line.length--)
        line.text++;
    while (line.length > 0 && isspace((unsigned char)line.text[line.length - 1]))
        line.length--;
    if (line.length == 0)
        return DUNLIN_OK;
    if (!dn_reserve(&input->lines, &input->capacity, input->count + 1, sizeof line))
        return dn_fail_memory(error);
    input->lines[input->count] = line;
    return name_line(input, &input->lines[input->count++], error);
}

dunlin_status dn_batch_input_read(dn_batch_input *input, const char *path, size_t max_line_bytes,
                                  dunlin_error *error)
{
    *input = (dn_batch_input){.max_line_bytes = max_line_bytes};
    input->first_lines = json_object_new_object();
    if (!input->first_lines)
        return dn_fail_memory(error);
    dn_buffer *text = &input->text;
    DN_TRY(strcmp(path, "-") == 0
               ? dn_read_text_fd(STDIN_FILENO, "the input", MAX_INPUT_BYTES, text, error)
               : dn_read_text_with_nuls(path, MAX_INPUT_BYTES, text, error));
    const char *end = text->data + text->length;
    char separator = memchr(text->data, '\n', text->length) ? '\n' : '\r';
    size_t number = 1;
    for (const char *start = text->data, *stop; start < end; start = stop + 1) {
        stop = memchr(start, separator, (size_t)(end - start));
        stop = stop ? stop : end;
        dn_batch_line line = {.text = start, .length = (size_t)(stop - start), .number = number++};
        DN_TRY(add_line(input, line, error));
    }
    return DUNLIN_OK;
}

void dn_batch_input_free(dn_batch_input *input)
{
    dn_buffer_free(&input->text);
    free(input->lines);
    json_object_put(input->first_lines);
}

bool dn_is_same_model(const char *name, const char *other_name)
{
    struct stat one, other;
    return strcmp(name, other_name) == 0 ||
           (stat(name, &one) == 0 && stat(other_name, &other) == 0 && one.st_dev == other.st_dev &&
            one.st_ino == other.st_ino);
}
