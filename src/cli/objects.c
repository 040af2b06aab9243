#include "cli/objects.h"

dunlin_status dn_array_push(json_object *array, json_object *value, dunlin_error *error)
{
    if (array && value && json_object_array_add(array, value) == 0)
        return DUNLIN_OK;
    json_object_put(value);
    return dn_fail_memory(error);
}

dunlin_status dn_object_child(json_object *object, const char *key, json_type type,
                              json_object **child, dunlin_error *error)
{
    *child = dn_json_get(object, key);
    if (json_object_is_type(*child, type))
        return DUNLIN_OK;
    *child = type == json_type_array ? json_object_new_array() : json_object_new_object();
    return dn_json_set(object, key, *child, error);
}

dunlin_status dn_object_text(json_object *object, const char **text, dunlin_error *error)
{
    *text = dn_json_dump(object);
    return *text ? DUNLIN_OK : dn_fail_memory(error);
}

double dn_object_number(const json_object *object, const char *key)
{
    return json_object_get_double(dn_json_get(object, key));
}

const char *dn_object_shown(const json_object *object, const char *key)
{
    const char *text = json_object_get_string(dn_json_get(object, key));
    return text ? text : "none";
}
