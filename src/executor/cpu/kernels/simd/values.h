/* The values of codes, less their zero and without their scale. BF16 holds each exactly. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_VALUES_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_VALUES_H

#include "executor/cpu/kernels/simd/fp8.h"
#include "executor/cpu/kernels/simd/groups.h"

/* A byte set into the mantissa of this is the float 2^23 + byte. */
enum { BYTE_CARRIER = 0x4b000000 };

DN_INLINE vec carried_zeros(const dn_coded_tile *tile, const char *header, size_t half)
{
    return vec_add(load_group_zeros(tile, header, half), vec_all(0x1p23F));
}

/* Column k of a unit, for one half of the rows. FP8 values lack the factor FP8_REST. */
DN_INLINE vec column_values(const char *unit, dn_codes codes, ivec table, vec carried_zero,
                            size_t k, size_t half)
{
    if (codes == DN_CODES_FP8)
        return fp8_boosted(fp8_column(ivec_load(unit + k / 2 * sizeof(ivec)), half, k % 2));
    ivec four = load_four_columns(unit, codes, table, k / 4, half);
    ivec byte = ivec_and(k % 4 ? ivec_shift_right(four, (int)(k % 4 * 8)) : four, ivec_all(0xff));
    return vec_sub(ivec_as_floats(ivec_or(byte, ivec_all(BYTE_CARRIER))), carried_zero);
}

/* Columns k and k + 1 as BF16 pairs. */
DN_INLINE ivec pair_values(const char *unit, dn_codes codes, ivec table, vec carried_zero, size_t k,
                           size_t half)
{
#ifdef DN_FP8_PAIRS
    if (codes == DN_CODES_FP8)
        return DN_FP8_PAIRS(ivec_load(unit + k / 2 * sizeof(ivec)), half);
#endif
    return ivec_or(
        ivec_shift_right((ivec)column_values(unit, codes, table, carried_zero, k, half), 16),
        (ivec)column_values(unit, codes, table, carried_zero, k + 1, half));
}

/* Writes a plain panel. Groups are whole blocks. */
DN_INLINE void unpack_values(char *out, const dn_coded_tile *tile, dn_codes codes,
                             dn_float_type type)
{
    const ivec table = ivec_load_table(tile->coding->table);
    const size_t group = tile->map.group, columns_in_lane = type == DN_BF16 ? 2 : 1;
    const size_t first = tile->first_block * DN_BLOCK, end = first + tile->blocks * DN_BLOCK;
    const size_t step = tile->ahead_step;
    const char *header =
        tile->panel + tile->map.first_group + first / group * tile->map.group_bytes;
    const char *unit = tile->panel + dn_unit_offset(&tile->map, first), *ahead = tile->ahead;
    for (size_t k = first, group_end = first - first % group + group; k < end; group_end += group) {
        const vec zero[2] = {carried_zeros(tile, header, 0), carried_zeros(tile, header, 1)};
        for (; k < dn_min(group_end, end); k += DN_GROUP_UNIT, unit += unit_bytes(codes)) {
            ahead = prefetch_for_unit(ahead, step, codes);
            DN_UNROLL
            for (size_t column = 0; column < DN_GROUP_UNIT; column += columns_in_lane) {
                vec values[2];
                DN_UNROLL
                for (size_t half = 0; half < 2; half++)
                    values[half] =
                        type == DN_BF16
                            ? (vec)pair_values(unit, codes, table, zero[half], column, half)
                            : column_values(unit, codes, table, zero[half], column, half);
                vec_store((void *)out, values[0]);
                vec_store((void *)(out + sizeof(vec)), values[1]);
                out += 2 * sizeof(vec);
            }
        }
        header += tile->map.group_bytes;
        unit += tile->map.codes;
    }
}

#endif
