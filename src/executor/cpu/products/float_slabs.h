/* The blocking loop's method for float activations, by weights of any format. */
#ifndef DUNLIN_EXECUTOR_CPU_PRODUCTS_FLOAT_SLABS_H
#define DUNLIN_EXECUTOR_CPU_PRODUCTS_FLOAT_SLABS_H

#include "executor/cpu/products/slab.h"

extern const dn_slab_method dn_float_slabs;

/* Whether the tier has a product of the matrix with BF16 activations. */
bool dn_can_take_bf16(const dn_kernels *kernels, const dn_matrix *matrix);

#endif
