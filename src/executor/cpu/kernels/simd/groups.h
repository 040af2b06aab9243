/* Walking a quantised panel: its groups' scales and zeros, and its codes as bytes. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_GROUPS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_GROUPS_H

#include "executor/cpu/kernels/simd/shape.h"

DN_INLINE vec load_factors(const char *panel, size_t half)
{
    return vec_load((const void *)(panel + half * sizeof(vec)));
}

DN_INLINE vec load_scales(dn_scales type, const char *header, size_t half)
{
    size_t row = half * LANES;
    switch (type) {
    case DN_SCALES_NONE:
        return vec_all(1);
    case DN_SCALES_F32:
        return ivec_as_floats(ivec_load(header + 4 * row));
    case DN_SCALES_BF16:
        return ivec_as_floats(ivec_shift_left(ivec_load_u16(header + 2 * row), 16));
    case DN_SCALES_F16:
        return vec_load_f16(header + 2 * row);
    case DN_SCALES_E4M3:
        return vec_mul(vec_load_fp8(header, half), vec_all(DN_FP8_SHRINK));
    default:
        return ivec_as_floats(ivec_shift_left(ivec_load_u8(header + row), 23));
    }
}

DN_INLINE vec load_group_scales(const dn_coded_tile *tile, const char *header, size_t half)
{
    vec factors = load_factors(tile->panel, half);
    if (!tile->coding->has_multiples)
        return vec_mul(load_scales(tile->coding->scales, header, half), factors);
    size_t group = ((size_t)(header - tile->panel) - tile->map.first_group) / tile->map.group_bytes;
    const char *span = tile->panel + dn_span_offset(PANEL_ROWS, group * tile->map.group);
    vec multiples = vec_load_i8(header + half * LANES);
    return vec_mul(vec_mul(load_scales(DN_SCALES_BF16, span, half), multiples), factors);
}

DN_INLINE vec load_group_zeros(const dn_coded_tile *tile, const char *header, size_t half)
{
    return tile->coding->has_zeros
               ? ivec_to_floats(ivec_load_u8(header + tile->map.zeros + half * LANES))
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
DN_INLINE const char *prefetch_for_unit(const char *ahead, size_t step, dn_codes codes)
{
    const size_t lines = unit_bytes(codes) / 64;
    DN_UNROLL
    for (size_t line = 0; line < lines; line++, ahead = opaque(ahead + step))
        __builtin_prefetch(ahead, 0, 2);
    return ahead;
}

#endif
