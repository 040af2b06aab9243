/* Rotates a token's floats and rounds them to int8, a span at a time. Each step runs over the whole
 * span before the next begins, so that no block waits for another. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_FEED_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_FEED_H

#include "executor/cpu/kernels/simd/integers/dots.h"
#include "executor/cpu/kernels/simd/lanes.h"

#include <float.h>
#include <math.h>

enum { SPAN_BLOCKS = DN_SPAN / DN_BLOCK, VECTORS_OF_BLOCK = DN_BLOCK / LANES };

DN_INLINE dn_dots lane_numbers(void)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    dn_dots first;
    memcpy(&first, numbers, sizeof first);
    return first;
}

/* dn_rotate for two blocks, with the same sums in the same order. */
DN_INLINE void rotate_blocks(float *out, const float *first, const float *second)
{
    enum { VECTORS = 2 * VECTORS_OF_BLOCK };
    vec x[VECTORS];
    DN_UNROLL
    for (size_t i = 0; i < VECTORS_OF_BLOCK; i++) {
        vec a = vec_load(first + i * LANES), b = vec_load(second + i * LANES);
        x[i] = vec_mul(vec_add(a, b), vec_all(0.125F));
        x[VECTORS_OF_BLOCK + i] = vec_mul(vec_sub(a, b), vec_all(0.125F));
    }
    DN_UNROLL
    for (int stage = 4; stage >= 0; stage--) {
        const int distance = 1 << stage, apart = distance / LANES;
        const vec signs = ivec_to_floats((ivec)(((lane_numbers() & distance) != 0) | 1));
        DN_UNROLL
        for (int i = 0; i < VECTORS; i++) {
            vec a = x[i];
            if (!apart) {
                x[i] = vec_fma(a, signs, vec_swap_lanes(a, distance));
            } else if (!(i & apart)) {
                x[i] = vec_add(a, x[i | apart]);
                x[i | apart] = vec_sub(a, x[i | apart]);
            }
        }
    }
    DN_UNROLL
    for (size_t i = 0; i < VECTORS; i++)
        vec_store(out + i * LANES, x[i]);
}

DN_INLINE void gather_span(float *out, const dn_float_row *from, size_t first, size_t end)
{
    /* A token's blocks lie far apart, which no hardware foresees. */
    for (size_t next = end; next < dn_min(end + SPAN_BLOCKS, from->blocks); next++) {
        __builtin_prefetch(from->values + next * from->stride, 0, 3);
        __builtin_prefetch(from->values + next * from->stride + DN_BLOCK / 2, 0, 3);
    }
    size_t block = first;
    for (; block < dn_min(end, from->rotated_blocks); block += 2, out += DN_ROTATED_VALUES)
        rotate_blocks(out, from->values + block * from->stride,
                      from->values + (block + 1) * from->stride);
    for (; block < end; block++) {
        DN_UNROLL
        for (size_t k = 0; k < DN_BLOCK; k += LANES, out += LANES)
            vec_store(out, vec_load(from->values + block * from->stride + k));
    }
}

DN_INLINE float find_scale(const float *x, size_t blocks, float given)
{
    vec peaks[2] = {vec_all(0), vec_all(0)};
    for (size_t k = 0; k < blocks * DN_BLOCK; k += 2 * (size_t)LANES) {
        DN_UNROLL
        for (size_t i = 0; i < 2; i++) {
            vec size = ivec_as_floats(ivec_and(ivec_load(x + k + i * LANES), ivec_all(INT32_MAX)));
            /* The minimum turns a NaN into an infinity, which a maximum keeps. */
            peaks[i] = vec_max(peaks[i], vec_min(size, vec_all(INFINITY)));
        }
    }
    float peak = fold_lanes(vec_max(peaks[0], peaks[1]), true);
    float scale = given != 0 ? given : peak / 127;
    return (scale < FLT_MIN ? FLT_MIN : scale) + peak * 0;
}

/* Leaves in `x` what the codes miss. */
DN_INLINE void round_block(int8_t *codes, float *x, float scale, float zero)
{
    DN_UNROLL
    for (size_t k = 0; k < DN_BLOCK; k += LANES) {
        vec value = vec_load(x + k), code = vec_add(vec_div(value, vec_all(scale)), vec_all(zero));
        code = vec_round(vec_min(vec_max(code, vec_all(-128)), vec_all(127)));
        vec_store_i8(codes + k, code);
        vec_store(x + k, vec_fma(code, vec_all(-scale), value));
    }
}

