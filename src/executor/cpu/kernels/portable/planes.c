/* Panels whose codes lie in planes, in plain C. */
#include "executor/cpu/kernels/kernels.h"
#include "executor/cpu/kernels/plane_panel.h"

enum { PANEL_ROWS = DN_PORTABLE_PANEL_ROWS };

static void decode_planes(float *out, const dn_coded_tile *tile)
{
    for (size_t block = 0; block < tile->blocks; block++)
        for (size_t row = 0; row < PANEL_ROWS; row++) {
            dn_plane_row weights = dn_plane_row_at(tile->coding, tile->panel, PANEL_ROWS, row,
                                                   tile->first_block + block);
            for (size_t k = 0; k < DN_BLOCK; k++)
                out[(block * DN_BLOCK + k) * PANEL_ROWS + row] =
                    dn_plane_weight(tile->coding, &weights, k);
        }
}

static float add_block(float sum, const dn_plane_row *weights, size_t group, const int8_t *codes,
                       float scale)
{
    for (size_t first = 0; first < DN_BLOCK; first += group) {
        int32_t dot = 0, total = 0;
        for (size_t k = first; k < first + group; k++) {
            dot += weights->values[k] * codes[k];
            total += codes[k];
        }
        sum += scale * ((float)dot * weights->scales[first > 0] +
                        (float)total * weights->minimums[first > 0]);
    }
    return sum;
}

static void multiply_planes(const dn_integer_tile *tile)
{
    const dn_coded_panels *from = &tile->weights;
    const dn_lanes *x = &tile->x;
    for (size_t row = 0; row < from->count * PANEL_ROWS; row++)
        for (size_t block = 0; block < from->blocks; block++) {
            dn_plane_row weights =
                dn_plane_row_at(from->coding, from->first + row / PANEL_ROWS * from->panel_bytes,
                                PANEL_ROWS, row % PANEL_ROWS, from->first_block + block);
            for (size_t lane = 0; lane < tile->lanes; lane++) {
                float *sum = tile->sums + lane / x->recipe.planes * tile->sums_stride + row;
                bool has_begun = block || tile->resume || lane % x->recipe.planes;
                *sum = add_block(has_begun ? *sum : 0, &weights, from->coding->group,
                                 (const int8_t *)dn_lane_block(x, lane, block),
                                 x->blocks[block * x->tile_lanes + lane].scale);
            }
        }
}

void dn_kernels_add_portable_planes(dn_kernels *kernels)
{
    kernels->decode_planes = decode_planes;
    kernels->integers.multiply_planes = multiply_planes;
}
