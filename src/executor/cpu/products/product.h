/* Matrix products, spread over the threads.
 * Bias, activation and the residual sum are applied while a tile is still in cache. */
#ifndef DUNLIN_EXECUTOR_CPU_PRODUCTS_PRODUCT_H
#define DUNLIN_EXECUTOR_CPU_PRODUCTS_PRODUCT_H

#include "base/memory.h"
#include "executor/cpu/compute.h"
#include "executor/cpu/products/low_rank.h"
#include "executor/cpu/products/picks.h"
#include "executor/cpu/products/slab.h"

typedef struct {
    dn_packed_linear linear;
    dn_packed_linear gate; /* with a matrix, the result is activation(gate x) * (linear x) */
    dn_activation activation;
    dn_operand input;
    /* If there is a common input, these of its tokens are taken, and `input` is only their room. */
    const dn_common_input *common;
    const uint32_t *picks;

    /* The result goes to rows of floats, or else to `output` from `column` on. */
    float *out;
    size_t out_stride;
    dn_operand output;
    size_t column;
    const float *scale_T; /* of what is added, for each token; NULL: 1 */
    float scale;          /* a further one; 0: 1 */
    bool add;             /* to what `out` holds */
    bool activates;       /* without a gate, the result is activation(linear x) */

    /* Set by dn_multiply_all. */
    bool derives[2];    /* rather than taking `input`, or what an earlier product derived */
    dn_input inputs[2]; /* of the linear and of the gate */
    const dn_adapted *adapted[2]; /* beside those */
    size_t first_item, block_tokens;
} dn_product;

typedef struct {
    const dn_compute *compute;
    float *scratch; /* per thread */
    size_t scratch_floats;
    char *inputs;
    size_t input_bytes;
    dn_low_ranks *low_ranks; /* NULL unless its owner lays them out */
} dn_multiplier;

void dn_multiplier_lay_out(dn_multiplier *multiplier, const dn_compute *compute, size_t most_tokens,
                           size_t most_columns, dn_arena *arena);

/* Derives all of `common->operand` as `matrix` wants it, if other matrices are likely to agree. */
void dn_derive_common_input(const dn_multiplier *multiplier, dn_common_input *common,
                            const dn_matrix *matrix, char *memory);
/* Of that memory. */
size_t dn_common_input_bytes(size_t tokens, size_t columns);

/* Runs independent products as one parallel loop. */
void dn_multiply_all(const dn_multiplier *multiplier, dn_product *products, size_t count);

/* The product whose result is rows of floats, `stride` apart. */
static inline dn_product dn_product_to_rows(dn_packed_linear linear, dn_operand input, float *out,
                                            size_t stride)
{
    return (dn_product){.linear = linear, .input = input, .out = out, .out_stride = stride};
}

#endif
