/* Products with codes that lie in planes. Each group is summed in integers, and then weighed into
 * the floats by its scale and its lane's. A minimum meets the sum of the group's activations. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_PLANES_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_PLANES_H

#include "executor/cpu/kernels/simd/integers/levels.h"
#include "executor/cpu/kernels/simd/planes.h"

DN_INLINE void sum_group(dn_dots *dots, const integer_walk *walk, plane_kind kind, ivec table,
                         size_t group, size_t lanes)
{
    const dn_group_terms *terms = (const void *)walk->chunk_terms;
    const size_t fours = DN_BLOCK / 4 / groups_in_block(kind);
    /* Without a dot-product instruction, so many fours fit a sum of 16 bits. */
    const size_t run = DOTS_BYTES ? fours : dn_min(fours, 128 >> kind.bits);
    const bool is_centred = kind.has_minimums || (kind.has_levels && BYTE_BIAS);
    DN_UNROLL
    for (size_t i = 0; i < 2 * lanes; i++)
        dots[i] = (dn_dots)ivec_all(is_centred ? 0 : terms[i / 2].groups[group].start);
    DN_UNROLL
    for (size_t first = group * fours; first < (group + 1) * fours; first += run) {
        dn_dots words[2 * LEVEL_LANES] = {{0}};
        DN_UNROLL
        for (size_t four = first; four < first + run; four++)
            accumulate_four(
                DOTS_BYTES ? dots : words, load_plane_values(walk->unit, kind, table, four, 0),
                load_plane_values(walk->unit, kind, table, four, 1), walk->x + 4 * four, lanes);
        if (DOTS_BYTES)
            continue;
        DN_UNROLL
        for (size_t i = 0; i < 2 * lanes; i++)
            dots[i] += (dn_dots)ivec_sum_pairs((ivec)words[i]);
    }
}

/* `factors` are [scales or minimums][half]. */
DN_INLINE void weigh_group(vec *totals, const dn_dots *dots, const integer_walk *walk,
                           const dn_coding *coding, size_t term_bytes, const vec *factors,
                           plane_kind kind, size_t group, size_t lanes)
{
    const dn_group_terms *terms = (const void *)walk->chunk_terms;
    const char *own = walk->header + group * term_bytes;
    DN_UNROLL
    for (size_t half = 0; half < 2; half++) {
        vec scales =
            vec_mul(load_plane_terms(coding->has_spans, coding->scales, own, half), factors[half]);
        DN_UNROLL
        for (size_t i = half; i < 2 * lanes; i += 2)
            totals[i] = vec_accumulate(totals[i], ivec_to_floats((ivec)dots[i]),
                                       vec_mul(scales, vec_all(terms[i / 2].scale)));
        if (!kind.has_minimums)
            continue;
        vec minimums = vec_mul(load_plane_terms(coding->has_spans, coding->scales,
                                                own + groups_in_block(kind) * term_bytes, half),
                               factors[2 + half]);
        DN_UNROLL
        for (size_t i = half; i < 2 * lanes; i += 2)
            totals[i] =
                vec_accumulate(totals[i], minimums, vec_all(terms[i / 2].groups[group].sum));
    }
}

/* Adds each token's second lane to its first. That ends every span, so no bit depends on where a
 * slab ends. */
DN_INLINE void join_lanes(vec *totals, size_t lanes)
{
    DN_UNROLL
    for (size_t i = 0; i < 2 * lanes; i++)
        totals[i] = i / 2 % 2 ? vec_all(0) : vec_add(totals[i], totals[i + 2]);
}

/* The walk starts with a span. */
DN_INLINE void multiply_plane_panel(const dn_integer_tile *tile, const dn_plane_map *map,
                                    integer_walk walk, plane_kind kind, size_t lanes)
{
    const dn_coding coding = *tile->weights.coding;
    const ivec table = without_bias(ivec_load_table(coding.table));
    const size_t groups = groups_in_block(kind), factor_count = kind.has_minimums ? 4 : 2;
    const size_t paired = lanes > 1 && tile->x.recipe.planes > 1;
    vec totals[2 * LEVEL_LANES];
    DN_UNROLL
    for (size_t i = 0; i < 2 * lanes; i++)
        totals[i] =
            i / 2 & paired
                ? vec_all(0)
                : vec_load(walk.sums + (i / 2 >> paired) * tile->sums_stride + i % 2 * LANES);
    while (walk.block < walk.end) {
        vec factors[4];
        DN_UNROLL
        for (size_t i = 0; i < factor_count; i++)
            factors[i] = load_span_factors(&coding, walk.panel, walk.header, i / 2, i % 2);
        /* They are read once a block, and would take registers from the sums. */
        __asm__ volatile("" : : "r"(factors) : "memory");
        walk.header += map->span_bytes;
        walk.unit = walk.header + map->header_bytes;
        size_t end = dn_min(walk.block + DN_SPAN_BLOCKS, walk.end);
        do {
            prefetch_for_block(tile, &walk, DN_LINE_COLUMNS, 1, lanes);
            DN_UNROLL
            for (size_t group = 0; group < groups; group++) {
                dn_dots dots[2 * LEVEL_LANES];
                sum_group(dots, &walk, kind, table, group, lanes);
                weigh_group(totals, dots, &walk, &coding, map->term_bytes, factors, kind, group,
                            lanes);
                /* Where they do not all fit the registers, the totals are the ones to stay out. */
                if (4 * lanes > ACCUMULATORS)
                    __asm__ volatile("" : : "r"(totals) : "memory");
            }
            end_block(tile, &walk, map->block_bytes, DN_LINE_COLUMNS);
            walk.header += map->block_bytes;
            walk.chunk_terms += tile->x.tile_lanes;
        } while (walk.block < end);
        if (paired)
            join_lanes(totals, lanes);
    }
    DN_UNROLL
    for (size_t i = 0; i < 2 * lanes; i++)
        if (!(i / 2 & paired))
            vec_store(walk.sums + (i / 2 >> paired) * tile->sums_stride + i % 2 * LANES, totals[i]);
}

/* An odd lane goes by itself, which spares compiling two more shapes of every kind. */
DN_INLINE void multiply_plane_kind(const dn_integer_tile *tile, plane_kind kind)
{
    const dn_coded_panels *weights = &tile->weights;
    if (kind.has_levels && !DOTS_BYTES)
        return;
    const dn_plane_map map = dn_plane_map_for(weights->coding, PANEL_ROWS);
    const size_t even = tile->lanes - tile->lanes % 2;
    integer_walk walk = begin_walk(tile);
    walk.header = walk.panel + dn_plane_span_offset(&map, PANEL_ROWS, walk.block);
    for (size_t left = weights->count; left > 0; left--, skip_panels(tile, &walk, 1)) {
        if (even == LEVEL_LANES)
            multiply_plane_panel(tile, &map, walk, kind, LEVEL_LANES);
        else if (even == 4)
            multiply_plane_panel(tile, &map, walk, kind, 4);
        else if (even == 2)
            multiply_plane_panel(tile, &map, walk, kind, 2);
        if (even == tile->lanes)
            continue;
        integer_walk last = walk;
        last.x += even * DN_LINE_COLUMNS;
        last.chunk_terms += even;
        last.sums += even * tile->sums_stride;
        multiply_plane_panel(tile, &map, last, kind, 1);
    }
}

static void multiply_planes(const dn_integer_tile *tile)
{
    if (!tile->resume)
        clear_sums(tile);
#define KIND(kind) multiply_plane_kind(tile, kind)
    DN_WITH_CONSTANT_KIND(tile->weights.coding, KIND)
#undef KIND
}

#endif
