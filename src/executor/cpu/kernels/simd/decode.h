/* Quantised weights as exact floats: stored as an F32 panel, or multiplied by a few tokens as they
 * are made. Both come from one loop, so they have the same bits. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_DECODE_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_DECODE_H

#include "executor/cpu/kernels/simd/planes.h"
#include "executor/cpu/kernels/simd/values.h"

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
                                  vec_all(codes == DN_CODES_FP8 ? FP8_REST : 1));
            zero[half] = carried_zeros(tile, header, half);
        }
        for (; k < dn_min(group_end, end); k += DN_GROUP_UNIT, unit += unit_bytes(codes)) {
            size_t x_at = (k - first) / DN_BLOCK * tokens * DN_BLOCK + k % DN_BLOCK;
            if (tokens)
                ahead = prefetch_for_unit(ahead, step, codes);
            DN_UNROLL
            for (size_t i = 0; i < 2 * (size_t)DN_GROUP_UNIT; i++) {
                size_t half = i % 2;
                vec weights = vec_mul(column_values(unit, codes, table, zero[half], i / 2, half),
                                      scale[half]);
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

static void unpack_fp8(void *out, const dn_coded_tile *tile)
{
    unpack_values(out, tile, DN_CODES_FP8, DN_F32);
}

static void read_scales(float *out, const dn_coded_tile *tile, dn_feed feed, size_t panels,
                        size_t panel_bytes)
{
    dn_coded_tile each = *tile;
    size_t header = tile->map.first_group +
                    tile->first_block * DN_BLOCK / tile->map.group * tile->map.group_bytes;
    const vec rest = vec_all(feed == DN_FEED_BF16 ? 1 : FP8_REST);
    for (size_t p = 0; p < panels; p++, each.panel += panel_bytes) {
        DN_UNROLL
        for (size_t half = 0; half < 2; half++, out += LANES)
            vec_store(out, vec_mul(load_group_scales(&each, each.panel + header, half), rest));
    }
}

static void add_decoding(dn_kernels *kernels)
{
    kernels->unpack_fp8 = unpack_fp8;
    kernels->read_scales = read_scales;
    kernels->decode = decode;
    kernels->decode_planes = decode_planes;
    kernels->multiply_codes = multiply_codes;
}

#endif
