/* A tile's way through its panels and activations, a chunk at a time, and the scaling that ends
 * each chunk. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_WALK_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_WALK_H

#include "executor/cpu/kernels/simd/integers/dots.h"

/* Zen 3 reads memory faster in two streams than in one. Zen 5 does not. */
#ifdef DN_PAIRS_PANELS
enum { LONE_TOKEN_PANELS = 2 };
#else
enum { LONE_TOKEN_PANELS = 1 };
#endif

typedef struct {
    const char *panel, *header, *unit, *ahead, *x;
    const dn_block_terms *block_terms;
    const dn_chunk_terms *chunk_terms;
    float *sums;
    size_t block, end; /* of the panel */
    size_t group_left; /* in blocks */
} integer_walk;

/* At the first panel. */
DN_INLINE integer_walk begin_walk(const dn_integer_tile *tile)
{
    const dn_coded_panels *weights = &tile->weights;
    const dn_panel_map *map = &weights->map;
    size_t group_blocks = map->group / DN_BLOCK, first = weights->first_block;
    size_t group = first ? first / group_blocks : 0, inside = first - group * group_blocks;
    const char *header = weights->first + map->first_group + group * map->group_bytes;
    return (integer_walk){.panel = weights->first,
                          .header = header,
                          .unit = header + map->codes + inside * BLOCK_UNITS * map->unit_bytes,
                          .ahead = tile->ahead,
                          .x = tile->x.codes,
                          .block_terms = tile->x.blocks,
                          .chunk_terms = tile->x.chunks,
                          .sums = tile->sums,
                          .block = first,
                          .end = first + weights->blocks,
                          .group_left = group_blocks - inside};
}

DN_INLINE void skip_panels(const dn_integer_tile *tile, integer_walk *walk, size_t panels)
{
    size_t bytes = panels * tile->weights.panel_bytes;
    walk->panel += bytes;
    walk->header += bytes;
    walk->unit += bytes;
    walk->ahead += panels * tile->ahead_apart;
    walk->sums += panels * PANEL_ROWS;
}

DN_INLINE void prefetch_bytes(const char *first, size_t bytes)
{
    DN_UNROLL
    for (size_t at = 0; at < bytes; at += 64)
        __builtin_prefetch(first + at, 0, 3);
}

/* Of the chunk that begins. */
DN_INLINE size_t chunk_end(const dn_integer_tile *tile, const integer_walk *walk, size_t lanes)
{
    const char *next = (const char *)(walk->chunk_terms + tile->x.tile_lanes);
    prefetch_bytes(next, lanes > 2 ? lanes * sizeof(dn_chunk_terms) : 0);
    return dn_min(walk->block + tile->x.chunk_blocks, walk->end);
}

DN_INLINE void prefetch_weights(const dn_integer_tile *tile, const char *ahead, size_t panels,
                                bool near)
{
    /* A line that was left out would cost its whole latency. */
    for (size_t at = 0; at < tile->ahead_step; at += 64) {
        DN_UNROLL
        for (size_t p = 0; p < panels; p++)
            if (near)
                __builtin_prefetch(ahead + at + p * tile->ahead_apart, 0, 3);
            else
                __builtin_prefetch(ahead + at + p * tile->ahead_apart, 0, 2);
    }
}

/* Of the weights to come, and of the activations two lines on, which a line's lanes would
 * otherwise all miss at once. */
DN_INLINE void prefetch_for_block(const dn_integer_tile *tile, integer_walk *walk,
                                  size_t line_bytes, size_t panels, size_t lanes)
{
    if (tile->prefetches_near)
        prefetch_weights(tile, walk->ahead, panels, true);
    else
        prefetch_weights(tile, walk->ahead, panels, false);
    walk->ahead += tile->ahead_step;
    if (lanes >= DN_ERRAND_TOKENS)
        dn_run_errands(tile->errands, panels);
    const char *x =
        walk->x + 2 * tile->x.tile_lanes * line_bytes + walk->block % 2 * (lanes / 2 * line_bytes);
    prefetch_bytes(x, lanes > 2 ? (lanes + 1) / 2 * line_bytes : 0);
}

