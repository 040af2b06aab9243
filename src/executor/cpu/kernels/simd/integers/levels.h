/* Products with nibbles, or with their levels as bytes. Each block is summed by itself, and then
 * weighed into its chunk's total: that costs a few tokens less than scaling the weights would.
 * Taller tiles make bytes of them in registers. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_LEVELS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_LEVELS_H

#include "executor/cpu/kernels/simd/integers/bytes.h"

enum { LEVEL_LANES = 6 };

/* What a block's sum is multiplied by. */
typedef enum {
    BY_MULTIPLE,    /* of its row, or 1. The total is a whole number under 2^24, and so exact */
    BY_INPUT_SCALE, /* of its lane */
    BY_BOTH_SCALES  /* its lane's and its row's */
} block_weighing;

DN_INLINE void sum_block(dn_dots *dots, const integer_walk *walk, const char *unit, dn_codes codes,
                         const ivec *constants, size_t lanes)
{
    /* A lone lane's two chains of dot products would wait for each other. */
    const bool splits = DOTS_BYTES && lanes == 1;
    dn_dots odd[2] = {{0}, {0}};
    DN_UNROLL
    for (size_t i = 0; i < 2 * lanes; i++)
        dots[i] = (dn_dots)ivec_all(walk->block_terms[i / 2].start);
    DN_UNROLL
    for (size_t four = 0; four < DN_BLOCK / 4; four++) {
        const char *at = unit + four / 2 * unit_bytes(codes);
        accumulate_four(splits && four % 2 ? odd : dots,
                        load_levels(at, codes, constants, four % 2, 0),
                        load_levels(at, codes, constants, four % 2, 1), walk->x + 4 * four, lanes);
        /* Has the constants read again, where keeping them would spill sums. */
        if (2 * lanes + 2 >= ACCUMULATORS)
            __asm__ volatile("" : : "r"(constants) : "memory");
    }
    dots[0] += odd[0];
    dots[1] += odd[1];
}

/* `header` is the block's own, where it has one. */
DN_INLINE void weigh_block(const dn_integer_tile *tile, const integer_walk *walk, vec *totals,
                           const dn_dots *dots, const char *header, block_weighing weighing,
                           size_t lanes)
{
    const dn_coding *coding = tile->weights.coding;
    DN_UNROLL
    for (size_t half = 0; half < 2; half++) {
        if (weighing == BY_MULTIPLE && !DOTS_BYTES) {
            ivec pairs = coding->has_multiples ? (ivec)load_multiple_pairs(header, half)
                                               : ivec_all(0x00010001);
            DN_UNROLL
            for (size_t i = half; i < 2 * lanes; i += 2)
                totals[i] =
                    (vec)((dn_dots)totals[i] + (dn_dots)ivec_dot_words((ivec)dots[i], pairs));
            continue;
        }
        vec of_rows = weighing == BY_BOTH_SCALES ? load_scales(coding->scales, header, half)
                      : weighing == BY_MULTIPLE && coding->has_multiples
                          ? vec_load_i8(header + half * LANES)
                          : vec_all(1);
        DN_UNROLL
        for (size_t i = half; i < 2 * lanes; i += 2) {
            vec of_lane = vec_all(walk->block_terms[i / 2].scale);
            vec weight = weighing == BY_MULTIPLE      ? of_rows
                         : weighing == BY_INPUT_SCALE ? of_lane
                                                      : vec_mul(of_rows, of_lane);
            ivec dot = DOTS_BYTES ? (ivec)dots[i] : ivec_sum_pairs((ivec)dots[i]);
            totals[i] = vec_fma(ivec_to_floats(dot), weight, totals[i]);
        }
    }
}

