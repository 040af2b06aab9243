/* Where a matrix's int8 activations lie: for each tile its codes, as dn_lanes has them, and behind
 * all codes the terms of blocks and of chunks. */
#ifndef DUNLIN_EXECUTOR_CPU_PRODUCTS_INTEGER_INPUT_H
#define DUNLIN_EXECUTOR_CPU_PRODUCTS_INTEGER_INPUT_H

#include "executor/cpu/packing/matrix.h"
#include "executor/cpu/products/operand.h"

/* For one token, at most. */
size_t dn_integer_row_bytes(size_t columns);

/* The lanes from a token's on, at a block that starts a chunk and a line. `operand` has the memory,
 * and says how tokens are tiled. */
dn_lanes dn_integer_lanes(const dn_matrix *matrix, const dn_operand *operand, size_t token,
                          size_t block);
/* For each token, how much of their row sums its outputs lack. */
float *dn_integer_shifts(const dn_matrix *matrix, const dn_operand *operand);

/* Rotates, if the matrix is rotated, and rounds blocks of floats that lie `x_stride` apart. */
void dn_integer_input_feed(const dn_kernels *kernels, const dn_matrix *matrix, const float *x,
                           size_t x_stride, dn_int8_grid grid, const dn_operand *to, size_t token);
/* Copies a token between two operands that were derived for matrices whose inputs agree. */
void dn_integer_input_copy(const dn_matrix *matrix, const dn_operand *to, size_t to_token,
                           const dn_operand *from, size_t from_token);

#endif
