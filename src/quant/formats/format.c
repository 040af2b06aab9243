#include "quant/formats/format.h"

#include <assert.h>
#include <stdlib.h>

enum { MAX_BLOCK = 1 << 24 };

void dn_unsupported(dn_fields *fields, const char *key, const char *supported)
{
    json_object *value = dn_json_get(fields->object, key);
    if (fields->status != DUNLIN_OK)
        return;
    fields->status = DUNLIN_ERROR_UNSUPPORTED;
    dn_error_set(fields->error, fields->status, key,
                 "%s is %.80s, which is not supported; Dunlin runs %s", key,
                 value ? dn_json_shown(value) : "absent", supported);
}

void dn_require_one_of(dn_fields *fields, const char *key, const char *names)
{
    const char *name = dn_field_string(fields, key, NULL);
    if (name && !dn_is_listed(names, name))
        dn_unsupported(fields, key, names);
}

const char *dn_either_key(const dn_fields *fields, const char *key, const char *older_key)
{
    return !dn_json_get(fields->object, key) && dn_json_get(fields->object, older_key) ? older_key
                                                                                       : key;
}

size_t dn_read_group_size(dn_fields *fields, const char *key, size_t fallback)
{
    if (!dn_json_get(fields->object, key))
        return fallback;
    int64_t size = dn_field_integer(fields, key, -1, -1, MAX_BLOCK);
    if (size == 0)
        dn_fields_fail(fields, key, "%s must be at least 1, or -1", key);
    return size > 0 ? (size_t)size : DN_WHOLE;
}

dn_block_shape dn_read_block(dn_fields *fields, const char *key)
{
    json_object *value = dn_json_get(fields->object, key);
    if (!value)
        return DN_ONE_FOR_ALL;
    int64_t sizes[2] = {0};
    if (json_object_is_type(value, json_type_string)) {
        char *end;
        sizes[0] = strtoll(json_object_get_string(value), &end, 10);
        sizes[1] = *end == 'x' ? strtoll(end + 1, &end, 10) : 0;
        sizes[1] = *end ? 0 : sizes[1];
    } else if (dn_json_length(value) == 2) {
        for (size_t i = 0; i < 2; i++) {
            json_object *size = json_object_array_get_idx(value, i);
            sizes[i] = json_object_is_type(size, json_type_int) ? json_object_get_int64(size) : 0;
        }
    }
    if (sizes[0] > 0 && sizes[0] <= MAX_BLOCK && sizes[1] > 0 && sizes[1] <= MAX_BLOCK)
        return (dn_block_shape){(size_t)sizes[0], (size_t)sizes[1]};
    dn_fields_reject(fields, key, "two sizes, such as [128, 128]", value);
    return DN_ONE_FOR_ALL;
}

const char *dn_read_item(dn_fields *fields, const char *key, json_object *list, size_t index)
{
    json_object *item = json_object_array_get_idx(list, index);
    if (json_object_is_type(item, json_type_string))
        return json_object_get_string(item);
    dn_fields_reject(fields, key, "a list of names", list);
    return "";
}

void dn_add_layout(dn_scheme *scheme, dn_layout layout)
{
    assert(scheme->layout_count < DN_MAX_LAYOUTS);
    scheme->layouts[scheme->layout_count++] = layout;
}

void dn_add_scalar(dn_scheme *scheme, dn_tensor_role role, const char *suffix, bool optional)
{
    dn_add_layout(scheme, (dn_layout){role, suffix, DN_FLOAT_DTYPES, DN_ONE_FOR_ALL, optional});
}

dn_scheme *dn_keep_scheme(dn_quantization *quantization, const dn_scheme *scheme)
{
    if (quantization->fields.status != DUNLIN_OK)
        return NULL;
    dn_scheme *copy = malloc(sizeof *copy);
    if (!copy) {
        dn_fields_fail_memory(&quantization->fields);
        return NULL;
    }
    *copy = *scheme;
    copy->older = quantization->newest;
    return quantization->newest = copy;
}

const dn_scheme *dn_keep_both_ways(dn_quantization *quantization, const dn_scheme *scheme)
{
    dn_scheme turned = *scheme, plain = *scheme;
    for (size_t i = 0; i < turned.layout_count; i++)
        turned.layouts[i].input_major = true;
    plain.for_input_major = dn_keep_scheme(quantization, &turned);
    return dn_keep_scheme(quantization, &plain);
}
