#include "executor/cpu/products/integer_input.h"

/* Two planes take as many bytes as one that is widened, and none is both. */
size_t dn_integer_row_bytes(size_t columns)
{
    size_t terms =
        dn_divide_up(columns, DN_BLOCK) * (sizeof(dn_block_terms) + sizeof(dn_chunk_terms));
    return 2 * (dn_round_up(columns, DN_LINE_COLUMNS) + terms) + sizeof(float);
}

/* Of a lane. A chunk's blocks are a power of two. */
static size_t chunks_before(const dn_matrix *matrix, size_t block)
{
    size_t chunk_blocks = matrix->integer_chunk / DN_BLOCK;
    return (block + chunk_blocks - 1) >> __builtin_ctzll(chunk_blocks);
}

/* The first of each array. */
static dn_lanes all_lanes(const dn_matrix *matrix, const dn_operand *operand)
{
    size_t lanes = operand->tokens * matrix->integers.planes, lines = (operand->blocks + 1) / 2;
    dn_lanes all = {matrix->integers, matrix->integer_chunk / DN_BLOCK, lanes, operand->data};
    all.blocks = (void *)(all.codes + lanes * lines * dn_line_bytes(all.recipe));
    all.chunks = (void *)(all.blocks + lanes * operand->blocks);
    return all;
}

dn_lanes dn_integer_lanes(const dn_matrix *matrix, const dn_operand *operand, size_t token,
                          size_t block)
{
    dn_lanes x = all_lanes(matrix, operand);
    size_t first = token - token % operand->tile_tokens, planes = x.recipe.planes;
    size_t before = first * planes, lane = (token - first) * planes, blocks = operand->blocks;
    x.tile_lanes = dn_operand_tile_tokens(operand, first) * planes;
    x.codes += before * ((blocks + 1) / 2) * dn_line_bytes(x.recipe);
    x.codes = dn_lane_block(&x, lane, block);
    x.blocks += before * blocks + block * x.tile_lanes + lane;
    x.chunks +=
        before * chunks_before(matrix, blocks) + chunks_before(matrix, block) * x.tile_lanes + lane;
    return x;
}

float *dn_integer_shifts(const dn_matrix *matrix, const dn_operand *operand)
{
    dn_lanes all = all_lanes(matrix, operand);
    return (void *)(all.chunks + all.tile_lanes * chunks_before(matrix, operand->blocks));
}

static int32_t sum_sixteen(const char *codes)
{
    const uint64_t signs = 0x8080808080808080, even = 0x00ff00ff00ff00ff;
    uint64_t both[2], pairs = 0;
    memcpy(both, codes, sizeof both);
    for (size_t i = 0; i < 2; i++)
        pairs += ((both[i] ^ signs) & even) + ((both[i] ^ signs) >> 8 & even);
    return (int32_t)(pairs * 0x0001000100010001 >> 48) - 16 * 128;
}

static void write_group_terms(const dn_lanes *x, size_t lane, size_t blocks)
{
    _Static_assert(sizeof(dn_group_terms) == sizeof(dn_chunk_terms), "one takes the other's place");
    for (size_t block = 0; block < blocks; block++) {
        const char *codes = dn_lane_block(x, lane, block);
        int32_t sums[2] = {sum_sixteen(codes), sum_sixteen(codes + DN_BLOCK / 2)};
        sums[0] += x->recipe.plane_group == DN_BLOCK ? sums[1] : 0;
        dn_group_terms terms = {x->blocks[block * x->tile_lanes + lane].scale};
        for (size_t i = 0; i < 2; i++)
            if (x->recipe.has_minimums)
                terms.groups[i].sum = (float)sums[i] * terms.scale;
            else
                terms.groups[i].start = -sums[i] * x->recipe.level_centre;
        memcpy(&x->chunks[block * x->tile_lanes + lane], &terms, sizeof terms);
    }
}

void dn_integer_input_feed(const dn_kernels *kernels, const dn_matrix *matrix, const float *x,
                           size_t x_stride, dn_int8_grid grid, const dn_operand *to, size_t token)
{
    size_t rotated = matrix->rotated ? matrix->columns - matrix->columns % DN_ROTATED_VALUES : 0;
    dn_lanes lanes = dn_integer_lanes(matrix, to, token, 0);
    kernels->integers.feed(&lanes,
                           &(dn_float_row){x, x_stride, to->blocks, rotated / DN_BLOCK, grid});
    for (size_t lane = 0; lanes.recipe.plane_group && lane < lanes.recipe.planes; lane++)
        write_group_terms(&lanes, lane, to->blocks);
    dn_integer_shifts(matrix, to)[token] = -grid.zero * grid.scale;
}

void dn_integer_input_copy(const dn_matrix *matrix, const dn_operand *to, size_t to_token,
                           const dn_operand *from, size_t from_token)
{
    dn_lanes a = dn_integer_lanes(matrix, to, to_token, 0);
    dn_lanes b = dn_integer_lanes(matrix, from, from_token, 0);
    size_t planes = a.recipe.planes, bytes = planes * dn_line_bytes(a.recipe);
    for (size_t block = 0; block < from->blocks; block += 2)
        for (size_t at = 0; at < bytes; at += DN_LINE_COLUMNS)
            memcpy(dn_lane_block(&a, 0, block) + at, dn_lane_block(&b, 0, block) + at,
                   DN_LINE_COLUMNS);
    for (size_t lane = 0; lane < planes; lane++) {
        for (size_t block = 0; block < from->blocks; block++)
            a.blocks[block * a.tile_lanes + lane] = b.blocks[block * b.tile_lanes + lane];
        for (size_t chunk = 0; chunk < chunks_before(matrix, from->blocks); chunk++)
            a.chunks[chunk * a.tile_lanes + lane] = b.chunks[chunk * b.tile_lanes + lane];
    }
    dn_integer_shifts(matrix, to)[to_token] = dn_integer_shifts(matrix, from)[from_token];
}
