/* What the host and the delta net's kernels agree on. */
#ifndef DUNLIN_EXECUTOR_CUDA_DELTA_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_DELTA_ARGUMENTS_H

#include "executor/cuda/forward/row.h"
#include "executor/cuda/products/rows.h"

/* The constants of model/step.h, for kernels. */
enum { DN_CUDA_SAVES = 3 };
#define DN_CUDA_ZERO_SLOT UINT32_MAX

/* A span with its dn_recurrence. */
typedef struct {
    uint32_t first_token, tokens;
    uint32_t source, replayed, save_count;
    uint32_t tail; /* the tokens that the last save keeps beyond it */
    struct {
        uint32_t after, slot;
    } saves[DN_CUDA_SAVES];
} dn_cuda_recurrence;

enum {
    DN_CUDA_DELTA_THREADS = 128,
    DN_CUDA_DELTA_COLUMNS = 32, /* of a state, that a block has */
    DN_CUDA_DELTA_TERMS = 4,    /* of a head: what the state keeps, the strength, q . k, and 0 */
    DN_CUDA_STAGED_TOKENS = 8,
    DN_CUDA_PREPARED_TOKENS = 8 /* by a block, with a warp for each */
};

/* A token's row starts with its projections: the channels, gates, decays and strengths. Its
 * *prepared* part follows: keys, values, terms, queries and outputs, with heads padded by zeros.
 *
 * In a slot, the states come first, in the order of the threads that hold them. Then come the
 * channels of the `taps` - 1 tokens before, and those of the tail. Last is the tail's prepared
 * part up to the queries, so that a replay meets the very numbers that the guess met. */
typedef struct {
    uint32_t key_heads, value_heads, key_dim, value_dim, taps, channels;
    uint32_t key_step, value_step;                        /* the padded heads */
    uint32_t decays_at, prepared_at;                      /* in a row */
    uint32_t values_at, terms_at, queries_at, outputs_at; /* in its prepared part */
    size_t inputs_at, tail_at;                            /* in a slot */
    size_t row_floats, slot_floats;
} dn_cuda_delta_shape;

typedef struct {
    dn_cuda_delta_shape shape;
    dn_cuda_batch batch;
    const uint32_t *span_count;
    const dn_cuda_recurrence *spans;
    float *rows;
    uint32_t stride;
    float *in_first_slot;
    size_t slot_stride;
    const float *query_taps, *key_taps, *value_taps, *log_rate_N, *norm;
    float epsilon;
    dn_cuda_rows output;
    uint32_t gating_blocks; /* of the last kernel, whose other blocks fill the slots */
} dn_cuda_delta;

/* A token in shared memory: its key, its query, the block's values, and the terms. */
DN_PORTABLE uint32_t dn_cuda_staged_floats(uint32_t key_step)
{
    return 2 * key_step + DN_CUDA_DELTA_COLUMNS + DN_CUDA_DELTA_TERMS;
}

/* For a span. */
DN_PORTABLE uint32_t dn_cuda_recurring_blocks(const dn_cuda_delta_shape *shape)
{
    return shape->value_heads * shape->value_step / DN_CUDA_DELTA_COLUMNS;
}

DN_PORTABLE uint32_t dn_cuda_saving_blocks(const dn_cuda_delta_shape *shape)
{
    return (uint32_t)dn_divide_up(dn_max(shape->channels, shape->queries_at),
                                  DN_CUDA_DELTA_THREADS);
}

/* The padded sizes of a key, with the kernels that prepare and that recur. */
#define DN_CUDA_DELTA_SIZES(SIZE)                                                                  \
    SIZE(32, dn_prepare_delta_32, dn_recur_32)                                                     \
    SIZE(128, dn_prepare_delta_128, dn_recur_128)                                                  \
    SIZE(256, dn_prepare_delta_256, dn_recur_256)

#endif
