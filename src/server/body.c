#include "server/body.h"

#include "base/utf8.h"
#include "server/bounds.h"

#include <stdlib.h>
#include <string.h>

dn_json_reader dn_body_reader(void)
{
    return (dn_json_reader){.only_object = true,
                            .max_values = DN_MAX_JSON_VALUES,
                            .max_containers = DN_MAX_JSON_CONTAINERS};
}

dunlin_status dn_body_parse(const char *text, size_t length, const char *name, json_object **body,
                            dunlin_error *error)
{
    *body = NULL;
    size_t valid = dn_utf8_valid_length(text, length);
    if (valid < length)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s is not UTF-8: byte %zu is 0x%02x", name,
                       valid, (unsigned char)text[valid]);
    dn_json_reader reader = dn_body_reader();
    size_t mark = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return dn_json_read(&reader, text + mark, length - mark, name, body, error);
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
