/* Products of int8 activations with integer and table weights. A chunk's sum is exact in 32 bits,
 * and is then scaled into the floats in memory. A tier with a better dot product than
 * ivec_dot_small names it in DN_DOT_BYTES first. */
#ifndef DUNLIN_KERNELS_SIMD_INTEGERS_H
#define DUNLIN_KERNELS_SIMD_INTEGERS_H

#include "kernels/simd/groups.h"

#ifndef DN_DOT_BYTES
#define DN_DOT_BYTES(sum, a, b) ((dn_dots)ivec_dot_small((ivec)(sum), a, b))
#endif

DN_INLINE void accumulate_unit(dn_dots *dots, const char *unit, dn_codes codes, ivec table,
                               const char *x, size_t tokens)
{
    DN_UNROLL
    for (size_t second = 0; second < 2; second++) {
        ivec low = load_four_columns(unit, codes, table, second, 0);
        ivec high = load_four_columns(unit, codes, table, second, 1);
        DN_UNROLL
        for (size_t t = 0; t < tokens; t++) {
            int32_t four;
            memcpy(&four, x + t * DN_BLOCK + 4 * second, sizeof four);
            ivec values = ivec_all(four);
            dots[2 * t] = DN_DOT_BYTES(dots[2 * t], low, values);
            dots[2 * t + 1] = DN_DOT_BYTES(dots[2 * t + 1], high, values);
        }
    }
}

DN_INLINE void scale_into_sums(const dn_coded_tile *tile, const dn_dots *dots, const char *header,
                               const dn_chunk *chunks, bool has_zeros, size_t tokens)
{
    float *const sums = tile->sums;
    const size_t stride = tile->sums_stride;
    vec scale[2], shift[2];
    DN_UNROLL
    for (size_t half = 0; half < 2; half++) {
        scale[half] = load_group_scales(tile, header, half);
        /* The sums started as if every zero were the centre. */
        shift[half] = vec_sub(vec_all(tile->coding->centre), load_group_zeros(tile, header, half));
    }
    float *out = sums;
    DN_UNROLL
    for (size_t t = 0; t < tokens; t++, out += stride) {
        vec x_scale = vec_all(chunks[t].scale);
        DN_UNROLL
        for (size_t half = 0; half < 2; half++) {
            vec dot = ivec_to_floats((ivec)dots[2 * t + half]);
            if (has_zeros)
                dot = vec_fma(shift[half], vec_all(chunks[t].sum), dot);
            vec_store(out + half * LANES,
                      vec_fma(dot, vec_mul(scale[half], x_scale), vec_load(out + half * LANES)));
        }
    }
}

DN_INLINE void multiply_integer_shape(const dn_coded_tile *tile, dn_codes codes, size_t tokens)
{
    if (tokens > TILE_TOKENS)
        return;
    const ivec table = ivec_load_table(tile->coding->table);
    const size_t group_blocks = tile->map.group / DN_BLOCK, step = tile->ahead_step;
    const char *header = tile->panel + tile->map.first_group +
                         tile->first_block / group_blocks * tile->map.group_bytes;
    const char *unit = tile->panel + dn_unit_offset(&tile->map, tile->first_block * DN_BLOCK);
    const char *ahead = tile->ahead, *x = tile->x;
    size_t group_left = group_blocks - tile->first_block % group_blocks;
    for (size_t i = 0; i < 2 * tokens && !tile->resume; i++)
        vec_store(tile->sums + i / 2 * tile->sums_stride + i % 2 * LANES, vec_all(0));

    for (size_t block = 0, blocks; block < tile->blocks; block += blocks) {
        const dn_chunk *chunks = tile->chunks + block * tokens;
        dn_dots dots[ACCUMULATORS];
        DN_UNROLL
        for (size_t i = 0; i < 2 * tokens; i++)
            dots[i] = (dn_dots)ivec_all(chunks[i / 2].start);
        blocks = dn_min(tile->chunk_blocks, tile->blocks - block);
        for (const char *end = x + blocks * tokens * DN_BLOCK; x < end;
             x += (tokens - 1) * DN_BLOCK) {
#pragma GCC unroll 1
            for (size_t i = 0; i < DN_BLOCK / DN_GROUP_UNIT; i++) {
                ahead = prefetch_for_unit(ahead, step, codes);
                accumulate_unit(dots, unit, codes, table, x, tokens);
                unit += unit_bytes(codes);
                x += DN_GROUP_UNIT;
            }
        }
        if (tile->coding->has_zeros)
            scale_into_sums(tile, dots, header, chunks, true, tokens);
        else
            scale_into_sums(tile, dots, header, chunks, false, tokens);
        group_left -= blocks;
        if (group_left == 0) {
            group_left = group_blocks;
            header += tile->map.group_bytes;
            unit += tile->map.codes;
        }
    }
}

DN_INLINE void multiply_integers(const dn_coded_tile *tile, dn_codes codes)
{
#define SHAPE(tokens) multiply_integer_shape(tile, codes, tokens)
    DN_WITH_CONSTANT_TOKENS(tile->tokens, SHAPE)
#undef SHAPE
}

static void multiply_nibbles(const dn_coded_tile *tile)
{
    multiply_integers(tile, DN_CODES_NIBBLE);
}

/* ivec_dot_small would overflow on whole bytes, and an exact product is no faster than floats. */
DN_INLINE void add_integers_without_vnni(dn_kernels *kernels)
{
    kernels->multiply_integers[DN_CODES_BYTE] = NULL;
    kernels->multiply_integers[DN_CODES_NIBBLE] = multiply_nibbles;
}

#endif
