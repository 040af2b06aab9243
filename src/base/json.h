/* JSON as json-c's trees: parsing with useful errors, and typed reading of fields. */
#ifndef DUNLIN_BASE_JSON_H
#define DUNLIN_BASE_JSON_H

#include "base/span.h"

#include <json-c/json.h>

enum { DN_JSON_MAX_DEPTH = 128, DN_JSON_MAX_FILE_BYTES = 256 << 20 };

/* From {0}, a reader takes JSON, and also what Python writes or people type where the meaning is
 * plain: NaN and Infinity, raw line breaks in strings, keys in single quotes, and "1." for 1.0. */
typedef struct {
    bool strict; /* RFC 8259 only, for text that goes on to a client as it is */
    bool only_object;
    size_t max_values, max_containers; /* of all the texts that it reads; 0 is no limit */
    size_t values, containers;
    bool past_limit;
} dn_json_reader;

/* Reads one value, which for null is NULL. Release it with json_object_put. Text that is not JSON
 * is DUNLIN_ERROR_INVALID, with a message that starts with `name`.
 *
 * An integer past 64 bits becomes a double, and doubles keep their spelling. A lone surrogate
 * becomes U+FFFD, a NUL in a key is refused, and of equal keys the last counts. Bytes that are not
 * UTF-8 pass. */
dunlin_status dn_json_read(dn_json_reader *reader, const char *text, size_t length,
                           const char *name, json_object **value, dunlin_error *error);
/* Reads one object. */
dunlin_status dn_json_parse(const char *text, size_t length, const char *name, json_object **object,
                            dunlin_error *error);
dunlin_status dn_json_load(const char *folder, const char *file, json_object **object,
                           dunlin_error *error);
/* As dn_json_load, but a missing file gives NULL. */
dunlin_status dn_json_load_optional(const char *folder, const char *file, json_object **object,
                                    dunlin_error *error);

/* The member, or NULL if it is absent or null, or if `object` is not an object. */
json_object *dn_json_get(const json_object *object, const char *key);
/* The member's text, or NULL if it is not a string. */
const char *dn_json_text(const json_object *object, const char *key);
/* 0 for anything but a list. */
size_t dn_json_length(const json_object *list);
/* Sets a member, and takes over `value` also on failure. NULL for either is a failed allocation. */
dunlin_status dn_json_set(json_object *object, const char *key, json_object *value,
                          dunlin_error *error);
/* Puts the members of `overrides`, which may be NULL, in place of those of `object`. */
dunlin_status dn_json_merge(json_object *object, json_object *overrides, dunlin_error *error);
/* Appends compact text. */
void dn_json_append(dn_buffer *out, json_object *value);
/* Appends `text` as a JSON string, or null for NULL. */
void dn_json_append_string(dn_buffer *out, const char *text);
/* The same for bytes that may hold NULs. */
void dn_json_append_span(dn_buffer *out, dn_text_span text);
/* Compact text, owned by `value`, or NULL when out of memory. */
const char *dn_json_dump(json_object *value);
/* The same for a message: never NULL. */
const char *dn_json_shown(json_object *value);

/* Reads typed members. After the first failure `status` keeps it, so one check follows a run of
 * reads. An absent or null member, or a bad one, gives the fallback. */
typedef struct {
    const json_object *object;
    dunlin_error *error;
    dunlin_status status;
} dn_fields;

/* Records a failure of `key`, unless there is one already. */
void dn_fields_fail(dn_fields *fields, const char *key, const char *format, ...) DN_PRINTF(3, 4);
/* Records "`key` must be `expected`, not `found`". */
void dn_fields_reject(dn_fields *fields, const char *key, const char *expected, json_object *found);
void dn_fields_fail_memory(dn_fields *fields);
/* Whether the member is there; its absence is a failure. */
bool dn_field_require(dn_fields *fields, const char *key);

bool dn_field_bool(dn_fields *fields, const char *key, bool fallback);
/* Accepts 8.0 for 8. The range includes both ends. */
int64_t dn_field_integer(dn_fields *fields, const char *key, int64_t fallback, int64_t least,
                         int64_t most);
double dn_field_number(dn_fields *fields, const char *key, double fallback, double least,
                       double most);
const char *dn_field_string(dn_fields *fields, const char *key, const char *fallback);
/* The index of the member's text in `names`. */
size_t dn_field_choice(dn_fields *fields, const char *key, size_t fallback,
                       const char *const *names, size_t count);
json_object *dn_field_array(dn_fields *fields, const char *key);
json_object *dn_field_object(dn_fields *fields, const char *key);

#endif
