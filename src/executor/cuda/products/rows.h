/* Activations, as the host and kernels both name them. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_ROWS_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_ROWS_H

#include "base/numbers.h"

/* Grids cover `most` tokens, which every buffer must have room for. Rows from `*count` on may be
 * read, and may hold anything, but are not written. */
typedef struct {
    size_t most;
    const uint32_t *count; /* on the card; NULL: `most` */
} dn_cuda_tokens;

/* F32 or BF16 rows on the card. They need no padding, but BF16 rows are copied first unless each
 * starts and ends at a multiple of 16 bytes. */
typedef struct {
    void *at;
    size_t stride; /* in values */
    dn_float_type type;
} dn_cuda_rows;

#endif
