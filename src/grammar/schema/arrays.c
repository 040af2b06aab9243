#include "grammar/schema/compiler.h"

/* Older drafts list the first items under `items`, and put the rest under `additionalItems`. */
static json_object *listed_items(dn_compiler *compiler, json_object *schema)
{
    json_object *items = dn_json_get(schema, "items");
    return json_object_is_type(items, json_type_array)
               ? items
               : dn_keyword(compiler, schema, "prefixItems", json_type_array);
}

static dn_expr compile_item(dn_compiler *compiler, const dn_conjunction *all, size_t index)
{
    dn_conjunction rules = {0};
    for (size_t i = 0; i < all->count; i++) {
        json_object *schema = all->schemas[i], *listed = listed_items(compiler, schema);
        const char *rest =
            listed && listed == dn_json_get(schema, "items") ? "additionalItems" : "items";
        if (index < dn_json_length(listed))
            dn_conjoin(compiler, &rules, json_object_array_get_idx(listed, index), schema,
                       "prefixItems");
        else
            dn_conjoin(compiler, &rules, dn_json_get(schema, rest), schema, rest);
    }
    return dn_compile(compiler, &rules);
}

dn_expr dn_compile_array(dn_compiler *compiler, const dn_conjunction *all)
{
    dn_graph *graph = compiler->graph;
    uint32_t least, most, listed = 1;
    dn_read_counts(compiler, all, "minItems", "maxItems", &least, &most);
    dn_refuse_any(compiler, all, (const char *[]){"contains", "unevaluatedItems", NULL});
    for (size_t i = 0; i < all->count; i++) {
        json_object *items = listed_items(compiler, all->schemas[i]);
        listed = (uint32_t)dn_max(listed, dn_json_length(items));
        if (most > 1 && json_object_get_boolean(dn_json_get(all->schemas[i], "uniqueItems")))
            dn_refuse_keyword(compiler, all->schemas[i], "uniqueItems", "it is not supported");
    }
    if (least > most)
        return DN_NOTHING;
    listed = (uint32_t)dn_min(listed, most);
    dn_expr rest = DN_EMPTY;
    if (most > listed)
        rest = dn_repeat(
            graph, dn_then(graph, compiler->comma, compile_item(compiler, all, listed)),
            (uint32_t)dn_max(least, listed) - listed, most == DN_UNBOUNDED ? most : most - listed);
    for (uint32_t i = listed; i-- > 0 && dn_graph_ok(graph);) {
        rest = DN_IN_ORDER(graph, i ? compiler->comma : compiler->space,
                           compile_item(compiler, all, i), rest);
        rest = i >= least ? dn_optional(graph, rest) : rest;
    }
    return DN_IN_ORDER(graph, dn_symbol(graph, '['), rest, compiler->space, dn_symbol(graph, ']'));
}
