/* Quantised weights as exact floats: stored as an F32 panel, or multiplied by a few tokens as they
 * are made. Both come from one loop, so they have the same bits. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_DECODE_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_DECODE_H

#include "executor/cpu/kernels/simd/groups.h"

/* A byte set into the mantissa of this is the float 2^23 + byte. */
enum { BYTE_CARRIER = 0x4b000000 };

DN_INLINE vec decode_column(const char *unit, dn_codes codes, ivec table, vec zero, vec scale,
                            size_t k, size_t half)
{
    if (codes == DN_CODES_FP8)
        return vec_mul(vec_load_fp8(unit + k * PANEL_ROWS, half), scale);
    ivec four = load_four_columns(unit, codes, table, k / 4, half);
    ivec byte = ivec_and(k % 4 ? ivec_shift_right(four, (int)(k % 4 * 8)) : four, ivec_all(0xff));
    return vec_mul(vec_sub(ivec_as_floats(ivec_or(byte, ivec_all(BYTE_CARRIER))), zero), scale);
}

/* Without tokens, it stores the weights in `out`. */
DN_INLINE void decode_shape(const dn_coded_tile *tile, dn_codes codes, size_t tokens, float *out)
{
    const ivec table = ivec_load_table(tile->coding->table);
    const size_t group = tile->map.group, step = tile->ahead_step;
    const size_t first = tile->first_block * DN_BLOCK, end = first + tile->blocks * DN_BLOCK;
    const char *header =
        tile->panel + tile->map.first_group + first / group * tile->map.group_bytes;
    const char *unit = tile->panel + dn_unit_offset(&tile->map, first), *ahead = tile->ahead;
    vec sums[2 * DN_FUSED_TOKENS];
    DN_UNROLL
    for (size_t i = 0; i < 2 * tokens; i++)
        sums[i] = tile->resume ? vec_load(tile->sums + i / 2 * tile->sums_stride + i % 2 * LANES)
                               : vec_all(0);

    for (size_t k = first, group_end = first - first % group + group; k < end; group_end += group) {
        vec scale[2], zero[2];
        DN_UNROLL
        for (size_t half = 0; half < 2; half++) {
            scale[half] = vec_mul(load_group_scales(tile, header, half),
                                  vec_all(codes == DN_CODES_FP8 ? DN_FP8_SHRINK : 1));
            zero[half] = vec_add(load_group_zeros(tile, header, half), vec_all(0x1p23F));
        }
        for (; k < dn_min(group_end, end); k += DN_GROUP_UNIT, unit += unit_bytes(codes)) {
            size_t x_at = (k - first) / DN_BLOCK * tokens * DN_BLOCK + k % DN_BLOCK;
            if (tokens)
                ahead = prefetch_for_unit(ahead, step, codes, 0);
            DN_UNROLL
            for (size_t i = 0; i < 2 * (size_t)DN_GROUP_UNIT; i++) {
                size_t half = i % 2;
                vec weights =
                    decode_column(unit, codes, table, zero[half], scale[half], i / 2, half);
                if (!tokens)
                    vec_store(out + (k - first) * PANEL_ROWS + i * LANES, weights);
                DN_UNROLL
                for (size_t t = 0; t < tokens; t++) {
                    vec x = vec_all(((const float *)tile->x)[x_at + t * DN_BLOCK + i / 2]);
                    sums[2 * t + half] = vec_accumulate(sums[2 * t + half], weights, x);
                }
            }
        }
        header += tile->map.group_bytes;
        unit += tile->map.codes;
    }
    DN_UNROLL
    for (size_t i = 0; i < 2 * tokens; i++)
        vec_store(tile->sums + i / 2 * tile->sums_stride + i % 2 * LANES, sums[i]);
}

DN_INLINE void decode_tokens(const dn_coded_tile *tile, size_t tokens, float *out)
{
    if (tile->coding->codes == DN_CODES_FP8)
        decode_shape(tile, DN_CODES_FP8, tokens, out);
    else if (tile->coding->codes == DN_CODES_BYTE)
        decode_shape(tile, DN_CODES_BYTE, tokens, out);
    else
        decode_shape(tile, DN_CODES_NIBBLE, tokens, out);
}

static void decode(float *out, const dn_coded_tile *tile)
{
    decode_tokens(tile, 0, out);
}

static void multiply_codes(const dn_coded_tile *tile)
{
    if (tile->tokens == 1)
        decode_tokens(tile, 1, NULL);
    else if (tile->tokens == 2)
        decode_tokens(tile, 2, NULL);
    else if (tile->tokens == 3)
        decode_tokens(tile, 3, NULL);
    else
        decode_tokens(tile, DN_FUSED_TOKENS, NULL);
}

static void add_decoding(dn_kernels *kernels)
{
    kernels->decode = decode;
    kernels->multiply_codes = multiply_codes;
}

#endif
