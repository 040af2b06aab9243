/* The gated delta net. A thread takes one value head of one span from its projected inputs to its
 * gated output, a few tokens at a time, so the whole block is one parallel loop. Replayed tokens go
 * through the same code, and so give the bits that they gave as guesses. */
#ifndef DUNLIN_EXECUTOR_CPU_RECURRENCE_DELTA_NET_H
#define DUNLIN_EXECUTOR_CPU_RECURRENCE_DELTA_NET_H

#include "executor/cpu/workspace.h"

typedef struct {
    char *slots;
    size_t slot_bytes;
    size_t *layer_offsets; /* in a slot */
    float *threads;
    size_t thread_floats;
} dn_delta_scratch;

void dn_delta_net_need(dn_needs *needs, const dn_delta_block *block);
/* `slots` may be NULL while the arena only measures. */
void dn_delta_net_lay_out(dn_delta_scratch *scratch, const dn_workspace *work,
                          const dn_needs *needs, char *slots, dn_arena *arena);
/* Returns the input of the block's output projection. */
dn_operand dn_delta_net_run(const dn_workspace *work, const dn_delta_scratch *scratch,
                            const dn_delta_block *block, size_t layer, dn_operand input);

#endif
