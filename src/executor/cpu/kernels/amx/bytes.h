/* Integer products on the matrix unit. A chunk's sums are exact, and are then scaled by the code of
 * the vector tiers, so the bits are theirs. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_AMX_BYTES_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_AMX_BYTES_H

#include "executor/cpu/kernels/amx/tiles.h"

#include "executor/cpu/kernels/simd/integers/walk.h"

/* A step is two blocks. Past a matrix's last one, any activations meet zeros. */
static void multiply_last_block(const integer_walk *walk, size_t lanes)
{
    _Alignas(64) char padded[STEP_BYTES] = {0};
    memcpy(padded, walk->unit, STEP_BYTES / 2);
    publish(padded);
    MULTIPLY_STEP(_tile_dpbsud, padded, walk->x, lanes);
    publish(padded);
}

DN_INLINE void multiply_chunk(const dn_integer_tile *tile, integer_walk *walk)
{
    const size_t lanes = tile->lanes, end = chunk_end(tile, walk, lanes);
    clear_tiles(lanes);
    for (; walk->block + 2 <= end; walk->block += 2) {
        walk->ahead = prefetch_span(walk->ahead, 2 * tile->ahead_step);
        MULTIPLY_STEP(_tile_dpbsud, walk->unit, walk->x, lanes);
        walk->unit += STEP_BYTES;
        walk->x += tile->x.tile_lanes * DN_LINE_COLUMNS;
    }
    if (walk->block < end)
        multiply_last_block(walk, lanes);
    walk->block = end;
}

static void multiply_tall_bytes(const dn_integer_tile *tile)
{
    const size_t lanes = tile->lanes;
    if (!tile->resume)
        clear_sums(tile);
    configure_tiles(lanes);
    integer_walk first = begin_walk(tile);
    for (size_t panel = 0; panel < tile->weights.count; panel++, skip_panels(tile, &first, 1))
        for (integer_walk walk = first; walk.block < walk.end; leave_chunk(tile, &walk)) {
            dn_dots dots[2 * AMX_TOKENS];
            vec totals[2 * AMX_TOKENS];
            multiply_chunk(tile, &walk);
            store_tiles(dots, 2 * sizeof(dn_dots), lanes);
            for (size_t i = 0; i < 2 * lanes; i++)
                totals[i] = ivec_to_floats((ivec)(dots[i] + walk.chunk_terms[i / 2].start));
            scale_into_sums(tile, &walk, 0, totals, true, lanes);
            walk.chunk_terms += tile->x.tile_lanes;
        }
}

#endif
