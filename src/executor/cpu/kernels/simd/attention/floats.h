/* Attention with queries and weights in F32, by fused multiply-add. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_FLOATS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_FLOATS_H

#include "executor/cpu/kernels/simd/attention/product.h"
#include "executor/cpu/kernels/simd/attention/softmax.h"
#include "executor/cpu/kernels/simd/attention/writing.h"

DN_INLINE vec load_lanes(const char *strip, dn_float_type type, size_t vector, size_t turn)
{
    if (type == DN_BF16)
        return vec_load_bf16(strip + vector * sizeof(vec), (int)turn);
    if (type == DN_FP8)
        return vec_load_fp8(strip + turn * DN_PAGE_LANES, vector);
    const void *at = strip + (turn * DN_PAGE_LANES + vector * LANES) * dn_float_bytes(type);
    return type == DN_I8 ? vec_load_i8(at) : vec_load(at);
}

DN_INLINE vec add_lanes_times(vec sum, vec lanes, vec x)
{
    return vec_accumulate(sum, lanes, x);
}

DN_INLINE vec finish_sum(vec sum, const dn_query_grid *grids, size_t row)
{
    (void)grids, (void)row;
    return sum;
}

DN_INLINE vec weight_of(vec x)
{
    return vec_exp2(x);
}

DN_INLINE vec store_weights(char *out, vec first, vec second, vec sums)
{
    vec_store((void *)out, first);
    vec_store((void *)(out + sizeof(vec)), second);
    return vec_add(sums, vec_add(first, second));
}

static void multiply_f32_pages(const dn_page_tile *tile)
{
    multiply_pages(tile, DN_F32, DN_F32);
}

static void multiply_bf16_pages(const dn_page_tile *tile)
{
    multiply_pages(tile, DN_BF16, DN_F32);
}

static void multiply_fp8_pages(const dn_page_tile *tile)
{
    multiply_pages(tile, DN_FP8, DN_F32);
}

static void multiply_i8_pages(const dn_page_tile *tile)
{
    multiply_pages(tile, DN_I8, DN_F32);
}

static void softmax_in_floats(const dn_softmax_tile *tile)
{
    softmax_tile(tile, DN_F32);
}

/* A byte's value has no bits in the lower half of its float. */
DN_INLINE void widen_pages(float *out, const char *panels, size_t blocks, dn_float_type type)
{
    for (const char *end = panels + blocks * DN_PAGE_BLOCK; panels < end;
         panels += 2 * (size_t)DN_PAGE_LANES) {
        DN_UNROLL
        for (size_t i = 0; i < DN_PAGE_LANES / LANES; i++, out += LANES) {
            const char *strip = panels + strip_offset(type, DN_F32, i / 2);
            ivec first = ivec_shift_right((ivec)load_lanes(strip, type, i % 2, 0), 16);
            vec_store(out, ivec_as_floats(ivec_or(first, (ivec)load_lanes(strip, type, i % 2, 1))));
        }
    }
}

static void widen_fp8_pages(void *out, const char *panels, size_t blocks)
{
    widen_pages(out, panels, blocks, DN_FP8);
}

static void widen_i8_pages(void *out, const char *panels, size_t blocks)
{
    widen_pages(out, panels, blocks, DN_I8);
}

static void transpose_page(void *values, const void *keys, size_t blocks)
{
    for (size_t first = 0; first < blocks * DN_PAGE_LANES; first += DN_PAGE_LANES)
        for (size_t dim = 0; dim < DN_PAGE_LANES; dim += LANES)
            for (size_t key = 0; key < DN_PAGE_LANES; key += LANES)
                vec_transpose_bf16(
                    (char *)values + 2 * dn_page_index(DN_BF16, DN_F32, dim, first + key),
                    (const char *)keys + 2 * dn_page_index(DN_BF16, DN_F32, key, first + dim),
                    sizeof(uint16_t) * 2 * DN_PAGE_LANES);
}

static void merge_states(float *totals, const float *parts, size_t rows, size_t stride)
{
    for (size_t row = 0; row < rows; row++, totals += stride, parts += stride) {
        float factors[2];
        dn_merge_headers(totals, parts, factors);
        for (size_t i = DN_STATE_VALUES; i < stride; i += LANES)
            vec_store(totals + i, vec_fma(vec_load(parts + i), vec_all(factors[1]),
                                          vec_mul(vec_load(totals + i), vec_all(factors[0]))));
    }
}

static void add_attention(dn_kernels *kernels)
{
    kernels->attention = (dn_attention_kernels){
        .tile_rows = PAGE_TILE_ROWS,
        .exact =
            {
                [DN_F32] = {DN_F32, DN_F32, multiply_f32_pages, softmax_in_floats, .shrink = 1},
                [DN_BF16] = {DN_BF16, DN_F32, multiply_bf16_pages, softmax_in_floats, .shrink = 1},
                [DN_FP8] = {DN_FP8, DN_F32, multiply_fp8_pages, softmax_in_floats, widen_fp8_pages,
                            multiply_bf16_pages, DN_FP8_SHRINK},
                [DN_I8] = {DN_I8, DN_F32, multiply_i8_pages, softmax_in_floats, widen_i8_pages,
                           multiply_bf16_pages, 1},
            },
        .rotate = rotate_heads,
        .largest_magnitude = largest_finite_magnitude,
        .put_key = put_key,
        .put_value = put_value,
        .feed_query = feed_query,
        .transpose = transpose_page,
        .merge = merge_states,
    };
}

#endif
