/* A depth-first walk solves inner cycles first, as elimination solves equations. */
#include "grammar/left_recursion.h"

#include <stdlib.h>

enum { DEEPEST = 2048, STEPS_PER_VISIT = 8 };

/* An expression as `others | target rest`, where `others` does not start with the target. */
typedef struct {
    dn_expr others, rest;
} split;

typedef struct {
    bool is_visited, is_open, recurs;
    dn_expr target; /* of `halves` */
    split halves;
} note;

typedef struct {
    dn_graph *graph;
    const uint8_t *leads_to_cycle;
    size_t first_new, depth;
    note *notes;
    size_t count, capacity;
} walk;

/* Goes one level down, if the expression needs a look. */
static bool enter(walk *work, dn_expr expr)
{
    dn_graph *graph = work->graph;
    if ((expr < work->first_new && !work->leads_to_cycle[expr]) ||
        !dn_graph_spend(graph, STEPS_PER_VISIT))
        return false;
    if (work->depth == DEEPEST)
        return dn_graph_fail(graph, "left recursion passes the limit of %d expressions", DEEPEST);
    if (!dn_reserve(&work->notes, &work->capacity, graph->count, sizeof(note)))
        return dn_graph_fail_memory(graph);
    while (work->count < graph->count)
        work->notes[work->count++] = (note){0};
    work->depth++;
    return true;
}

static split split_expr(walk *work, dn_expr expr, dn_expr target);

static split split_parts(walk *work, dn_expr expr, dn_expr target)
{
    dn_graph *graph = work->graph;
    dn_node node = graph->nodes[expr];
    split first = split_expr(work, node.first, target);
    split second = node.kind == DN_EITHER ? split_expr(work, node.second, target) : (split){0};
    if (first.rest == DN_NOTHING && second.rest == DN_NOTHING)
        return (split){expr, DN_NOTHING};
    if (node.kind == DN_EITHER)
        return (split){dn_either(graph, first.others, second.others),
                       dn_either(graph, first.rest, second.rest)};
    dn_expr after = node.kind == DN_SEQUENCE
                        ? node.second
                        : dn_repeat(graph, node.first, node.least - (node.least > 0),
                                    node.most - (node.most != DN_UNBOUNDED));
    dn_expr others = dn_then(graph, first.others, after);
    return (split){node.kind == DN_REPEAT && node.least == 0 ? dn_optional(graph, others) : others,
                   dn_then(graph, first.rest, after)};
}

static split split_expr(walk *work, dn_expr expr, dn_expr target)
{
    if (expr == target)
        return (split){DN_NOTHING, DN_EMPTY};
    split halves = {expr, DN_NOTHING};
    if (!enter(work, expr))
        return halves;
    if (work->notes[expr].target == target) {
        halves = work->notes[expr].halves;
    } else if (!work->notes[expr].is_open) { /* an outer cycle has its own turn */
        work->notes[expr].target = target;
        work->notes[expr].halves = halves;
        halves = split_parts(work, expr, target);
        work->notes[expr].halves = halves;
    }
    work->depth--;
    return halves;
}

static void solve(walk *work, dn_expr expr)
{
    dn_graph *graph = work->graph;
    split halves = split_parts(work, expr, expr);
    dn_expr solved = dn_then(graph, halves.others, dn_repeat(graph, halves.rest, 0, DN_UNBOUNDED));
    if (halves.rest != DN_NOTHING)
        graph->nodes[expr] = (dn_node){DN_EITHER, .first = solved};
}

static void visit(walk *work, dn_expr expr)
{
    if (!enter(work, expr))
        return;
    work->notes[expr].recurs |= work->notes[expr].is_open;
    if (!work->notes[expr].is_visited) {
        work->notes[expr].is_visited = work->notes[expr].is_open = true;
        dn_node node = work->graph->nodes[expr];
        visit(work, node.first);
        if (node.kind == DN_EITHER)
            visit(work, node.second);
        if (work->notes[expr].recurs)
            solve(work, expr);
        work->notes[expr].is_open = false;
    }
    work->depth--;
}

void dn_rewrite_left_recursion(dn_graph *graph, const uint8_t *leads_to_cycle)
{
    walk work = {graph, leads_to_cycle, graph->count};
    for (dn_expr expr = 0; expr < work.first_new; expr++)
        visit(&work, expr);
    free(work.notes);
}
