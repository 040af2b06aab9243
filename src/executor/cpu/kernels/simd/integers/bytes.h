/* Products with bytes: as they were packed or unpacked, or made of nibbles on the way. A whole
 * chunk is summed in registers. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_BYTES_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_BYTES_H

#include "executor/cpu/kernels/simd/integers/nibbles.h"
#include "executor/cpu/kernels/simd/integers/walk.h"

enum { BYTE_LINE = DOTS_BYTES ? DN_LINE_COLUMNS : 2 * DN_LINE_COLUMNS };

DN_INLINE ivec without_bias(ivec bytes)
{
    return BYTE_BIAS ? (ivec)((dn_dots)bytes ^ -0x7f7f7f80) : bytes;
}

/* A sum of two products of whole bytes would overflow 16 bits, so both sides are widened. */
DN_INLINE void accumulate_widened(dn_dots *dots, const char *four, const char *x, size_t lanes)
{
    DN_UNROLL
    for (size_t odd = 0; odd < 2; odd++) {
        ivec low = ivec_load_words(four, odd), high = ivec_load_words(four + sizeof(ivec), odd);
        DN_UNROLL
        for (size_t lane = 0; lane < lanes; lane++) {
            ivec values = broadcast_four(x + lane * BYTE_LINE + odd * DN_BLOCK);
            dots[2 * lane] = add_dots(dots[2 * lane], ivec_dot_words(low, values));
            dots[2 * lane + 1] = add_dots(dots[2 * lane + 1], ivec_dot_words(high, values));
        }
        /* Reading the weights again is cheaper than the sums that keeping them would spill. */
        __asm__ volatile("" ::: "memory");
    }
}

DN_INLINE void accumulate_bytes(dn_dots *dots, const char *unit, const char *x, size_t lanes)
{
    DN_UNROLL
    for (size_t k = 0; k < DN_BLOCK; k += 4, unit += 2 * sizeof(ivec))
        if (DOTS_BYTES)
            accumulate_four(dots, without_bias(ivec_load(unit)),
                            without_bias(ivec_load(unit + sizeof(ivec))), x + k, lanes);
        else
            accumulate_widened(dots, unit, x + k, lanes);
}

DN_INLINE void accumulate_nibbles(dn_dots *dots, const dn_coded_panels *weights,
                                  const ivec *constants, const integer_walk *walk, size_t lanes)
{
    const dn_coding *coding = weights->coding;
    level_stretch stretch[2];
    DN_UNROLL
    for (size_t half = 0; half < 2; half++)
        stretch[half] = coding->has_multiples
                            ? load_stretch(walk->unit - PANEL_ROWS, coding->centre, half)
                            : (level_stretch){(dn_words)ivec_all(0x00010001)};
    DN_UNROLL
    for (size_t four = 0; four < DN_BLOCK / 4; four++) {
        accumulate_four(dots, without_bias(load_as_bytes(walk->unit, constants, stretch, four, 0)),
                        without_bias(load_as_bytes(walk->unit, constants, stretch, four, 1)),
                        walk->x + 4 * four, lanes);
        /* Has the constants read again, where keeping them would spill sums. */
        if (2 * lanes + 2 >= ACCUMULATORS)
            __asm__ volatile("" : : "r"(constants) : "memory");
    }
}

DN_INLINE void multiply_byte_panels(const dn_integer_tile *tile, integer_walk walk, dn_codes codes,
                                    size_t panels, size_t lanes)
{
    const dn_coded_panels *weights = &tile->weights;
    const ivec constants[] = {ivec_load_table(weights->coding->table), ivec_all(0x0f0f0f0f)};
    const bool spans_groups = codes == DN_CODES_NIBBLE && weights->coding->has_multiples;
    const size_t block_bytes = BLOCK_UNITS * unit_bytes(codes) + (spans_groups ? PANEL_ROWS : 0);
    while (walk.block < walk.end) {
        dn_dots dots[ACCUMULATORS]; /* [panel][lane][half] */
        DN_UNROLL
        for (size_t i = 0; i < 2 * panels * lanes; i++)
            dots[i] = (dn_dots)ivec_all(walk.chunk_terms[i / 2 % lanes].start);
        size_t end = chunk_end(tile, &walk, lanes);
        do {
            prefetch_for_block(tile, &walk, BYTE_LINE, panels, lanes);
            DN_UNROLL
            for (size_t p = 0; p < panels; p++)
                if (codes == DN_CODES_BYTE)
                    accumulate_bytes(dots + 2 * p * lanes, walk.unit + p * weights->panel_bytes,
                                     walk.x, lanes);
                else
                    accumulate_nibbles(dots, weights, constants, &walk, lanes);
            end_block(tile, &walk, block_bytes, BYTE_LINE);
        } while (walk.block < end);
        vec totals[ACCUMULATORS];
        DN_UNROLL
        for (size_t i = 0; i < 2 * panels * lanes; i++)
            totals[i] = ivec_to_floats((ivec)dots[i]);
        DN_UNROLL
        for (size_t p = 0; p < panels; p++)
            scale_into_sums(tile, &walk, p, totals + 2 * p * lanes, true, lanes);
        walk.chunk_terms += tile->x.tile_lanes;
        if (!spans_groups)
            leave_chunk(tile, &walk);
    }
}

DN_INLINE void multiply_byte_lanes(const dn_integer_tile *tile, dn_codes codes, size_t lanes)
{
    if (lanes > TILE_TOKENS)
        return;
    integer_walk walk = begin_walk(tile);
    size_t left = tile->weights.count;
    for (; LONE_TOKEN_PANELS > 1 && lanes == 1 && left > 1; left -= 2, skip_panels(tile, &walk, 2))
        multiply_byte_panels(tile, walk, codes, 2, 1);
    for (; left > 0; left--, skip_panels(tile, &walk, 1))
        multiply_byte_panels(tile, walk, codes, 1, lanes);
}

static void multiply_bytes(const dn_integer_tile *tile)
{
    if (!tile->resume)
        clear_sums(tile);
#define SHAPE(lanes) multiply_byte_lanes(tile, DN_CODES_BYTE, lanes)
    DN_WITH_CONSTANT_TOKENS(tile->lanes, SHAPE)
#undef SHAPE
}

#endif
