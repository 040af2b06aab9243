/* enum and const. */
#include "grammar/schema/compiler.h"

static dn_expr literal(dn_compiler *compiler, json_object *value);

static dn_expr string_literal(dn_compiler *compiler, const char *text, size_t length)
{
    return dn_quoted(compiler, dn_spell_text(compiler->graph, text, length, DN_AS_JSON));
}

static dn_expr container_literal(dn_compiler *compiler, json_object *value)
{
    dn_graph *graph = compiler->graph;
    bool is_array = json_object_is_type(value, json_type_array);
    dn_expr inside = DN_EMPTY;
    for (size_t i = 0; i < dn_json_length(value); i++)
        inside = DN_IN_ORDER(graph, inside, i ? compiler->comma : compiler->space,
                             literal(compiler, json_object_array_get_idx(value, i)));
    if (!is_array) {
        json_object_iter member;
        json_object_object_foreachC(value, member)
        {
            inside =
                DN_IN_ORDER(graph, inside, inside == DN_EMPTY ? compiler->space : compiler->comma,
                            string_literal(compiler, member.key, strlen(member.key)),
                            compiler->colon, literal(compiler, member.val));
        }
    }
    return DN_IN_ORDER(graph, dn_symbol(graph, is_array ? '[' : '{'), inside, compiler->space,
                       dn_symbol(graph, is_array ? ']' : '}'));
}

static dn_expr literal(dn_compiler *compiler, json_object *value)
{
    unsigned type = dn_type_of(value);
    if (type == DN_TYPE_STRING)
        return string_literal(compiler, json_object_get_string(value),
                              (size_t)json_object_get_string_len(value));
    if (type > DN_TYPE_STRING)
        return container_literal(compiler, value);
    const char *text = dn_json_dump(value);
    return text ? dn_bytes(compiler->graph, text, strlen(text))
                : dn_graph_fail_memory(compiler->graph);
}

static bool allows_value(dn_compiler *compiler, const dn_conjunction *all, json_object *value)
{
    static const char *const of_arrays[] = {"items",       "prefixItems", "minItems", "maxItems",
                                            "uniqueItems", "contains",    NULL};
    static const char *const of_objects[] = {
        "properties",    "required",      "additionalProperties", "patternProperties",
        "propertyNames", "minProperties", "maxProperties",        NULL};
    unsigned type = dn_type_of(value);
    if (type > DN_TYPE_STRING)
        dn_refuse_any(compiler, all, type == DN_TYPE_ARRAY ? of_arrays : of_objects);
    if (type == DN_TYPE_INTEGER || type == DN_TYPE_FRACTION)
        return dn_allows_number(compiler, all, value);
    return true;
}

/* Whether something but the one enum or const could rule a value out. */
static bool has_rivals(const dn_conjunction *all)
{
    size_t lists = 0;
    for (size_t i = 0; i < all->count; i++)
        lists += (size_t)(json_object_object_get_ex(all->schemas[i], "const", NULL) +
                          json_object_object_get_ex(all->schemas[i], "enum", NULL));
    return lists > 1;
}

dn_expr dn_compile_values(dn_compiler *compiler, const dn_conjunction *all, unsigned types)
{
    dn_expr any = types & DN_TYPE_STRING ? dn_compile_string(compiler, all) : DN_NOTHING;
    json_object *value;
    for (size_t i = 0; dn_listed_value(all, i, &value) && dn_graph_ok(compiler->graph); i++)
        if ((dn_type_of(value) & types & ~(unsigned)DN_TYPE_STRING) &&
            allows_value(compiler, all, value) &&
            (!has_rivals(all) || dn_is_listed_by_all(compiler, all, value)))
            any = dn_either(compiler->graph, any, literal(compiler, value));
    return any;
}
