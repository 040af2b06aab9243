/* The two thin products of an adapter. The tile kernels would pad either to 32, and so read twice
 * the bytes of the usual rank. Weights are F32 or BF16, and no token's bits depend on another's. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_LOW_RANK_KERNELS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_LOW_RANK_KERNELS_H

#include "base/numbers.h"

enum { DN_RANK_UNIT = 4, DN_NARROWING_AHEAD_BYTES = 2048 };

/* Where value k of a row of `down` lies. Columns are in the lanes, so a unit of rows takes turns
 * with `panel_rows` columns each. Widening BF16 parts the even values from the odd. Activations in
 * BF16 are parted alike, and beside others the two halves are `zipped` instead. */
static inline size_t dn_narrowing_index(size_t panel_rows, size_t padded_columns, bool zipped,
                                        size_t row, size_t k)
{
    size_t inside = k % panel_rows, half = panel_rows / 2, lane = row % DN_RANK_UNIT;
    return (row - lane) * padded_columns + (k - inside) * DN_RANK_UNIT + lane * panel_rows +
           (zipped ? inside % half * 2 + inside / half : inside);
}

typedef struct {
    const char *x; /* its first block */
    size_t stride; /* in bytes, to the next */
    float *low_R;
} dn_narrowed_token;

/* low[r] = the sum over k of x[k] * down[r][k]. */
typedef struct {
    const char *down;
    dn_float_type type, x_type; /* if the second is BF16, so is the first */
    size_t rank, blocks;        /* the first in whole units */
    const dn_narrowed_token *tokens;
    size_t token_count;
} dn_narrowing;

/* sums[token][row] += the sum over r of low[token][r] * up[row][r], for panels of that depth. */
typedef struct {
    const char *up;
    dn_float_type type;
    size_t rank, panel_count, tokens;
    const float *low;
    float *sums;
    size_t low_stride, sums_stride;
    size_t ahead_bytes; /* from `up` to what is prefetched beside it */
} dn_widening;

typedef struct {
    void (*narrow)(const dn_narrowing *job);
    void (*widen)(const dn_widening *job);
    /* Quicker ones, or NULL: for `x` in BF16, and for `up` in BF16. The second rounds `low` to
     * BF16, and reads whole cache lines of it. */
    void (*narrow_bf16)(const dn_narrowing *job);
    void (*widen_bf16)(const dn_widening *job);
} dn_low_rank_kernels;

static inline void dn_narrow_to_rank(const dn_low_rank_kernels *kernels, const dn_narrowing *job)
{
    (job->x_type == DN_BF16 && kernels->narrow_bf16 ? kernels->narrow_bf16 : kernels->narrow)(job);
}

static inline void dn_widen_from_rank(const dn_low_rank_kernels *kernels, const dn_widening *job)
{
    (job->type == DN_BF16 && kernels->widen_bf16 ? kernels->widen_bf16 : kernels->widen)(job);
}

dn_low_rank_kernels dn_portable_low_rank_kernels(void);

#endif
