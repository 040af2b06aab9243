/* Building conjunctions, and what can be told of one without compiling it. */
#include "base/json/reference.h"
#include "grammar/schema/compiler.h"

#include <math.h>
#include <stdlib.h>

static void unfold(dn_compiler *compiler, dn_conjunction *all, json_object *schema)
{
    json_object *reference = dn_keyword(compiler, schema, "$ref", json_type_string);
    json_object *target =
        reference ? dn_json_resolve(compiler->root, json_object_get_string(reference)) : NULL;
    if (reference && !target)
        dn_refuse_keyword(compiler, schema, "$ref",
                          "it must point into this schema, as #/$defs/Name does");
    dn_conjoin(compiler, all, target, schema, "$ref");
    json_object *parts = dn_keyword(compiler, schema, "allOf", json_type_array);
    for (size_t i = 0; i < dn_json_length(parts); i++)
        dn_conjoin(compiler, all, json_object_array_get_idx(parts, i), schema, "allOf");
    json_object *negated = dn_json_get(schema, "not");
    if (json_object_is_type(negated, json_type_object) && json_object_object_length(negated) == 0)
        all->is_false = true;
    else if (negated)
        dn_refuse_keyword(compiler, schema, "not", "it is not supported");
}

void dn_conjoin(dn_compiler *compiler, dn_conjunction *all, json_object *schema,
                json_object *parent, const char *keyword)
{
    if (!schema || !dn_graph_spend(compiler->graph, 16))
        return;
    if (json_object_is_type(schema, json_type_boolean)) {
        all->is_false |= !json_object_get_boolean(schema);
        return;
    }
    for (size_t i = 0; i < all->count; i++)
        if (all->schemas[i] == schema)
            return;
    if (!json_object_is_type(schema, json_type_object)) {
        dn_refuse_keyword(compiler, parent, keyword, "a schema must be an object or a boolean");
    } else if (all->count == DN_MAX_CONJUNCTS) {
        dn_refuse_keyword(compiler, parent, keyword,
                          "one value has more than the limit of 32 schemas");
    } else {
        all->branched[all->count] = 0;
        all->schemas[all->count++] = schema;
        unfold(compiler, all, schema);
    }
}

static json_object *made_schema(dn_compiler *compiler, const char *text)
{
    dunlin_error *failure = &compiler->graph->failure;
    json_object *schema = dn_json_get(compiler->made, text);
    if (schema)
        return schema;
    if (!compiler->made)
        compiler->made = json_object_new_object();
    bool kept = dn_json_parse(text, strlen(text), "the schema", &schema, failure) == DUNLIN_OK &&
                dn_json_set(compiler->made, text, schema, failure) == DUNLIN_OK;
    return kept ? schema : NULL;
}

void dn_conjoin_keyword(dn_compiler *compiler, dn_conjunction *all, const char *keyword,
                        const dn_buffer *value)
{
    char *text = value->failed ? NULL : dn_format("{\"%s\":%s}", keyword, value->data);
    if (!text)
        dn_graph_fail_memory(compiler->graph);
    else if (dn_graph_spend(compiler->graph, value->length))
        dn_conjoin(compiler, all, made_schema(compiler, text), compiler->root, keyword);
    free(text);
}

unsigned dn_type_of(json_object *value)
{
    static const unsigned types[] = {
        [json_type_null] = DN_TYPE_NULL,     [json_type_boolean] = DN_TYPE_BOOLEAN,
        [json_type_int] = DN_TYPE_INTEGER,   [json_type_double] = DN_TYPE_FRACTION,
        [json_type_string] = DN_TYPE_STRING, [json_type_array] = DN_TYPE_ARRAY,
        [json_type_object] = DN_TYPE_OBJECT};
    unsigned type = types[json_object_get_type(value)];
    double number = type == DN_TYPE_FRACTION ? json_object_get_double(value) : NAN;
    return number == floor(number) ? DN_TYPE_INTEGER : type;
}

static unsigned named_type(dn_compiler *compiler, json_object *schema, json_object *name)
{
    static const char *const names[] = {"null",   "boolean", "integer", "number",
                                        "string", "array",   "object"};
    for (unsigned i = 0; name && i < DN_COUNT(names); i++)
        if (strcmp(json_object_get_string(name), names[i]) == 0)
            return 1U << i == DN_TYPE_FRACTION ? DN_TYPE_INTEGER | DN_TYPE_FRACTION : 1U << i;
    return dn_refuse_keyword(compiler, schema, "type",
                             "it must be null, boolean, integer, number, string, array or object");
}

unsigned dn_allowed_types(dn_compiler *compiler, const dn_conjunction *all)
{
    unsigned allowed = all->is_false ? 0 : DN_ALL_TYPES, listed = 0;
    for (size_t i = 0; i < all->count; i++) {
        json_object *schema = all->schemas[i], *type = dn_json_get(schema, "type");
        bool is_list = json_object_is_type(type, json_type_array);
        unsigned named = is_list ? 0 : type ? named_type(compiler, schema, type) : DN_ALL_TYPES;
        for (size_t k = 0; k < dn_json_length(type); k++)
            named |= named_type(compiler, schema, json_object_array_get_idx(type, k));
        allowed &= named;
        dn_keyword(compiler, schema, "enum", json_type_array);
    }
    json_object *value;
    for (size_t i = 0; dn_listed_value(all, i, &value) && dn_graph_spend(compiler->graph, 2); i++)
        listed |= dn_type_of(value);
    return dn_lists_values(all) ? allowed & listed : allowed;
}

static bool lists_values(json_object *schema)
{
    return json_object_object_get_ex(schema, "const", NULL) ||
           json_object_is_type(dn_json_get(schema, "enum"), json_type_array);
}

bool dn_lists_values(const dn_conjunction *all)
{
    for (size_t i = 0; i < all->count; i++)
        if (lists_values(all->schemas[i]))
            return true;
    return false;
}

bool dn_listed_value(const dn_conjunction *all, size_t index, json_object **value)
{
    for (size_t i = 0; i < all->count; i++) {
        if (!lists_values(all->schemas[i]))
            continue;
        if (json_object_object_get_ex(all->schemas[i], "const", value))
            return index == 0;
        json_object *list = dn_json_get(all->schemas[i], "enum");
        *value = json_object_array_get_idx(list, index);
        return index < json_object_array_length(list);
    }
    return false;
}

bool dn_values_are_equal(json_object *first, json_object *second)
{
    if (json_object_is_type(first, json_type_double) ||
        json_object_is_type(second, json_type_double))
        return dn_type_of(first) == dn_type_of(second) &&
               json_object_get_double(first) == json_object_get_double(second);
    return json_object_equal(first, second);
}

bool dn_is_listed_by_all(dn_compiler *compiler, const dn_conjunction *all, json_object *value)
{
    for (size_t i = 0; i < all->count; i++) {
        json_object *constant,
            *list = dn_keyword(compiler, all->schemas[i], "enum", json_type_array);
        if (json_object_object_get_ex(all->schemas[i], "const", &constant) &&
            !dn_values_are_equal(constant, value))
            return false;
        size_t at = 0, length = list ? json_object_array_length(list) : 1;
        while (list && at < length &&
               !dn_values_are_equal(json_object_array_get_idx(list, at), value))
            at++;
        if (at == length || !dn_graph_spend(compiler->graph, at))
            return false;
    }
    return true;
}
