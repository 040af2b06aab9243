/* Products with BF16 on both sides, for a tier that has defined dot_pairs. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_PAIRS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_PAIRS_H

#include "executor/cpu/kernels/simd/probe.h"
#include "executor/cpu/kernels/simd/tile.h"

/* One half of a panel's rows at a pair of k. */
DN_INLINE vec load_pairs(const char *pair, tile_form form, const uint8_t *table, size_t half)
{
#ifdef DN_FP8_PAIRS
    if (form.type == DN_FP8)
        return ivec_as_floats(DN_FP8_PAIRS(load_once(pair), half));
#endif
    return ivec_as_floats(form.compact ? load_compact(pair, table, half)
                                       : ivec_load(pair + half * sizeof(vec)));
}

DN_INLINE void accumulate_pair(vec *sums, const char *const *panel, size_t offset, const char *x,
                               tile_form form, const uint8_t *table, size_t panels, size_t tokens)
{
    DN_UNROLL
    for (size_t p = 0; p < panels; p++) {
        vec low = load_pairs(panel[p] + offset, form, table, 0);
        vec high = load_pairs(panel[p] + offset, form, table, 1);
        DN_UNROLL
        for (size_t t = 0; t < tokens; t++) {
            int32_t bits;
            memcpy(&bits, x + t * DN_BLOCK * sizeof(uint16_t), sizeof bits);
            vec values = ivec_as_floats(ivec_all(bits));
            vec *pair = &sums[2 * (t * panels + p)];
            pair[0] = dot_pairs(low, values, pair[0]);
            pair[1] = dot_pairs(high, values, pair[1]);
        }
    }
}

static void multiply_bf16(const dn_tile *tile)
{
    multiply_tile(tile, (tile_form){DN_BF16, false, sizeof(uint16_t)});
}

static double probe_arithmetic(size_t rounds, dn_feed feed)
{
    return feed == DN_FEED_BF16 ? 4 * repeat_in_registers(rounds, dot_pairs)
                                : probe_multiply_add(rounds, feed);
}

static void add_pairs(dn_kernels *kernels)
{
    kernels->multiply_bf16 = multiply_bf16;
    kernels->bf16_tile_tokens = TILE_TOKENS;
    kernels->probe_arithmetic = probe_arithmetic;
}

#endif
