/* What the host and the indexer's kernels agree on. */
#ifndef DUNLIN_EXECUTOR_CUDA_INDEXER_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_INDEXER_ARGUMENTS_H

#include "executor/cuda/attention/arguments.h"

enum {
    DN_CUDA_SCORING_THREADS = 256, /* and the keys that a block scores at a time */
    DN_CUDA_SCORING_TOKENS = 32,   /* of a block */
    DN_CUDA_INDEX_HEAD_UNIT = 16,
    DN_CUDA_MOST_CHOOSING_THREADS = 1024,
    DN_CUDA_RANK_DIGITS = 4,
    DN_CUDA_RANK_BINS = 256
};

/* Of a *wave* of the step's tokens, whose scores fit the scratch. Only tokens that gather count. */
typedef struct {
    dn_cuda_batch batch;
    dn_cuda_cache cache; /* of the index keys, laid out as a latent's */
    const void *queries; /* [token][head][cache.dims] */
    dn_cuda_heads weights;
    uint32_t heads, chosen;
    uint32_t first_token, tokens;
    float *score_TS;       /* of the wave */
    uint32_t score_stride; /* whole pages */
    uint32_t *chosen_TS;   /* as in dn_cuda_attending, in ascending order of position */
} dn_cuda_indexing;

/* In shared memory. With the padding, two heads' 16-byte loads fall into different banks. */
DN_PORTABLE uint32_t dn_cuda_index_head_bytes(uint32_t dims)
{
    return 2 * dims | 64;
}

/* Scoring has the block's rows in shared memory. On tensor cores two stages follow, each with a
 * token's queries and then their weights. */
DN_PORTABLE size_t dn_cuda_index_stage_bytes(uint32_t heads, uint32_t dims)
{
    return dn_round_up(heads, DN_CUDA_INDEX_HEAD_UNIT) *
           (dn_cuda_index_head_bytes(dims) + sizeof(float));
}

enum {
    DN_CUDA_SCORING_ROWS_BYTES = DN_CUDA_SCORING_TOKENS * sizeof(dn_cuda_row),
    /* A histogram for each digit, and two counts for each warp. */
    DN_CUDA_CHOOSING_BYTES =
        (DN_CUDA_RANK_DIGITS * DN_CUDA_RANK_BINS + 2 * DN_CUDA_MOST_CHOOSING_THREADS / 32) * 4
};

#endif