DN_INLINE void end_block(const dn_integer_tile *tile, integer_walk *walk, size_t block_bytes,
                         size_t line_bytes)
{
    walk->unit += block_bytes;
    walk->x += walk->block % 2 ? tile->x.tile_lanes * line_bytes - line_bytes / 2 : line_bytes / 2;
    walk->block_terms += tile->x.tile_lanes;
    walk->block++;
}

/* For chunks that lie within a group. */
DN_INLINE void leave_chunk(const dn_integer_tile *tile, integer_walk *walk)
{
    walk->group_left -= tile->x.chunk_blocks;
    if (walk->group_left > 0)
        return;
    walk->group_left = tile->weights.map.group / DN_BLOCK;
    walk->header = walk->unit;
    walk->unit += tile->weights.map.codes;
}

DN_INLINE void scale_lanes(const dn_integer_tile *tile, const integer_walk *walk, size_t panel,
                           const vec *totals, const vec *scales, const vec *shifts, size_t lanes)
{
    /* A token's second lane goes into the same sums. */
    const size_t stride = tile->sums_stride, first_stride = tile->x.recipe.planes > 1 ? 0 : stride;
    float *out = walk->sums + panel * PANEL_ROWS;
    DN_UNROLL
    for (size_t lane = 0; lane < lanes; out += lane++ % 2 ? stride : first_stride) {
        const dn_chunk_terms *terms = &walk->chunk_terms[lane];
        vec x_scale = vec_all(terms->scale);
        DN_UNROLL
        for (size_t half = 0; half < 2; half++) {
            vec total = totals[2 * lane + half];
            if (shifts)
                total = vec_fma(shifts[half], vec_all(terms->sum), total);
            vec_store(out + half * LANES,
                      vec_fma(total, vec_mul(scales[half], x_scale), vec_load(out + half * LANES)));
        }
    }
}

/* Adds a chunk's totals[lane][half], for which every zero was the centre, to a panel's sums. */
DN_INLINE void scale_into_sums(const dn_integer_tile *tile, const integer_walk *walk, size_t panel,
                               const vec *totals, bool has_scales, size_t lanes)
{
    const dn_coding *coding = tile->weights.coding;
    size_t offset = panel * tile->weights.panel_bytes;
    const char *start = walk->panel + offset, *header = walk->header + offset;
    const char *stored = coding->has_multiples
                             ? start + dn_span_offset(PANEL_ROWS, (walk->block - 1) * DN_BLOCK)
                             : header;
    vec scales[2], shifts[2];
    DN_UNROLL
    for (size_t half = 0; half < 2; half++)
        scales[half] =
            vec_mul(load_scales(has_scales ? coding->scales : DN_SCALES_NONE, stored, half),
                    load_factors(start, half));
    if (!coding->has_zeros) {
        scale_lanes(tile, walk, panel, totals, scales, NULL, lanes);
        return;
    }
    DN_UNROLL
    for (size_t half = 0; half < 2; half++)
        shifts[half] =
            vec_sub(vec_all(coding->centre),
                    ivec_to_floats(ivec_load_u8(header + tile->weights.map.zeros + half * LANES)));
    scale_lanes(tile, walk, panel, totals, scales, shifts, lanes);
}

static __attribute__((noinline)) void clear_sums(const dn_integer_tile *tile)
{
    for (size_t token = 0; token < tile->lanes >> (tile->x.recipe.planes - 1); token++)
        for (size_t row = 0; row < tile->weights.count * PANEL_ROWS; row += LANES)
            vec_store(tile->sums + token * tile->sums_stride + row, vec_all(0));
}

#endif
