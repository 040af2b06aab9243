/* Walking a quantised panel: its groups' scales and zeros, and its codes as bytes. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_GROUPS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_GROUPS_H

#include "executor/cpu/kernels/simd/shape.h"

/* A tile's vectors are the halves of its panel, and then those of its pair. */
DN_INLINE size_t panel_offset(const dn_coded_tile *tile, size_t vector)
{
    return vector / 2 * tile->pair_offset;
}

DN_INLINE float *coded_sums(const dn_coded_tile *tile, size_t token, size_t vector)
{
    return tile->sums + token * tile->sums_stride + vector * LANES;
}

DN_INLINE vec load_group_scales(const dn_coded_tile *tile, const char *header, size_t vector)
{
    size_t half = vector % 2, row = half * LANES;
    const char *panel = tile->panel + panel_offset(tile, vector);
    vec factors = vec_load((const void *)(panel + half * sizeof(vec))), scales;
    header += panel_offset(tile, vector);
    switch (tile->coding->scales) {
    case DN_SCALES_NONE:
        return factors;
    case DN_SCALES_F32:
        scales = ivec_as_floats(ivec_load(header + 4 * row));
        break;
    case DN_SCALES_BF16:
        scales = ivec_as_floats(ivec_shift_left(ivec_load_u16(header + 2 * row), 16));
        break;
    case DN_SCALES_F16:
        scales = vec_load_f16(header + 2 * row);
        break;
    case DN_SCALES_E4M3:
        scales = vec_mul(vec_load_fp8(header, half), vec_all(DN_FP8_SHRINK));
        break;
    default:
        scales = ivec_as_floats(ivec_shift_left(ivec_load_u8(header + row), 23));
    }
    return vec_mul(scales, factors);
}

DN_INLINE vec load_group_zeros(const dn_coded_tile *tile, const char *header, size_t vector)
{
    header += panel_offset(tile, vector);
    return tile->coding->has_zeros
               ? ivec_to_floats(ivec_load_u8(header + tile->map.zeros + vector % 2 * LANES))
               : vec_all(tile->coding->centre);
}

DN_INLINE size_t unit_bytes(dn_codes codes)
{
    return (size_t)PANEL_ROWS * DN_GROUP_UNIT / (codes == DN_CODES_NIBBLE ? 2 : 1);
}

/* The values of a unit's first or second four columns, for one half of the rows. */
DN_INLINE ivec load_four_columns(const char *unit, dn_codes codes, ivec table, size_t second,
                                 size_t half)
{
    if (codes == DN_CODES_BYTE)
        return ivec_load(unit + (2 * second + half) * sizeof(ivec));
    ivec pairs = ivec_load(unit + half * sizeof(ivec));
    return ivec_look_up(
        table, ivec_and(second ? ivec_shift_right(pairs, 4) : pairs, ivec_all(0x0f0f0f0f)));
}

/* Keeps GCC from holding every offset from this pointer in a register of its own. */
DN_INLINE const char *opaque(const char *pointer)
{
    __asm__("" : "+r"(pointer));
    return pointer;
}

/* Returns where the next unit's prefetching starts. */
DN_INLINE const char *prefetch_for_unit(const char *ahead, size_t step, dn_codes codes,
                                        size_t pair_offset)
{
    const size_t lines = unit_bytes(codes) / 64;
    DN_UNROLL
    for (size_t line = 0; line < lines; line++, ahead = opaque(ahead + step)) {
        __builtin_prefetch(ahead, 0, 2);
        if (pair_offset)
            __builtin_prefetch(ahead + pair_offset, 0, 2);
    }
    return ahead;
}

#endif
