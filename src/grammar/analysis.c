/* Properties that spread from an expression's parts to the expression, each in linear time. */
#include "grammar/graph.h"
#include "grammar/left_recursion.h"

#include <stdlib.h>

typedef enum { FRUITFUL, MAY_BE_EMPTY, READS_FIRST, PROPERTIES } property;

/* A link is an expression's number, doubled, plus 1 if it is from the second part. */
typedef struct {
    dn_graph *graph;
    uint32_t *first_link, *next_link;
    dn_expr *queue;
    uint8_t *missing[PROPERTIES]; /* parts that must have it first; 0: the expression has it */
} analysis;

static void link_parts(const analysis *work)
{
    for (dn_expr whole = 0; whole < work->graph->count; whole++) {
        const dn_node *node = &work->graph->nodes[whole];
        uint32_t parts = node->kind == DN_REPEAT ? 1 : node->kind >= DN_SEQUENCE ? 2 : 0;
        for (uint32_t which = 0; which < parts; which++) {
            dn_expr part = which ? node->second : node->first;
            work->next_link[2 * whole + which] = work->first_link[part];
            work->first_link[part] = 2 * whole + which;
        }
    }
}

static bool starts_with_second(const analysis *work, const dn_node *node)
{
    return node->kind == DN_EITHER || work->missing[MAY_BE_EMPTY][node->first] == 0;
}

static uint8_t parts_needed(const analysis *work, property wanted, dn_expr expr)
{
    const dn_node *node = &work->graph->nodes[expr];
    if (wanted == READS_FIRST)
        return node->kind < DN_SEQUENCE  ? 0
               : node->kind == DN_REPEAT ? 1
                                         : 1 + starts_with_second(work, node);
    switch (node->kind) {
    case DN_CONSTANT:
        return expr != DN_EMPTY;
    case DN_RANGE:
        return wanted == MAY_BE_EMPTY;
    case DN_REPEAT:
        return node->least > 0;
    default:
        return node->kind == DN_SEQUENCE ? 2 : 1;
    }
}

static void spread(const analysis *work, property wanted)
{
    uint8_t *missing = work->missing[wanted];
    size_t queued = 0;
    for (dn_expr expr = 0; expr < work->graph->count; expr++) {
        missing[expr] = parts_needed(work, wanted, expr);
        if (missing[expr] == 0)
            work->queue[queued++] = expr;
    }
    for (size_t done = 0; done < queued; done++)
        for (uint32_t link = work->first_link[work->queue[done]]; link;
             link = work->next_link[link]) {
            dn_expr whole = link / 2;
            bool counts = wanted != READS_FIRST || link % 2 == 0 ||
                          starts_with_second(work, &work->graph->nodes[whole]);
            if (counts && missing[whole] > 0 && --missing[whole] == 0)
                work->queue[queued++] = whole;
        }
}

/* Whether the graph had left recursion, and must be judged again. */
static bool judge(const analysis *work, dn_expr root, bool may_rewrite)
{
    dn_graph *graph = work->graph;
    link_parts(work);
    for (property wanted = 0; wanted < PROPERTIES; wanted++)
        spread(work, wanted);
    if (work->missing[FRUITFUL][root])
        dn_graph_fail(graph, "no text can satisfy it");
    bool recurs = false;
    for (dn_expr expr = 0; expr < graph->count; expr++) {
        graph->nodes[expr].is_barren = work->missing[FRUITFUL][expr] && expr != DN_ANY_TEXT_HINT;
        recurs |= work->missing[READS_FIRST][expr] != 0;
    }
    if (recurs && may_rewrite)
        dn_rewrite_left_recursion(graph, work->missing[READS_FIRST]);
    else if (recurs)
        dn_graph_fail(graph, "a rule starts with itself behind a part that may be empty; write "
                             "this left recursion as a repetition");
    return recurs;
}

static bool analyse(dn_graph *graph, dn_expr root, bool may_rewrite)
{
    if (!dn_graph_ok(graph))
        return false;
    size_t count = graph->count;
    uint32_t *words = calloc(count, 4 * sizeof *words);
    uint8_t *bytes = calloc(count, PROPERTIES);
    bool recurs = false;
    if (words && bytes)
        recurs = judge(&(analysis){graph,
                                   words,
                                   words + count,
                                   words + 3 * count,
                                   {bytes, bytes + count, bytes + 2 * count}},
                       root, may_rewrite);
    else
        dn_graph_fail_memory(graph);
    free(words);
    free(bytes);
    return recurs;
}

void dn_graph_finish(dn_graph *graph, dn_expr root)
{
    if (analyse(graph, root, true))
        analyse(graph, root, false);
}
