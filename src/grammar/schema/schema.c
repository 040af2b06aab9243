/* Types and recursion. */
#include "grammar/schema/schema.h"

#include "grammar/schema/compiler.h"

#include <stdlib.h>

enum { DEEPEST = 256, MOST_INDENT = 32, STEPS_PER_VALUE = 256 };

dn_expr dn_quoted(dn_compiler *compiler, dn_expr inside)
{
    return DN_IN_ORDER(compiler->graph, compiler->quote, inside, compiler->quote);
}

static dn_expr compile_types(dn_compiler *compiler, const dn_conjunction *all)
{
    dn_graph *graph = compiler->graph;
    unsigned types = dn_allowed_types(compiler, all);
    dn_refuse_any(compiler, all,
                  (const char *[]){"if", "$dynamicRef", "$recursiveRef", "extends", "disallow",
                                   "divisibleBy", NULL});
    if (dn_lists_values(all))
        return dn_compile_values(compiler, all, types);
    dn_expr any = types & DN_TYPE_NULL ? dn_bytes(graph, "null", 4) : DN_NOTHING;
    if (types & DN_TYPE_BOOLEAN)
        any = dn_either(graph, any,
                        dn_either(graph, dn_bytes(graph, "true", 4), dn_bytes(graph, "false", 5)));
    if (types & DN_TYPE_INTEGER)
        any = dn_either(graph, any, dn_compile_number(compiler, all, types & DN_TYPE_FRACTION));
    if (types & DN_TYPE_STRING)
        any = dn_either(graph, any, dn_compile_string(compiler, all));
    if (types & DN_TYPE_ARRAY)
        any = dn_either(graph, any, dn_compile_array(compiler, all));
    return types & DN_TYPE_OBJECT ? dn_either(graph, any, dn_compile_object(compiler, all)) : any;
}

static dn_expr compile_new(dn_compiler *compiler, const dn_conjunction *all)
{
    dn_union branches;
    return dn_find_union(compiler, all, &branches) ? dn_compile_union(compiler, all, branches)
                                                   : compile_types(compiler, all);
}

/* A schema that only points elsewhere is left out, so that all uses of a definition are one. */
static bool only_refers(json_object *schema)
{
    static const char *const inert[] = {"$ref", "title", "description", "default"};
    int found = 0;
    for (size_t i = 0; i < DN_COUNT(inert); i++)
        found += json_object_object_get_ex(schema, inert[i], NULL);
    return found == json_object_object_length(schema);
}

static uint32_t number_of(dn_compiler *compiler, const dn_conjunction *all)
{
    uint32_t words[3 * DN_MAX_CONJUNCTS], *next = words;
    for (size_t i = 0; i < all->count; i++) {
        uint64_t address = (uintptr_t)all->schemas[i];
        if (only_refers(all->schemas[i]))
            continue;
        *next++ = (uint32_t)address;
        *next++ = (uint32_t)(address >> 32);
        *next++ = all->branched[i];
    }
    return dn_table_number(&compiler->compiled, words, (size_t)(next - words));
}

dn_expr dn_compile(dn_compiler *compiler, const dn_conjunction *all)
{
    dn_graph *graph = compiler->graph;
    if (all->is_false || !dn_graph_spend(graph, STEPS_PER_VALUE))
        return DN_NOTHING;
    uint32_t number = number_of(compiler, all);
    if (number < compiler->exprs.count)
        return compiler->exprs.words[number];
    dn_expr declared = dn_declare(graph);
    if (number == DN_TABLE_FULL || !dn_words_push(&compiler->exprs, declared))
        return dn_graph_fail_memory(graph);
    if (++compiler->depth > DEEPEST)
        return dn_graph_fail(graph, "schemas nest deeper than the limit of %d", DEEPEST);
    dn_define(graph, declared, compile_new(compiler, all));
    compiler->depth--;
    return declared;
}

dn_expr dn_schema(dn_graph *graph, json_object *schema)
{
    dn_compiler compiler = {graph, schema, .quote = dn_symbol(graph, '"')};
    /* Bounded, or a model that does not know what to write could pad for ever. */
    dn_expr blank = dn_either(graph, dn_symbol(graph, ' '), dn_symbol(graph, '\t'));
    dn_expr new_line =
        dn_then(graph, dn_symbol(graph, '\n'), dn_repeat(graph, blank, 0, MOST_INDENT));
    compiler.space = dn_optional(graph, dn_either(graph, dn_symbol(graph, ' '), new_line));
    compiler.comma = dn_then(graph, dn_symbol(graph, ','), compiler.space);
    compiler.colon =
        dn_then(graph, dn_symbol(graph, ':'), dn_optional(graph, dn_symbol(graph, ' ')));
    dn_conjunction all = {0};
    dn_conjoin(&compiler, &all, schema, schema, "the schema");
    dn_expr root = dn_compile(&compiler, &all);
    dn_table_free(&compiler.compiled);
    free(compiler.exprs.words);
    dn_table_free(&compiler.patterns);
    free(compiler.pattern_exprs.words);
    json_object_put(compiler.made);
    return root;
}
