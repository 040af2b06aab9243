/* Gives each weight, cache and pool of a model its arrays. */
#ifndef DUNLIN_EXECUTOR_PJRT_GRAPH_PLAN_H
#define DUNLIN_EXECUTOR_PJRT_GRAPH_PLAN_H

#include "executor/pjrt/graph/layout.h"

/* Gives the first. */
static inline dn_array dn_new_arrays(dn_pjrt_graph *graph, size_t count)
{
    graph->array_count += count;
    return (dn_array)(graph->array_count - count);
}

dunlin_status dn_plan_stacks(dn_pjrt_graph *graph, dn_graph_model *own, dunlin_error *error);

#endif
