/* An input of which each of many products takes a few tokens, as experts do. A token is derived
 * once, and then only copied. */
#ifndef DUNLIN_EXECUTOR_CPU_PRODUCTS_PICKS_H
#define DUNLIN_EXECUTOR_CPU_PRODUCTS_PICKS_H

#include "executor/cpu/products/input.h"

typedef struct {
    dn_operand operand;
    const dn_matrix *matrix; /* that `derived` is for; NULL: there is none */
    dn_input derived;
} dn_common_input;

/* Makes token `to` of the matrix's `input` from token `from` of `common`. `scratch` is as for
 * dn_input_derive. */
void dn_pick_token(const dn_kernels *kernels, const dn_common_input *common, size_t from,
                   const dn_matrix *matrix, const dn_input *input, size_t to, float *scratch);

#endif
