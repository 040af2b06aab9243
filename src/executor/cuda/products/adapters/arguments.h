/* What the host gives the kernels that take a product's input down to its adapters' ranks. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_ADAPTERS_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_ADAPTERS_ARGUMENTS_H

#include "executor/cuda/products/arguments.h"

enum {
    DN_NARROWED_TOKENS = 32, /* of a tile */
    DN_NARROWING_WARPS = 8,
    DN_NARROWING_THREADS = 32 * DN_NARROWING_WARPS,
    DN_NARROWED_COLUMNS = 128, /* by a warp at a time */
    DN_MOST_NARROWED_SEGMENTS = 16,
    DN_NARROWED_STRIDE = DN_STRIP_ROWS + DN_SUM_PADDING, /* of a warp's sums in shared memory */
    DN_NARROWING_SHARED_FLOATS = DN_NARROWING_WARPS * DN_NARROWED_TOKENS * DN_NARROWED_STRIDE
};

/* On tensor cores the grid is (16 ranks of a part, segment of the depth, tile), and otherwise
 * (token, part). */
typedef struct {
    dn_change_set changes;
    const dn_token_tile *tiles; /* a member is a slot */
    const uint32_t *sorted_T;
    uint32_t columns; /* padded */

    /* As in dn_product_arguments. */
    dn_cuda_rows input;
    const float *squares;
    uint32_t square_sums;
    float norm_columns, epsilon;
    float *partials;
    uint32_t *counters;
} dn_narrowing_arguments;

#endif
