#include "base/json.h"

#include "base/file.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static dunlin_status fail_at(dunlin_error *error, const char *name, const char *text, size_t offset,
                             const char *cause)
{
    size_t line = 1, column = 1;
    for (size_t i = 0; i < offset; i++) {
        line += text[i] == '\n';
        column = text[i] == '\n' ? 1 : column + 1;
    }
    return dn_fail(error, DUNLIN_ERROR_INVALID, "%s is not valid JSON: %s at line %zu, column %zu",
                   name, cause, line, column);
}

/* The code unit of the six-byte escape at `text`, or 0 if that is something else. */
static uint32_t read_escape(const char *text)
{
    char digits[5] = {text[2], text[3], text[4], text[5]};
    return text[0] == '\\' && text[1] == 'u' && strspn(digits, "0123456789abcdefABCDEF") == 4
               ? (uint32_t)strtoul(digits, NULL, 16)
               : 0;
}

/* json-c 0.16 reads an escaped pair as U+FFFD if the character's low 16 bits look like a surrogate,
 * as do those of 2,048 CJK ideographs. If `text` has such pairs, `mended` gets it with UTF-8 there.
 */
static void mend_pairs(const char *text, size_t length, dn_buffer *mended)
{
    enum { PAIR_BYTES = 12 };
    const char *copied = text, *end = text + length;
    for (const char *at = text;
         (at = memchr(at, '\\', (size_t)(end - at))) && end - at >= PAIR_BYTES; at += 2) {
        uint32_t high = read_escape(at);
        uint32_t low = (high & 0xfc3e) == 0xd836 ? read_escape(at + PAIR_BYTES / 2) : 0;
        if ((low & 0xfc00) != 0xdc00)
            continue;
        utf8proc_uint8_t bytes[4];
        uint32_t character = 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
        dn_buffer_append(mended, copied, (size_t)(at - copied));
        dn_buffer_append(mended, bytes, (size_t)utf8proc_encode_char((int32_t)character, bytes));
        copied = at + PAIR_BYTES;
    }
    if (copied > text)
        dn_buffer_append(mended, copied, (size_t)(end - copied));
}

/* What people put where an object belongs. `rest` is from the first character that is not blank. */
static const char *explain_start(const char *rest, size_t length)
{
    if (length == 0)
        return "expected an object, but it is empty";
    return *rest == '['                   ? "expected an object, not a list"
           : *rest == '`'                 ? "expected an object, not a Markdown fence"
           : *rest == '#' || *rest == '/' ? "expected an object, not a comment"
                                          : "expected an object";
}

static const char *explain_failure(enum json_tokener_error cause, const char *text, size_t length,
                                   size_t end)
{
    if (cause == json_tokener_continue || end >= length)
        return "it ends early";
    size_t before = end;
    while (before > 0 && isspace((unsigned char)text[before - 1]))
        before--;
    if (before > 0 && text[before - 1] == ',' && (text[end] == '}' || text[end] == ']'))
        return "a comma before the closing bracket";
    return cause == json_tokener_success ? "text after the object" : json_tokener_error_desc(cause);
}

static dunlin_status parse_object(const char *text, size_t length, const char *name,
                                  json_object **object, dunlin_error *error)
{
    if (length >= INT_MAX)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s is larger than 2 GB", name);
    size_t start = 0;
    while (start < length && isspace((unsigned char)text[start]))
        start++;
    if (start == length || text[start] != '{')
        return fail_at(error, name, text, start, explain_start(text + start, length - start));

    json_tokener *tokener = json_tokener_new_ex(DN_JSON_MAX_DEPTH);
    if (!tokener)
        return dn_fail_memory(error);
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *parsed = json_tokener_parse_ex(tokener, text, (int)length);
    enum json_tokener_error cause = json_tokener_get_error(tokener);
    size_t end = json_tokener_get_parse_end(tokener);
    json_tokener_free(tokener);
    if (parsed && end == length) {
        *object = parsed;
        return DUNLIN_OK;
    }
    json_object_put(parsed);
    if (cause == json_tokener_error_depth)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s nests deeper than the limit of %d levels",
                       name, DN_JSON_MAX_DEPTH);
    return fail_at(error, name, text, end, explain_failure(cause, text, length, end));
}