DN_INLINE void multiply_level_panels(const dn_integer_tile *tile, integer_walk walk, dn_codes codes,
                                     block_weighing weighing, size_t panels, size_t lanes)
{
    const dn_coded_panels *weights = &tile->weights;
    const ivec constants[] = {ivec_load_table(weights->coding->table), ivec_all(0x0f0f0f0f)};
    const bool spans_groups = weighing == BY_BOTH_SCALES || weights->coding->has_multiples;
    const size_t header_bytes = weights->map.codes;
    const size_t block_bytes = BLOCK_UNITS * unit_bytes(codes) + (spans_groups ? header_bytes : 0);
    while (walk.block < walk.end) {
        vec totals[2 * LEVEL_LANES]; /* [panel][lane][half] */
        DN_UNROLL
        for (size_t i = 0; i < 2 * panels * lanes; i++)
            totals[i] = vec_all(0);
        size_t end = chunk_end(tile, &walk, lanes);
        do {
            prefetch_for_block(tile, &walk, DN_LINE_COLUMNS, panels, lanes);
            DN_UNROLL
            for (size_t p = 0; p < panels; p++) {
                dn_dots dots[2 * LEVEL_LANES];
                const char *unit = opaque(walk.unit + p * weights->panel_bytes);
                sum_block(dots, &walk, unit, codes, constants, lanes);
                weigh_block(tile, &walk, totals + 2 * p * lanes, dots, unit - header_bytes,
                            weighing, lanes);
            }
            /* Where they do not all fit the registers, the totals are the ones to stay out. */
            if (4 * lanes > ACCUMULATORS)
                __asm__ volatile("" : : "r"(totals) : "memory");
            end_block(tile, &walk, block_bytes, DN_LINE_COLUMNS);
        } while (walk.block < end);
        DN_UNROLL
        for (size_t i = 0; i < 2 * panels * lanes; i++)
            if (weighing == BY_MULTIPLE && !DOTS_BYTES)
                totals[i] = ivec_to_floats((ivec)totals[i]);
        DN_UNROLL
        for (size_t p = 0; p < panels; p++)
            scale_into_sums(tile, &walk, p, totals + 2 * p * lanes, weighing != BY_BOTH_SCALES,
                            lanes);
        walk.chunk_terms += tile->x.tile_lanes;
        if (!spans_groups)
            leave_chunk(tile, &walk);
    }
}

DN_INLINE void multiply_level_shape(const dn_integer_tile *tile, dn_codes codes,
                                    block_weighing weighing, size_t lanes)
{
    integer_walk walk = begin_walk(tile);
    size_t left = tile->weights.count;
    const bool pairs = LONE_TOKEN_PANELS > 1 && lanes == 1 && codes == DN_CODES_NIBBLE;
    for (; pairs && left > 1; left -= 2, skip_panels(tile, &walk, 2))
        multiply_level_panels(tile, walk, codes, weighing, 2, 1);
    for (; left > 0; left--, skip_panels(tile, &walk, 1))
        multiply_level_panels(tile, walk, codes, weighing, 1, lanes);
}

DN_INLINE void multiply_level_lanes(const dn_integer_tile *tile, block_weighing weighing,
                                    size_t lanes)
{
    if (lanes > LEVEL_LANES) {
        if (weighing == BY_MULTIPLE && DOTS_BYTES)
            multiply_byte_lanes(tile, DN_CODES_NIBBLE, lanes);
        return;
    }
    if (tile->weights.coding->codes == DN_CODES_NIBBLE)
        multiply_level_shape(tile, DN_CODES_NIBBLE, weighing, lanes);
    else if (!DOTS_BYTES)
        multiply_level_shape(tile, DN_CODES_BYTE, weighing, lanes);
}

static __attribute__((noinline)) void multiply_by_multiples(const dn_integer_tile *tile)
{
#define SHAPE(lanes) multiply_level_lanes(tile, BY_MULTIPLE, lanes)
    DN_WITH_CONSTANT_TOKENS(tile->lanes, SHAPE)
#undef SHAPE
}

static __attribute__((noinline)) void multiply_by_input_scales(const dn_integer_tile *tile)
{
#define SHAPE(lanes) multiply_level_lanes(tile, BY_INPUT_SCALE, lanes)
    DN_WITH_CONSTANT_TOKENS(tile->lanes, SHAPE)
#undef SHAPE
}

static __attribute__((noinline)) void multiply_by_both_scales(const dn_integer_tile *tile)
{
#define SHAPE(lanes) multiply_level_lanes(tile, BY_BOTH_SCALES, lanes)
    DN_WITH_CONSTANT_TOKENS(tile->lanes, SHAPE)
#undef SHAPE
}

static void multiply_levels(const dn_integer_tile *tile)
{
    if (!tile->resume)
        clear_sums(tile);
    if (!tile->x.recipe.scales_blocks)
        multiply_by_multiples(tile);
    else if (dn_chunks_span_groups(tile->weights.coding, tile->x.chunk_blocks * DN_BLOCK))
        multiply_by_both_scales(tile);
    else
        multiply_by_input_scales(tile);
}

#endif
