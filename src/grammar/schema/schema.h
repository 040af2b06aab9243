/* JSON Schema. Every keyword that can reject a value is enforced, or the schema is refused. */
#ifndef DUNLIN_GRAMMAR_SCHEMA_SCHEMA_H
#define DUNLIN_GRAMMAR_SCHEMA_SCHEMA_H

#include "base/json.h"
#include "grammar/graph.h"

/* The texts of its valid instances, with properties in the schema's order. */
dn_expr dn_schema(dn_graph *graph, json_object *schema);
/* DUNLIN_OK if `text` is one of those. It gives up on a schema that takes long to compile. */
dunlin_status dn_schema_check(json_object *schema, const char *text);

#endif
