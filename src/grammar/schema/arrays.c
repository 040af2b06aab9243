#include "grammar/schema/compiler.h"

enum { MOST_SET_VALUES = 12 };

/* Older drafts list the first items under `items`, and put the rest under `additionalItems`. */
static json_object *listed_items(dn_compiler *compiler, json_object *schema)
{
    json_object *items = dn_json_get(schema, "items");
    return json_object_is_type(items, json_type_array)
               ? items
               : dn_keyword(compiler, schema, "prefixItems", json_type_array);
}

static dn_conjunction item_rules(dn_compiler *compiler, const dn_conjunction *all, size_t index)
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
    return rules;
}

static dn_expr compile_item(dn_compiler *compiler, const dn_conjunction *all, size_t index)
{
    dn_conjunction rules = item_rules(compiler, all, index);
    return dn_compile(compiler, &rules);
}

static bool is_listed_earlier(const dn_conjunction *rules, size_t index, json_object *value)
{
    json_object *earlier;
    for (size_t i = 0; i < index && dn_listed_value(rules, i, &earlier); i++)
        if (dn_values_are_equal(earlier, value))
            return true;
    return false;
}

/* An expression for each listed value. False if they are not listed, or too many. */
static bool compile_each_value(dn_compiler *compiler, const dn_conjunction *rules,
                               dn_expr values[MOST_SET_VALUES], uint32_t *count)
{
    json_object *value;
    if (!dn_lists_values(rules) || dn_listed_value(rules, MOST_SET_VALUES, &value))
        return false;
    for (size_t i = 0; dn_listed_value(rules, i, &value); i++) {
        if (is_listed_earlier(rules, i, value))
            continue;
        dn_conjunction only = *rules;
        dn_buffer text = {0};
        dn_json_append(&text, value);
        dn_conjoin_keyword(compiler, &only, "const", &text);
        dn_buffer_free(&text);
        values[(*count)++] = dn_compile(compiler, &only);
    }
    return true;
}

/* Items that differ, in any order: there is an expression for each subset that has come. */
static dn_expr distinct_items(dn_compiler *compiler, const dn_expr *values, uint32_t count,
                              uint32_t least, uint32_t most)
{
    dn_graph *graph = compiler->graph;
    dn_expr after[1 << MOST_SET_VALUES] = {0};
    for (uint32_t taken = 1U << count; taken-- > 0 && dn_graph_spend(graph, count);) {
        uint32_t length = (uint32_t)__builtin_popcount(taken);
        dn_expr next = DN_NOTHING;
        for (uint32_t i = 0; i < count && length < most; i++)
            if (!(taken >> i & 1))
                next = dn_either(graph, next, dn_then(graph, values[i], after[taken | 1U << i]));
        next = dn_then(graph, taken ? compiler->comma : compiler->space, next);
        after[taken] = length >= least ? dn_optional(graph, next) : next;
    }
    return after[0];
}

static dn_expr compile_set(dn_compiler *compiler, const dn_conjunction *all, json_object *owner,
                           uint32_t least, uint32_t most)
{
    bool is_tuple = false;
    for (size_t i = 0; i < all->count; i++)
        is_tuple |= listed_items(compiler, all->schemas[i]) != NULL;
    dn_conjunction rules = item_rules(compiler, all, 0);
    dn_expr values[MOST_SET_VALUES];
    uint32_t count = 0;
    if (is_tuple || !compile_each_value(compiler, &rules, values, &count))
        return dn_refuse_keyword(
            compiler, owner, "uniqueItems",
            "it is supported only for the items of an enum of up to 12 values; "
            "use a list");
    return distinct_items(compiler, values, count, least, most);
}

static dn_expr compile_list(dn_compiler *compiler, const dn_conjunction *all, uint32_t least,
                            uint32_t most)
{
    dn_graph *graph = compiler->graph;
    uint32_t listed = 1;
    for (size_t i = 0; i < all->count; i++)
        listed = (uint32_t)dn_max(listed, dn_json_length(listed_items(compiler, all->schemas[i])));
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
    return rest;
}

dn_expr dn_compile_array(dn_compiler *compiler, const dn_conjunction *all)
{
    dn_graph *graph = compiler->graph;
    uint32_t least, most;
    dn_read_counts(compiler, all, "minItems", "maxItems", &least, &most);
    dn_refuse_any(compiler, all, (const char *[]){"contains", "unevaluatedItems", NULL});
    if (least > most)
        return DN_NOTHING;
    json_object *unique = NULL;
    for (size_t i = 0; i < all->count; i++)
        if (most > 1 && json_object_get_boolean(dn_json_get(all->schemas[i], "uniqueItems")))
            unique = all->schemas[i];
    dn_expr items = unique ? compile_set(compiler, all, unique, least, most)
                           : compile_list(compiler, all, least, most);
    return DN_IN_ORDER(graph, dn_symbol(graph, '['), items, compiler->space, dn_symbol(graph, ']'));
}
