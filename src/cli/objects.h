/* Building JSON objects, with failed allocations as errors. */
#ifndef DUNLIN_CLI_OBJECTS_H
#define DUNLIN_CLI_OBJECTS_H

#include "base/json.h"

/* Takes over `value` as dn_json_set does. */
dunlin_status dn_array_push(json_object *array, json_object *value, dunlin_error *error);

/* The member `key`, which is first made an empty list or object unless it has that type. */
dunlin_status dn_object_child(json_object *object, const char *key, json_type type,
                              json_object **child, dunlin_error *error);
/* As dn_json_dump. */
dunlin_status dn_object_text(json_object *object, const char **text, dunlin_error *error);
/* A numeric member, or 0. */
double dn_object_number(const json_object *object, const char *key);
/* A member of any type as text for a reader, owned by the object. */
const char *dn_object_shown(const json_object *object, const char *key);

#endif