dunlin_status dn_json_parse(const char *text, size_t length, const char *name, json_object **object,
                            dunlin_error *error)
{
    *object = NULL;
    dn_buffer mended = {0};
    if (length > 0)
        mend_pairs(text, length, &mended);
    dunlin_status status = mended.failed ? dn_fail_memory(error)
                           : mended.data
                               ? parse_object(mended.data, mended.length, name, object, error)
                               : parse_object(text, length, name, object, error);
    dn_buffer_free(&mended);
    return status;
}

dunlin_status dn_json_parse_wrapped(const char *text, size_t length, json_object **wrapper,
                                    dunlin_error *error)
{
    *wrapper = NULL;
    char *wrapped = dn_format("{\"value\":%.*s}", (int)length, text);
    dunlin_status status = wrapped ? dn_json_parse(wrapped, strlen(wrapped), "value", wrapper, NULL)
                                   : DUNLIN_ERROR_MEMORY;
    free(wrapped);
    return status == DUNLIN_ERROR_MEMORY ? dn_fail_memory(error) : DUNLIN_OK;
}

dunlin_status dn_json_load(const char *folder, const char *file, json_object **object,
                           dunlin_error *error)
{
    static const char lfs_pointer[] = "version https://git-lfs";
    *object = NULL;
    char *path = dn_format("%s/%s", folder, file);
    if (!path)
        return dn_fail_memory(error);
    dn_buffer text = {0};
    dunlin_status status = dn_read_text(path, DN_JSON_MAX_FILE_BYTES, &text, error);
    if (status == DUNLIN_OK && strncmp(text.data, lfs_pointer, sizeof lfs_pointer - 1) == 0)
        status = dn_fail(error, DUNLIN_ERROR_INVALID,
                         "%s is a Git LFS pointer; run `git lfs pull` in that folder", path);
    if (status == DUNLIN_OK)
        status = dn_json_parse(text.data, text.length, path, object, error);
    dn_buffer_free(&text);
    free(path);
    return status;
}

dunlin_status dn_json_load_optional(const char *folder, const char *file, json_object **object,
                                    dunlin_error *error)
{
    *object = NULL;
    return dn_file_exists(folder, file) ? dn_json_load(folder, file, object, error) : DUNLIN_OK;
}

json_object *dn_json_get(const json_object *object, const char *key)
{
    json_object *member = NULL;
    return json_object_object_get_ex(object, key, &member) ? member : NULL;
}

const char *dn_json_text(const json_object *object, const char *key)
{
    json_object *member = dn_json_get(object, key);
    return json_object_is_type(member, json_type_string) ? json_object_get_string(member) : NULL;
}

