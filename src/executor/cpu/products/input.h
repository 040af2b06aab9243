/* Activations as one matrix wants them: clamped, reordered, rotated, rounded as its checkpoint
 * says, or in int8. Layers make one float operand, and a product derives these from it. */
#ifndef DUNLIN_EXECUTOR_CPU_PRODUCTS_INPUT_H
#define DUNLIN_EXECUTOR_CPU_PRODUCTS_INPUT_H

#include "executor/cpu/packing/matrix.h"
#include "executor/cpu/products/operand.h"

typedef struct {
    dn_operand operand;
} dn_input;

static inline dn_feed dn_input_feed(const dn_matrix *matrix)
{
    return matrix->integer_chunk ? DN_FEED_INT8 : matrix->takes_bf16 ? DN_FEED_BF16 : DN_FEED_F32;
}

/* An operand is BF16 only where all its matrices take that, as it is or in another order. */
static inline bool dn_input_is_derived(const dn_matrix *matrix, dn_feed source)
{
    return matrix->integer_chunk || matrix->order || matrix->rotated || matrix->bounds ||
           matrix->rounding.type != DN_ROUND_NONE || (matrix->takes_bf16 && source != DN_FEED_BF16);
}

/* Whether the two derive the same from one operand. */
bool dn_inputs_agree(const dn_matrix *a, const dn_matrix *b);

/* Without `integers`, enough for any matrix. */
size_t dn_input_bytes(size_t tokens, size_t columns, bool integers);
dn_input dn_input_make(const dn_matrix *matrix, const dn_operand *source, size_t tile_tokens,
                       char *memory);
/* `scratch` holds two padded rows. */
void dn_input_derive(const dn_kernels *kernels, const dn_matrix *matrix, const dn_operand *source,
                     size_t source_token, const dn_input *input, size_t token, float *scratch);

#endif
