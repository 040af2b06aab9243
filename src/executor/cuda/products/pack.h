/* Chooses how a weight lies on the card, and puts its rows that way. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_PACK_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_PACK_H

#include "executor/cuda/products/matrix.h"
#include "quant/weight.h"

/* These leave out the addresses and the recipe. */
dn_cuda_matrix dn_cuda_flat_matrix(const dn_weight_form *form);
dn_cuda_matrix dn_cuda_plain_matrix(const dn_weight_form *form);
/* A plain one, if the form has no packing for tensor cores. F32 values become BF16. */
dn_cuda_matrix dn_cuda_tensor_matrix(const dn_weight_form *form);

static inline size_t dn_cuda_matrix_bytes(const dn_cuda_matrix *matrix)
{
    return dn_size_product(dn_divide_up(matrix->rows, DN_STRIP_ROWS), matrix->strip_bytes);
}

/* Fills `strip` from `rows`, starting with their row `first`. */
void dn_cuda_pack_strip(const dn_cuda_matrix *matrix, const dn_weight_form *form,
                        const dn_weight_rows *rows, size_t first, void *strip);

#endif