/* Copies a block's codes to their lane. Returns the sums of the first and of the second two codes
 * of each four, as half-words, with 128 added to every code. */
DN_INLINE uint32_t place_block(char *out, const int8_t *codes, bool widens)
{
    typedef uint16_t pairs __attribute__((vector_size(16)));
    typedef int16_t signed_pairs __attribute__((vector_size(16)));
    typedef uint64_t halves __attribute__((vector_size(16)));
    pairs sums = {0};
    DN_UNROLL
    for (size_t at = 0; at < DN_BLOCK; at += sizeof sums) {
        pairs both;
        memcpy(&both, codes + at, sizeof both);
        signed_pairs even = (signed_pairs)(both << 8) >> 8, odd = (signed_pairs)both >> 8;
        memcpy(out + at, widens ? (void *)&even : &both, sizeof both);
        if (widens)
            memcpy(out + DN_BLOCK + at, &odd, sizeof odd);
        sums += (pairs)(even + odd + 256);
    }
    uint64_t folded = ((halves)sums)[0] + ((halves)sums)[1];
    return (uint32_t)(folded + (folded >> 32));
}

/* `first` is the span's first block in the row, and `chunk` its first chunk's terms. */
DN_INLINE void place_span(const dn_lanes *to, size_t lane, size_t first, size_t blocks,
                          const int8_t *codes, const float *scales, dn_chunk_terms *chunk)
{
    const dn_integer_recipe recipe = to->recipe;
    for (size_t block = 0; block < blocks; chunk += to->tile_lanes) {
        float scale = recipe.scales_blocks ? 1 : scales[block], scaled_sum = 0;
        int32_t sum = 0;
        for (size_t end = dn_min(block + to->chunk_blocks, blocks); block < end; block++) {
            uint32_t both = place_block(dn_lane_block(to, lane, first + block),
                                        codes + block * DN_BLOCK, !DOTS_BYTES && recipe.widens);
            int32_t low = (int32_t)(both & 0xffff) - 64 * DN_BLOCK;
            int32_t high = (int32_t)(both >> 16) - 64 * DN_BLOCK, minus = -recipe.level_centre;
            uint32_t start = DOTS_BYTES ? (uint32_t)((low + high) * minus)
                                        : (uint16_t)(low * minus) | (uint32_t)(high * minus) << 16;
            to->blocks[(first + block) * to->tile_lanes + lane] =
                (dn_block_terms){scales[block], (int32_t)start};
            sum += low + high;
            scaled_sum += (float)(low + high) * scales[block];
        }
        *chunk = (dn_chunk_terms){scale, recipe.scales_blocks ? scaled_sum : (float)sum,
                                  sum * (BYTE_BIAS - recipe.byte_centre)};
    }
}

static void feed_integers(const dn_lanes *to, const dn_float_row *from)
{
    const size_t together = to->recipe.scales_blocks ? 1 : to->chunk_blocks;
    const size_t span_terms = SPAN_BLOCKS / to->chunk_blocks * to->tile_lanes;
    for (size_t first = 0; first < from->blocks; first += SPAN_BLOCKS) {
        _Alignas(64) float x[DN_SPAN];
        _Alignas(64) int8_t codes[DN_SPAN];
        float scales[SPAN_BLOCKS];
        size_t blocks = dn_min(SPAN_BLOCKS, from->blocks - first);
        gather_span(x, from, first, first + blocks);
        for (size_t lane = 0; lane < to->recipe.planes; lane++) {
            for (size_t block = 0; block < blocks; block++)
                scales[block] =
                    block & (together - 1)
                        ? scales[block - 1]
                        : find_scale(x + block * DN_BLOCK, dn_min(together, blocks - block),
                                     from->grid.scale);
            for (size_t block = 0; block < blocks; block++)
                round_block(codes + block * DN_BLOCK, x + block * DN_BLOCK, scales[block],
                            from->grid.zero);
            place_span(to, lane, first, blocks, codes, scales,
                       to->chunks + first / SPAN_BLOCKS * span_terms + lane);
        }
    }
}

#endif
