/* A tier's integer kernels. integers/dots.h says what it may define first. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_H

#include "executor/cpu/kernels/simd/integers/bytes.h"
#include "executor/cpu/kernels/simd/integers/feed.h"
#include "executor/cpu/kernels/simd/integers/planes.h"
#include "executor/cpu/kernels/simd/probe.h"

DN_INLINE vec dot_bytes_once(vec a, vec b, vec sum)
{
    (void)b;
    return (vec)(DOTS_BYTES ? DN_DOT_BYTES((dn_dots)sum, (ivec)a, (ivec)a)
                            : add_dots((dn_dots)sum, ivec_dot_words((ivec)a, (ivec)sum)));
}

DN_INLINE vec dot_levels_once(vec a, vec b, vec sum)
{
    (void)b;
    return (vec)add_words((dn_dots)sum, ivec_dot_pairs((ivec)a, (ivec)sum));
}

static double probe_integers(size_t rounds, dn_codes codes)
{
    if (codes == DN_CODES_NIBBLE && !DOTS_BYTES)
        return 8 * repeat_in_registers(rounds, dot_levels_once);
    return (DOTS_BYTES ? 8 : 4) * repeat_in_registers(rounds, dot_bytes_once);
}

static void add_integers(dn_kernels *kernels)
{
    kernels->probe_integers = probe_integers;
    kernels->integers = (dn_integer_kernels){.dots_bytes = DOTS_BYTES,
                                             .byte_lanes = TILE_TOKENS,
                                             .split_byte_lanes = TILE_TOKENS,
                                             .level_lanes = DOTS_BYTES ? TILE_TOKENS : LEVEL_LANES,
                                             .scaled_block_lanes = LEVEL_LANES,
                                             .many_lanes = DOTS_BYTES ? 17 : 48,
                                             .pairs_panels = LONE_TOKEN_PANELS > 1,
                                             .feed = feed_integers,
                                             .multiply_bytes = multiply_bytes,
                                             .multiply_levels = multiply_levels,
                                             .multiply_planes = multiply_planes,
                                             .unpack = unpack_levels};
}

#endif
