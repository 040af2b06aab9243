/* Chooses the keys of sparse attention. */
#ifndef DUNLIN_EXECUTOR_CUDA_INDEXER_INDEXER_H
#define DUNLIN_EXECUTOR_CUDA_INDEXER_INDEXER_H

#include "executor/cuda/driver/context.h"
#include "executor/cuda/indexer/arguments.h"

typedef struct {
    const char *scorer; /* a kernel */
    size_t dims;        /* of a query or key, with padding */
    dn_float_type key_type, query_type;
    size_t page_bytes, shared_bytes;
} dn_cuda_index_shape;

static inline bool dn_cuda_makes_choice(const dn_model_block *block)
{
    return block->kind == DN_LATENT_BLOCK && block->latent.indexer.chosen &&
           !block->latent.indexer.reuses;
}

/* `operands` is what products are fed. */
dn_cuda_index_shape dn_cuda_index_shape_of(const dn_indexer *indexer, dn_float_type cache_type,
                                           dn_float_type operands);

/* The floats that `score_TS` needs. */
size_t dn_cuda_score_floats(dn_step_limits limits);

/* Fills `chosen_TS` for a step of at most `tokens`. `indexing` comes without its wave and stride.
 */
void dn_cuda_choose_keys(dn_cuda_context *cuda, const dn_cuda_index_shape *shape,
                         dn_step_limits limits, size_t tokens, dn_cuda_indexing indexing);

#endif
