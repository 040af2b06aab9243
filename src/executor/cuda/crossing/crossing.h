/* Rows that cross between the ranks of a stage. Every sum is taken in the order of the ranks. A
 * rank whose card has failed still takes part, so that none is left waiting. */
#ifndef DUNLIN_EXECUTOR_CUDA_CROSSING_CROSSING_H
#define DUNLIN_EXECUTOR_CUDA_CROSSING_CROSSING_H

#include "executor/cuda/products/products.h"

typedef struct dn_cuda_crossing dn_cuda_crossing;

typedef struct {
    dn_mesh mesh;
    size_t tokens, width;
    bool shares_experts; /* with other replicas */
} dn_cuda_crossing_sizes;

/* What it takes of the card's memory. */
size_t dn_cuda_crossing_bytes(dn_cuda_crossing_sizes sizes);
/* Sends no message, since the other ranks may fail to open. Free it also after a failure. */
dunlin_status dn_cuda_crossing_open(dn_cuda_context *cuda, dn_cuda_crossing_sizes sizes,
                                    dn_cuda_crossing **crossing, dunlin_error *error);
/* Frees only the host's part. Takes NULL. */
void dn_cuda_crossing_free(dn_cuda_crossing *crossing);

/* Called by all ranks that meet. If any one's card has failed, all fail with the first such cause:
 * what it sent was wrong, and it will take part in no further step. */
dunlin_status dn_cuda_crossing_status(const dn_cuda_crossing *crossing, dunlin_error *error);

/* The rows on the card that are the rank's part of the next sum. */
float *dn_cuda_own_part(const dn_cuda_crossing *crossing);
/* Stores or adds the sum of the first `floats` of all slices' parts. */
void dn_cuda_sum_slices(dn_cuda_crossing *crossing, size_t floats, float *to, bool add);

/* Runs the rank's routed experts on the tokens of every replica. The sum of all replicas' results
 * for its own tokens, which may be none, becomes its part. `input` is the stream under a norm. */
void dn_cuda_share_experts(dn_cuda_crossing *crossing, dn_cuda_products *products,
                           const dn_experts_block *block, const dn_cuda_input *input,
                           size_t tokens);

#endif