size_t dn_json_length(const json_object *list)
{
    return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

dunlin_status dn_json_set(json_object *object, const char *key, json_object *value,
                          dunlin_error *error)
{
    if (object && value && json_object_object_add(object, key, value) == 0)
        return DUNLIN_OK;
    json_object_put(value);
    return dn_fail_memory(error);
}

dunlin_status dn_json_merge(json_object *object, json_object *overrides, dunlin_error *error)
{
    if (!overrides)
        return DUNLIN_OK;
    json_object_iter entry;
    json_object_object_foreachC(overrides, entry)
    {
        if (json_object_object_add(object, entry.key, json_object_get(entry.val)) != 0) {
            json_object_put(entry.val);
            return dn_fail_memory(error);
        }
    }
    return DUNLIN_OK;
}

void dn_json_append(dn_buffer *out, json_object *value)
{
    const char *text = dn_json_dump(value);
    if (text)
        dn_buffer_append_text(out, text);
    else
        out->failed = true;
}

void dn_json_append_string(dn_buffer *out, const char *text)
{
    json_object *string = text ? json_object_new_string(text) : NULL;
    out->failed |= text && !string;
    dn_json_append(out, string);
    json_object_put(string);
}

const char *dn_json_dump(json_object *value)
{
    /* When its buffer cannot grow, json-c 0.16 leaves that piece out and goes on. errno tells, but
     * malloc may also set that when it succeeds, which a second try rules out. */
    for (int tries = 0; tries < 2; tries++) {
        errno = 0;
        const char *text = json_object_to_json_string_ext(
            value, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
        if (errno != ENOMEM)
            return text;
    }
    return NULL;
}

const char *dn_json_shown(json_object *value)
{
    const char *text = dn_json_dump(value);
    return text ? text : "this";
}

void dn_fields_fail(dn_fields *fields, const char *key, const char *format, ...)
{
    if (fields->status != DUNLIN_OK)
        return;
    char message[sizeof fields->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fields->status = dn_fail_field(fields->error, key, "%s", message);
}

void dn_fields_reject(dn_fields *fields, const char *key, const char *expected, json_object *found)
{
    dn_fields_fail(fields, key, "%s must be %s, not %.60s", key, expected, dn_json_shown(found));
}

void dn_fields_fail_memory(dn_fields *fields)
{
    if (fields->status == DUNLIN_OK)
        fields->status = dn_fail_memory(fields->error);
}

bool dn_field_require(dn_fields *fields, const char *key)
{
    bool present = dn_json_get(fields->object, key) != NULL;
    if (!present)
        dn_fields_fail(fields, key, "%s is missing", key);
    return present;
}

static json_object *typed(dn_fields *fields, const char *key, json_type type, const char *expected)
{
    json_object *member = dn_json_get(fields->object, key);
    if (!member || json_object_is_type(member, type))
        return member;
    dn_fields_reject(fields, key, expected, member);
    return NULL;
}

static bool is_number(const json_object *value)
{
    return json_object_is_type(value, json_type_int) ||
           json_object_is_type(value, json_type_double);
}

bool dn_field_bool(dn_fields *fields, const char *key, bool fallback)
{
    json_object *member = typed(fields, key, json_type_boolean, "true or false");
    return member ? json_object_get_boolean(member) : fallback;
}

int64_t dn_field_integer(dn_fields *fields, const char *key, int64_t fallback, int64_t least,
                         int64_t most)
{
    json_object *member = dn_json_get(fields->object, key);
    if (!member)
        return fallback;
    double number = is_number(member) ? json_object_get_double(member) : NAN;
    if (number == floor(number) && fabs(number) <= 0x1p63) {
        int64_t value = number == 0x1p63 && json_object_is_type(member, json_type_double)
                            ? INT64_MAX
                            : json_object_get_int64(member);
        if (value >= least && value <= most)
            return value;
    }
    char expected[96];
    snprintf(expected, sizeof expected, "an integer from %" PRId64 " to %" PRId64, least, most);
    dn_fields_reject(fields, key, expected, member);
    return fallback;
}

double dn_field_number(dn_fields *fields, const char *key, double fallback, double least,
                       double most)
{
    json_object *member = dn_json_get(fields->object, key);
    if (!member)
        return fallback;
    double value = is_number(member) ? json_object_get_double(member) : NAN;
    if (value >= least && value <= most)
        return value;
    char expected[96];
    snprintf(expected, sizeof expected, "a number from %g to %g", least, most);
    dn_fields_reject(fields, key, expected, member);
    return fallback;
}

const char *dn_field_string(dn_fields *fields, const char *key, const char *fallback)
{
    json_object *member = typed(fields, key, json_type_string, "a string");
    return member ? json_object_get_string(member) : fallback;
}

size_t dn_field_choice(dn_fields *fields, const char *key, size_t fallback,
                       const char *const *names, size_t count)
{
    const char *text = dn_field_string(fields, key, NULL);
    if (!text)
        return fallback;
    for (size_t i = 0; i < count; i++)
        if (strcmp(text, names[i]) == 0)
            return i;
    dn_buffer expected = {0};
    for (size_t i = 0; i < count; i++)
        dn_buffer_printf(&expected, "%s%s", i == 0 ? "" : i + 1 < count ? ", " : " or ", names[i]);
    dn_fields_reject(fields, key, expected.data ? expected.data : "another value",
                     dn_json_get(fields->object, key));
    dn_buffer_free(&expected);
    return fallback;
}

json_object *dn_field_array(dn_fields *fields, const char *key)
{
    return typed(fields, key, json_type_array, "a list");
}

json_object *dn_field_object(dn_fields *fields, const char *key)
{
    return typed(fields, key, json_type_object, "an object");
}
