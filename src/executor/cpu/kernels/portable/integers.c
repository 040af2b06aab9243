/* The integer kernels in plain C, which scale each block by itself and need no starts. */
#include "executor/cpu/kernels/kernels.h"

#include <float.h>
#include <math.h>

enum { PANEL_ROWS = DN_PORTABLE_PANEL_ROWS };

/* One row's weights in a block, with the zero taken off. Returns their scale. */
static float unpack_block(const dn_coded_panels *from, const char *panel, size_t block, size_t row,
                          int16_t *weights)
{
    const dn_coding *coding = from->coding;
    dn_coded_terms terms =
        dn_coded_terms_at(coding, &from->map, panel, PANEL_ROWS, row, block * DN_BLOCK);
    const char *unit = panel + dn_unit_offset(&from->map, block * DN_BLOCK);
    for (size_t k = 0; k < DN_BLOCK; k++)
        weights[k] = (int16_t)(dn_code_at(coding, unit + k / DN_GROUP_UNIT * from->map.unit_bytes,
                                          PANEL_ROWS, row, k % DN_GROUP_UNIT) -
                               (int)terms.zero);
    return terms.scale;
}

static void multiply_row(const dn_integer_tile *tile, size_t row)
{
    const dn_coded_panels *from = &tile->weights;
    const dn_lanes *x = &tile->x;
    const char *panel = from->first + row / PANEL_ROWS * from->panel_bytes;
    for (size_t block = 0; block < from->blocks; block++) {
        int16_t weights[DN_BLOCK];
        float scale =
            unpack_block(from, panel, from->first_block + block, row % PANEL_ROWS, weights);
        for (size_t lane = 0; lane < tile->lanes; lane++) {
            const int8_t *codes = (const int8_t *)dn_lane_block(x, lane, block);
            int32_t dot = 0;
            for (size_t k = 0; k < DN_BLOCK; k++)
                dot += weights[k] * codes[k];
            tile->sums[lane / x->recipe.planes * tile->sums_stride + row] +=
                (float)dot * (scale * x->blocks[block * x->tile_lanes + lane].scale);
        }
    }
}

static void multiply(const dn_integer_tile *tile)
{
    size_t rows = tile->weights.count * PANEL_ROWS;
    for (size_t token = 0; !tile->resume && token < tile->lanes / tile->x.recipe.planes; token++)
        memset(tile->sums + token * tile->sums_stride, 0, rows * sizeof(float));
    for (size_t row = 0; row < rows; row++)
        multiply_row(tile, row);
}

/* Leaves in `x` what the codes miss. */
static void round_blocks(const dn_lanes *to, size_t lane, dn_range blocks, float *x,
                         dn_int8_grid grid)
{
    float peak = 0, poison = 0;
    for (size_t i = 0; i < blocks.count * DN_BLOCK; i++) {
        peak = fmaxf(peak, fabsf(x[i]));
        poison += x[i] * 0;
    }
    float scale = fmaxf(grid.scale != 0 ? grid.scale : peak / 127, FLT_MIN) + poison;
    for (size_t block = blocks.first; block < blocks.first + blocks.count; block++) {
        int8_t *codes = (int8_t *)dn_lane_block(to, lane, block);
        for (size_t k = 0; k < DN_BLOCK; k++, x++) {
            float code = rintf(fminf(fmaxf(*x / scale + grid.zero, -128), 127));
            codes[k] = (int8_t)code;
            *x -= code * scale;
        }
        to->blocks[block * to->tile_lanes + lane] = (dn_block_terms){scale};
    }
}

static void feed(const dn_lanes *to, const dn_float_row *from)
{
    size_t together = to->recipe.scales_blocks ? 1 : to->chunk_blocks;
    for (size_t first = 0; first < from->blocks; first += DN_SPAN / DN_BLOCK) {
        float x[DN_SPAN];
        size_t blocks = dn_min(DN_SPAN / DN_BLOCK, from->blocks - first);
        for (size_t i = 0; i < blocks; i++)
            memcpy(x + i * DN_BLOCK, from->values + (first + i) * from->stride,
                   DN_BLOCK * sizeof *x);
        if (first < from->rotated_blocks)
            dn_rotate(x, dn_min(blocks, from->rotated_blocks - first) * DN_BLOCK);
        for (size_t lane = 0; lane < to->recipe.planes; lane++)
            for (size_t i = 0; i < blocks; i += together)
                round_blocks(to, lane, (dn_range){first + i, dn_min(together, blocks - i)},
                             x + i * DN_BLOCK, from->grid);
    }
}

void dn_kernels_add_portable_integers(dn_kernels *kernels)
{
    kernels->integers = (dn_integer_kernels){.dots_bytes = true,
                                             .byte_lanes = DN_MAX_TILE_TOKENS,
                                             .split_byte_lanes = DN_MAX_TILE_TOKENS,
                                             .level_lanes = DN_MAX_TILE_TOKENS,
                                             .scaled_block_lanes = DN_MAX_TILE_TOKENS,
                                             .many_lanes = SIZE_MAX,
                                             .feed = feed,
                                             .multiply_bytes = multiply,
                                             .multiply_levels = multiply};
}
