#include "executor/cpu/products/picks.h"

#include "executor/cpu/products/integer_input.h"

static void copy_token(const dn_operand *to, size_t to_token, const dn_operand *from,
                       size_t from_token)
{
    enum { LEAST_BLOCK_BYTES = DN_BLOCK };
    size_t to_stride, from_stride, bytes = dn_operand_block_bytes(from);
    char *out = dn_operand_row(to, to_token, &to_stride);
    const char *in = dn_operand_row(from, from_token, &from_stride);
    for (size_t block = 0; block < from->blocks; block++, out += to_stride, in += from_stride)
        for (size_t i = 0; i < bytes; i += LEAST_BLOCK_BYTES)
            memcpy(out + i, in + i, LEAST_BLOCK_BYTES);
}

void dn_pick_token(const dn_kernels *kernels, const dn_common_input *common, size_t from,
                   const dn_matrix *matrix, const dn_input *input, size_t to, float *scratch)
{
    if (!dn_input_is_derived(matrix, common->operand.feed)) {
        copy_token(&input->operand, to, &common->operand, from);
    } else if (common->matrix && dn_inputs_agree(common->matrix, matrix)) {
        if (matrix->integer_chunk)
            dn_integer_input_copy(matrix, &input->operand, to, &common->derived.operand, from);
        else
            copy_token(&input->operand, to, &common->derived.operand, from);
    } else {
        dn_input_derive(kernels, matrix, &common->operand, from, input, to, scratch);
    }
}
