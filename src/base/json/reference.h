/* JSON Schema's $ref. */
#ifndef DUNLIN_BASE_JSON_REFERENCE_H
#define DUNLIN_BASE_JSON_REFERENCE_H

#include "base/json.h"

/* The part of the schema `root` that `reference` points to, or NULL. */
json_object *dn_json_resolve(json_object *root, const char *reference);

#endif
