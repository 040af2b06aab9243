/* Products of float activations with F32, BF16 and F16 panels, by fused multiply-add. */
#ifndef DUNLIN_KERNELS_SIMD_MULTIPLY_H
#define DUNLIN_KERNELS_SIMD_MULTIPLY_H

#include "kernels/simd/tile.h"

/* One half of a panel's rows, at the first or second k of a pair. */
DN_INLINE vec load_weights(const char *pair, dn_float_type type, size_t half, size_t second)
{
    if (type == DN_BF16)
        return vec_load_bf16(pair + half * sizeof(vec), (int)second);
    const void *at = pair + (2 * second + half) * LANES * dn_float_bytes(type);
    return type == DN_F16 ? vec_load_f16(at) : vec_load(at);
}

DN_INLINE void accumulate_pair(vec *sums, const char *const *panel, size_t offset, const char *x,
                               dn_float_type type, size_t panels, size_t tokens)
{
    const float *values = (const void *)x;
    DN_UNROLL
    for (size_t second = 0; second < 2; second++) {
        DN_UNROLL
        for (size_t p = 0; p < panels; p++) {
            vec low = load_weights(panel[p] + offset, type, 0, second);
            vec high = load_weights(panel[p] + offset, type, 1, second);
            DN_UNROLL
            for (size_t t = 0; t < tokens; t++) {
                vec value = vec_all(values[t * DN_BLOCK + second]);
                vec *pair = &sums[2 * (t * panels + p)];
                pair[0] = vec_fma(low, value, pair[0]);
                pair[1] = vec_fma(high, value, pair[1]);
            }
        }
        /* Makes the compiler load the pairs again, where keeping them would spill sums. */
        __asm__ volatile("" ::: "memory");
    }
}

static void multiply_f32(const dn_tile *tile)
{
    multiply_tile(tile, DN_F32, sizeof(float));
}

static void multiply_widened_bf16(const dn_tile *tile)
{
    multiply_tile(tile, DN_BF16, sizeof(float));
}

static void multiply_f16(const dn_tile *tile)
{
    multiply_tile(tile, DN_F16, sizeof(float));
}

static void transpose_bf16(void *values, const void *keys, size_t key_depth, size_t dims)
{
    const size_t line_bytes = 2 * sizeof(vec);
    for (size_t dim = 0; dim < dims; dim += LANES)
        for (size_t key = 0; key < DN_BLOCK; key += LANES) {
            size_t to = dim / PANEL_ROWS * PANEL_ROWS * DN_BLOCK +
                        dn_panel_index(DN_BF16, PANEL_ROWS, dim % PANEL_ROWS, key);
            size_t from = key / PANEL_ROWS * PANEL_ROWS * key_depth +
                          dn_panel_index(DN_BF16, PANEL_ROWS, key % PANEL_ROWS, dim);
            vec_transpose_bf16((char *)values + 2 * to, (const char *)keys + 2 * from, line_bytes);
        }
}

static void add_products(dn_kernels *kernels)
{
    kernels->panel_rows = PANEL_ROWS;
    kernels->tile_tokens = TILE_TOKENS;
    kernels->multiply[DN_F32] = multiply_f32;
    kernels->multiply[DN_BF16] = multiply_widened_bf16;
    kernels->multiply[DN_F16] = multiply_f16;
    kernels->transpose_bf16 = transpose_bf16;
}

#endif
