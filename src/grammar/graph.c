#include "grammar/graph.h"

#include "base/interrupt.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_NODES = 2 << 20, MOST_WORK = 40 << 20 };

dn_expr dn_graph_fail(dn_graph *graph, const char *format, ...)
{
    if (!dn_graph_ok(graph))
        return DN_NOTHING;
    graph->failure.status = DUNLIN_ERROR_INVALID;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(graph->failure.message, sizeof graph->failure.message, format, arguments);
    va_end(arguments);
    return DN_NOTHING;
}

dn_expr dn_graph_fail_memory(dn_graph *graph)
{
    dn_error_set(&graph->failure, DUNLIN_ERROR_MEMORY, NULL, "out of memory");
    return DN_NOTHING;
}

bool dn_graph_spend(dn_graph *graph, size_t steps)
{
    graph->work += steps;
    if (graph->work > graph->work_limit)
        dn_graph_fail(graph, "it is too complex: it passes the limit of %zu steps",
                      graph->work_limit);
    if (dn_graph_ok(graph))
        dn_interrupt_check(&graph->failure);
    return dn_graph_ok(graph);
}

static dn_expr add_node(dn_graph *graph, dn_node node)
{
    if (graph->count == MOST_NODES)
        dn_graph_fail(graph, "it is too large: it passes the limit of %d expressions", MOST_NODES);
    if (!dn_graph_ok(graph))
        return DN_NOTHING;
    if (!dn_reserve(&graph->nodes, &graph->capacity, graph->count + 1, sizeof node))
        return dn_graph_fail_memory(graph);
    graph->nodes[graph->count] = node;
    return (dn_expr)graph->count++;
}

void dn_graph_init(dn_graph *graph)
{
    *graph = (dn_graph){.work_limit = MOST_WORK};
    for (dn_expr constant = 0; constant <= DN_ANY_TEXT_HINT; constant++)
        add_node(graph, (dn_node){DN_CONSTANT, .is_barren = constant == DN_NOTHING});
}

void dn_graph_free(dn_graph *graph)
{
    free(graph->nodes);
    free(graph->spelled);
}

dn_expr dn_symbols(dn_graph *graph, uint32_t least, uint32_t most)
{
    return least > most ? DN_NOTHING
                        : add_node(graph, (dn_node){DN_RANGE, .least = least, .most = most});
}

dn_expr dn_then(dn_graph *graph, dn_expr first, dn_expr second)
{
    if (first == DN_NOTHING || second == DN_NOTHING)
        return DN_NOTHING;
    if (first == DN_EMPTY || second == DN_EMPTY)
        return first == DN_EMPTY ? second : first;
    return add_node(graph, (dn_node){DN_SEQUENCE, .first = first, .second = second});
}

dn_expr dn_either(dn_graph *graph, dn_expr first, dn_expr second)
{
    if (first == DN_NOTHING || second == DN_NOTHING)
        return first == DN_NOTHING ? second : first;
    return add_node(graph, (dn_node){DN_EITHER, .first = first, .second = second});
}

dn_expr dn_repeat(dn_graph *graph, dn_expr body, uint32_t least, uint32_t most)
{
    if (least > most || body == DN_NOTHING || most == 0)
        return least == 0 ? DN_EMPTY : DN_NOTHING;
    return add_node(graph, (dn_node){DN_REPEAT, .first = body, .least = least, .most = most});
}

/* The count is kept as the rounds of what follows the steps, which matches the empty text. */
dn_expr dn_count_steps(dn_graph *graph, dn_expr steps)
{
    return dn_then(graph, steps, add_node(graph, (dn_node){DN_EITHER, .first = DN_EMPTY}));
}

dn_expr dn_counted(dn_graph *graph, dn_expr step, uint32_t most_before)
{
    return step ? add_node(graph, (dn_node){DN_COUNTED, .first = step, .most = most_before})
                : DN_NOTHING;
}

dn_expr dn_bytes(dn_graph *graph, const char *bytes, size_t length)
{
    dn_expr rest = DN_EMPTY;
    while (length > 0 && dn_graph_ok(graph))
        rest = dn_then(graph, dn_symbol(graph, (uint8_t)bytes[--length]), rest);
    return rest;
}

dn_expr dn_sequence_of(dn_graph *graph, const dn_expr *parts, size_t count)
{
    dn_expr rest = DN_EMPTY;
    while (count > 0)
        rest = dn_then(graph, parts[--count], rest);
    return rest;
}

dn_expr dn_declare(dn_graph *graph)
{
    return add_node(graph, (dn_node){DN_EITHER});
}

void dn_define(dn_graph *graph, dn_expr declared, dn_expr body)
{
    if (declared != DN_NOTHING)
        graph->nodes[declared].first = body;
}
