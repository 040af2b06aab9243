#include "executor/cpu/products/picks.h"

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

static void copy_chunks(const dn_input *to, size_t to_token, const dn_input *from,
                        size_t from_token)
{
    size_t to_lane = to_token % to->operand.tile_tokens;
    size_t from_lane = from_token % from->operand.tile_tokens;
    for (size_t block = 0; block < from->operand.blocks; block++)
        dn_input_chunks(to, to_token - to_lane, block)[to_lane] =
            dn_input_chunks(from, from_token - from_lane, block)[from_lane];
    to->shift_T[to_token] = from->shift_T[from_token];
}

void dn_pick_token(const dn_kernels *kernels, const dn_common_input *common, size_t from,
                   const dn_matrix *matrix, const dn_input *input, size_t to, float *scratch)
{
    if (!dn_input_is_derived(matrix, common->operand.feed)) {
        copy_token(&input->operand, to, &common->operand, from);
    } else if (common->matrix && dn_inputs_agree(common->matrix, matrix)) {
        copy_token(&input->operand, to, &common->derived.operand, from);
        if (matrix->integer_chunk)
            copy_chunks(input, to, &common->derived, from);
    } else {
        dn_input_derive(kernels, matrix, &common->operand, from, input, to, scratch);
    }
}
