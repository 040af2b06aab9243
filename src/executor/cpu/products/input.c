#include "executor/cpu/products/input.h"

#include "executor/cpu/products/integer_input.h"

bool dn_inputs_agree(const dn_matrix *a, const dn_matrix *b)
{
    bool same_order =
        a->order == b->order ||
        (a->order && b->order && memcmp(a->order, b->order, a->columns * sizeof *a->order) == 0);
    bool same_bounds = a->bounds && b->bounds ? a->bounds->least_input == b->bounds->least_input &&
                                                    a->bounds->most_input == b->bounds->most_input
                                              : a->bounds == b->bounds;
    return same_order && same_bounds && a->rotated == b->rotated &&
           a->takes_bf16 == b->takes_bf16 && a->integer_chunk == b->integer_chunk &&
           (!a->integer_chunk || memcmp(&a->integers, &b->integers, sizeof a->integers) == 0) &&
           dn_rounding_equal(&a->rounding, &b->rounding);
}

size_t dn_input_bytes(size_t tokens, size_t columns, bool integers)
{
    size_t row =
        dn_max(dn_integer_row_bytes(columns), integers ? 0 : dn_operand_row_bytes(columns));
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
    return input;
}

static void gather_floats(const dn_operand *source, size_t token, float *x)
{
    size_t stride;
    const char *row = dn_operand_row(source, token, &stride);
    for (size_t block = 0; block < source->blocks; block++, row += stride, x += DN_BLOCK) {
        if (source->feed != DN_FEED_BF16)
            memcpy(x, row, DN_BLOCK * sizeof *x);
        for (size_t k = 0; source->feed == DN_FEED_BF16 && k < DN_BLOCK; k++)
            x[k] = dn_from_bf16(((const uint16_t *)(const void *)row)[k]);
    }
}

void dn_input_derive(const dn_kernels *kernels, const dn_matrix *matrix, const dn_operand *source,
                     size_t source_token, const dn_input *input, size_t token, float *scratch)
{
    size_t C = source->columns, padded = input->operand.blocks * DN_BLOCK;
    bool rounds = matrix->rounding.type != DN_ROUND_NONE;
    dn_int8_grid grid = {0, 0};
    if (matrix->integer_chunk && !rounds && !matrix->order && !matrix->bounds) {
        size_t stride;
        const float *blocks = (const void *)dn_operand_row(source, source_token, &stride);
        dn_integer_input_feed(kernels, matrix, blocks, stride / sizeof(float), grid,
                              &input->operand, token);
        return;
    }

    float *x = scratch;
    gather_floats(source, source_token, x);
    if (matrix->bounds)
        kernels->clamp(x, C, matrix->bounds->least_input, matrix->bounds->most_input);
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
    if (matrix->rotated && !matrix->integer_chunk)
        kernels->rotate(x, C);
    /* Padding must become code 0, since the weights there are not 0. */
    for (size_t k = C; k < padded; k++)
        x[k] = -grid.zero * grid.scale;
    if (matrix->integer_chunk)
        dn_integer_input_feed(kernels, matrix, x, DN_BLOCK, grid, &input->operand, token);
    else
        dn_operand_write(kernels, &input->operand, token, 0, x, C);
}
