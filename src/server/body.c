#include "server/body.h"

#include "base/utf8.h"
#include "server/bounds.h"

#include <stdlib.h>
#include <string.h>

#define BIT(type) (1U << json_type_##type)

static const struct {
    unsigned allowed;
    const char *description;
} field_types[] = {
    [DN_A_BOOLEAN] = {BIT(boolean), "true or false"},
    [DN_A_NUMBER] = {BIT(int) | BIT(double), "a number"},
    [DN_A_STRING] = {BIT(string), "a string"},
    [DN_A_LIST] = {BIT(array), "a list"},
    [DN_AN_OBJECT] = {BIT(object), "an object"},
    [DN_A_STRING_OR_LIST] = {BIT(string) | BIT(array), "a string or a list"},
    [DN_A_STRING_OR_OBJECT] = {BIT(string) | BIT(object), "a string or an object"},
};

/* The offset of the quote that closes the string at `at`. */
static size_t skip_string(const char *text, size_t length, size_t at, bool *has_nul)
{
    char quote = text[at];
    *has_nul = false;
    for (at++; at < length && text[at] != quote; at++)
        if (text[at] == '\\' && ++at + 5 <= length && memcmp(text + at, "u0000", 5) == 0)
            *has_nul = true;
    return at;
}

dunlin_status dn_body_survey(const char *text, size_t length, const char *name,
                             dn_json_tally *tally, dunlin_error *error)
{
    bool string_has_nul = false;
    for (size_t at = 0; at < length; at++) {
        char c = text[at];
        if (c == '"' || c == '\'') /* json-c also reads keys in single quotes */
            at = skip_string(text, length, at, &string_has_nul);
        else if (c == ':' && string_has_nul)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "%s has a NUL character in the key before byte %zu", name, at);
        else if (c == ',' && ++tally->values >= DN_MAX_JSON_VALUES)
            return dn_fail(error, DUNLIN_ERROR_INVALID, "%s has more than the limit of %d values",
                           name, DN_MAX_JSON_VALUES);
        else if ((c == '[' || c == '{') && ++tally->containers > DN_MAX_JSON_CONTAINERS)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "%s has more than the limit of %d lists and objects", name,
                           DN_MAX_JSON_CONTAINERS);
    }
    return DUNLIN_OK;
}

dunlin_status dn_body_parse(const char *text, size_t length, const char *name, json_object **body,
                            dunlin_error *error)
{
    *body = NULL;
    size_t valid = dn_utf8_valid_length(text, length);
    if (valid < length)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s is not UTF-8: byte %zu is 0x%02x", name,
                       valid, (unsigned char)text[valid]);
    dn_json_tally tally = {0};
    DN_TRY(dn_body_survey(text, length, name, &tally, error));
    size_t mark = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return dn_json_parse(text + mark, length - mark, name, body, error);
}

dunlin_status dn_body_check_types(const json_object *body, const dn_typed_field *table,
                                  dunlin_error *error)
{
    dn_fields fields = {body, error, DUNLIN_OK};
    for (; table->key; table++) {
        json_object *member = dn_json_get(body, table->key);
        if (member && !(field_types[table->type].allowed >> json_object_get_type(member) & 1))
            dn_fields_reject(&fields, table->key, field_types[table->type].description, member);
    }
    return fields.status;
}

dunlin_status dn_body_read_ids(const json_object *list, const char *key, size_t vocab_size,
                               int32_t **ids, size_t *count, dunlin_error *error)
{
    *count = json_object_array_length(list);
    *ids = calloc(*count + 1, sizeof **ids);
    if (!*ids)
        return dn_fail_memory(error);
    for (size_t i = 0; i < *count; i++) {
        json_object *item = json_object_array_get_idx(list, i);
        int64_t id = json_object_is_type(item, json_type_int) ? json_object_get_int64(item) : -1;
        if (id < 0 || (uint64_t)id >= vocab_size) {
            free(*ids);
            *ids = NULL;
            return dn_fail_field(error, key, "%s must hold token ids from 0 to %zu, not %.60s", key,
                                 vocab_size - 1, dn_json_shown(item));
        }
        (*ids)[i] = (int32_t)id;
    }
    return DUNLIN_OK;
}

bool dn_body_flag(const json_object *object, const char *key, bool fallback)
{
    json_object *member = dn_json_get(object, key);
    return member ? json_object_get_boolean(member) : fallback;
}

size_t dn_body_text_length(const json_object *string)
{
    return (size_t)json_object_get_string_len(string);
}
