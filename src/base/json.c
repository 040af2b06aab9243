#include "base/json.h"

#include "base/file.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

void dn_json_append_span(dn_buffer *out, dn_text_span text)
{
    size_t copied = 0;
    dn_buffer_append_byte(out, '"');
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        dn_buffer_append(out, text.data + copied, i - copied);
        dn_buffer_printf(out, "\\u%04x", byte);
        copied = i + 1;
    }
    dn_buffer_append(out, text.data + copied, text.length - copied);
    dn_buffer_append_byte(out, '"');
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
