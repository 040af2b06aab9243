#include "executor/cpu/products/input.h"

bool dn_inputs_agree(const dn_matrix *a, const dn_matrix *b)
{
    bool same_order =
        a->order == b->order ||
        (a->order && b->order && memcmp(a->order, b->order, a->columns * sizeof *a->order) == 0);
    return same_order && a->rotated == b->rotated && a->takes_bf16 == b->takes_bf16 &&
           a->integer_chunk == b->integer_chunk &&
           (!a->integer_chunk || a->coding.centre == b->coding.centre) &&
           dn_rounding_equal(&a->rounding, &b->rounding);
}

size_t dn_input_bytes(size_t tokens, size_t columns, bool integers)
{
    size_t blocks = dn_divide_up(columns, DN_BLOCK);
    size_t row = integers ? blocks * (DN_BLOCK + sizeof(dn_chunk)) + sizeof(float)
                          : dn_operand_row_bytes(columns);
    return dn_round_up(tokens * row, 64);
}

dn_input dn_input_make(const dn_matrix *matrix, const dn_operand *source, size_t tile_tokens,
                       char *memory)
{
    dn_input input = {.operand = *source};
    input.operand.data = memory;
    input.operand.columns = matrix->columns;
    input.operand.blocks = dn_divide_up(matrix->columns, DN_BLOCK);
    input.operand.tile_tokens = tile_tokens;
    input.operand.feed = dn_input_feed(matrix);
    if (matrix->integer_chunk) {
        size_t blocks = source->tokens * input.operand.blocks;
        input.chunks = (void *)(memory + blocks * DN_BLOCK);
        input.shift_T = (void *)(input.chunks + blocks);
    }
    return input;
}

static void feed_integers(const dn_kernels *kernels, const dn_matrix *matrix, const float *x,
                          size_t x_stride, dn_int8_grid grid, const dn_input *input, size_t token)
{
    const dn_operand *operand = &input->operand;
    size_t stride, lane = token % operand->tile_tokens, step = matrix->integer_chunk / DN_BLOCK;
    int8_t *out = (int8_t *)dn_operand_row(operand, token, &stride);
    dn_chunk *chunks = dn_input_chunks(input, token - lane, 0) + lane;
    for (size_t block = 0; block < operand->blocks; block += step) {
        dn_chunk chunk =
            kernels->feed_int8(out + block * stride, stride, x + block * x_stride, x_stride,
                               dn_min(step, operand->blocks - block), grid.scale, grid.zero);
        dn_chunk_set_starts(&chunk, out + block * stride, matrix->coding.centre,
                            kernels->multiply_small_levels != NULL);
        chunks[block * (stride / DN_BLOCK)] = chunk;
    }
    input->shift_T[token] = -grid.zero * grid.scale;
}

void dn_input_derive(const dn_kernels *kernels, const dn_matrix *matrix, const dn_operand *source,
                     size_t source_token, const dn_input *input, size_t token, float *scratch)
{
    size_t stride, C = source->columns, padded = input->operand.blocks * DN_BLOCK;
    const float *blocks = (const void *)dn_operand_row(source, source_token, &stride);
    stride /= sizeof(float);
    bool rounds = matrix->rounding.type != DN_ROUND_NONE;
    dn_int8_grid grid = {0, 0};
    if (matrix->integer_chunk && !rounds && !matrix->order && !matrix->rotated) {
        feed_integers(kernels, matrix, blocks, stride, grid, input, token);
        return;
    }

    float *x = scratch;
    for (size_t block = 0; block < source->blocks; block++)
        memcpy(x + block * DN_BLOCK, blocks + block * stride, DN_BLOCK * sizeof *x);
    if (rounds && matrix->integer_chunk)
        grid = dn_int8_grid_for(&matrix->rounding, x, C);
    else if (rounds)
        dn_round_values(&matrix->rounding, x, C);
    if (matrix->order) {
        x = scratch + padded;
        for (size_t k = 0; k < matrix->columns; k++)
            x[k] = matrix->order[k] < C ? scratch[matrix->order[k]] : 0;
        C = matrix->columns;
    }
    if (matrix->rotated)
        kernels->rotate(x, C);
    /* Padding must become code 0, since the weights there are not 0. */
    for (size_t k = C; k < padded; k++)
        x[k] = -grid.zero * grid.scale;
    if (matrix->integer_chunk)
        feed_integers(kernels, matrix, x, DN_BLOCK, grid, input, token);
    else
        dn_operand_write(kernels, &input->operand, token, 0, x, C);
}
