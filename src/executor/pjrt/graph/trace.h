/* Records a pass: the program being written, and the arrays that it reads and writes. */
#ifndef DUNLIN_EXECUTOR_PJRT_GRAPH_TRACE_H
#define DUNLIN_EXECUTOR_PJRT_GRAPH_TRACE_H

#include "executor/pjrt/graph/step_array.h"

typedef struct {
    const dn_pjrt_graph *graph;
    const dn_graph_model *own; /* whose weights and caches are meant */
    dn_step_map map;

    dn_hlo hlo;
    struct dn_traced_array *arrays;
    size_t array_count, array_capacity;
    dn_pass *pass;
    size_t call_capacity, program_capacity;
    bool failed; /* for want of memory */
} dn_trace;

/* What the array held before this call, or what the call has updated it to. It may be asked for
 * anywhere, also inside a loop. */
dn_hlo_value dn_trace_read(dn_trace *trace, dn_array array, dn_hlo_shape shape);
dn_hlo_value dn_trace_read_lasting(dn_trace *trace, dn_array array);
void dn_trace_write(dn_trace *trace, dn_array array, dn_hlo_value x);
/* Writes an array that was read, in its own memory. */
void dn_trace_update(dn_trace *trace, dn_array array, dn_hlo_value x);
/* No value outlasts this. */
void dn_trace_end_call(dn_trace *trace);

/* Entries of the step's array. */
dn_hlo_value dn_trace_step(dn_trace *trace, size_t first, size_t count);
dn_hlo_value dn_trace_rows(dn_trace *trace, dn_row_field field);
/* Opens a loop over a tiling's turns, which it counts in `state[0]`, and gives the turn's
 * [lanes][fields]. */
dn_hlo_value dn_trace_begin_turns(dn_trace *trace, const dn_tiling *tiling, dn_hlo_value *state,
                                  size_t count, dn_hlo_loop *loop);

#endif
