/* The scratch memory that a model's blocks need: for each kind, the most that any block does. */
#ifndef DUNLIN_EXECUTOR_CPU_NEEDS_H
#define DUNLIN_EXECUTOR_CPU_NEEDS_H

#include "base/numbers.h"

typedef struct {
    /* Values of one token. */
    size_t input, hidden, projected; /* in the workspace's arrays of these names */
    size_t thread_row;
    size_t delta_floats; /* for each thread */
    bool branches;       /* some block's output is normalised or held */
    bool token_inputs;

    size_t products;       /* in one loop */
    size_t product_tokens; /* in one product */
    size_t key_dim, value_dim;

    struct {
        size_t heads; /* that are absorbed */
        /* For one token: of the operands of all those heads, and of their queries. */
        size_t operand_bytes, query_floats;
        size_t expanded_rank, expanded_floats, expanded_head_bytes;
    } latent;

    struct {
        size_t projected, query_bytes; /* for one token */
    } indexer;

    struct {
        size_t count, chosen, chosen_here, width, common_tokens;
        bool makes_common_input;
    } experts;
} dn_needs;

static inline void dn_need(size_t *most, size_t count)
{
    *most = dn_max(*most, count);
}

#endif
