/* Products of float activations with panels of plain values, by fused multiply-add. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_MULTIPLY_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_MULTIPLY_H

#include "executor/cpu/kernels/simd/tile.h"

/* One half of a panel's rows, at the first or second k of a pair. */
DN_INLINE vec load_weights(const char *pair, dn_float_type type, size_t half, size_t second)
{
    if (type == DN_BF16)
        return vec_load_bf16(pair + half * sizeof(vec), (int)second);
    const void *at = pair + (2 * second + half) * LANES * dn_float_bytes(type);
    return type == DN_F16 ? vec_load_f16(at) : vec_load(at);
}

DN_INLINE void accumulate_compact(vec *sums, const char *pair, const float *x, const uint8_t *table,
                                  size_t stride, size_t tokens)
{
    ivec pairs[2] = {load_compact(pair, table, 0), load_compact(pair, table, 1)};
    /* Beside the tallest tile's sums there is no register to keep the second. */
    const bool spills = ACCUMULATORS < 16 && 2 * tokens == ACCUMULATORS;
    ivec kept[2];
    if (spills) {
        kept[0] = pairs[0];
        kept[1] = pairs[1];
        __asm__ volatile("" : "+m"(kept));
    }
    DN_UNROLL
    for (size_t second = 0; second < 2; second++) {
        vec low = spills && second ? vec_load_bf16(&kept[0], 1) : widen_pairs(pairs[0], second);
        vec high = spills && second ? vec_load_bf16(&kept[1], 1) : widen_pairs(pairs[1], second);
        DN_UNROLL
        for (size_t t = 0; t < tokens; t++) {
            vec value = vec_all(x[t * DN_BLOCK + second]);
            sums[t * stride] = vec_accumulate(sums[t * stride], low, value);
            sums[t * stride + 1] = vec_accumulate(sums[t * stride + 1], high, value);
        }
    }
}

DN_INLINE void accumulate_fp8(vec *sums, const char *pair, const float *x, size_t stride,
                              size_t tokens)
{
    const ivec codes = ivec_load(pair);
    DN_UNROLL
    for (size_t second = 0; second < 2; second++) {
        /* A lone token's boost serves all panels. */
        vec low = fp8_column(codes, 0, second), high = fp8_column(codes, 1, second);
        if (tokens > 1) {
            low = fp8_boosted(low);
            high = fp8_boosted(high);
        }
        DN_UNROLL
        for (size_t t = 0; t < tokens; t++) {
            vec value = vec_all(x[t * DN_BLOCK + second]);
            value = tokens > 1 ? value : fp8_boosted(value);
            sums[t * stride] = vec_accumulate(sums[t * stride], low, value);
            sums[t * stride + 1] = vec_accumulate(sums[t * stride + 1], high, value);
        }
    }
}

DN_INLINE void accumulate_pair(vec *sums, const char *const *panel, size_t offset, const char *x,
                               tile_form form, const uint8_t *table, size_t panels, size_t tokens)
{
    const float *values = (const void *)x;
    const dn_float_type type = form.type;
    if (form.compact || form.type == DN_FP8) {
        DN_UNROLL
        for (size_t p = 0; p < panels; p++) {
            if (form.type == DN_FP8)
                accumulate_fp8(sums + 2 * p, panel[p] + offset, values, 2 * panels, tokens);
            else
                accumulate_compact(sums + 2 * p, panel[p] + offset, values, table, 2 * panels,
                                   tokens);
            /* Makes the compiler load the table and the tokens again, rather than spill sums. */
            if (ACCUMULATORS < 16 && tokens > 1)
                __asm__ volatile("" ::: "memory");
        }
        return;
    }
    const size_t vectors = 2 * panels;
    const size_t fewer = dn_min(vectors, tokens), more = dn_max(vectors, tokens);
    DN_UNROLL
    for (size_t second = 0; second < 2; second++) {
        /* The smaller side stays in registers while the other passes by. */
        const bool hold_weights = vectors <= tokens;
        vec held[2 * MOST_PANELS];
        DN_UNROLL
        for (size_t i = 0; i < fewer; i++)
            held[i] = hold_weights ? load_weights(panel[i / 2] + offset, type, i % 2, second)
                                   : vec_all(values[i * DN_BLOCK + second]);
        DN_UNROLL
        for (size_t j = 0; j < more; j++) {
            vec passing = hold_weights ? vec_all(values[j * DN_BLOCK + second])
                                       : load_weights(panel[j / 2] + offset, type, j % 2, second);
            DN_UNROLL
            for (size_t i = 0; i < fewer; i++) {
                size_t at = hold_weights ? j * vectors + i : i * vectors + j;
                sums[at] = vec_accumulate(sums[at], held[i], passing);
            }
        }
        /* Makes the compiler load the pairs again, where keeping them would spill sums. */
        __asm__ volatile("" ::: "memory");
    }
}

static void multiply_f32(const dn_tile *tile)
{
    multiply_tile(tile, (tile_form){DN_F32, .x_bytes = sizeof(float)});
}

static void multiply_widened_bf16(const dn_tile *tile)
{
    multiply_tile(tile, (tile_form){DN_BF16, .x_bytes = sizeof(float)});
}

static void multiply_f16(const dn_tile *tile)
{
    multiply_tile(tile, (tile_form){DN_F16, .x_bytes = sizeof(float)});
}

static void multiply_fp8(const dn_tile *tile)
{
    multiply_tile(tile, (tile_form){DN_FP8, .x_bytes = sizeof(float)});
}

DN_INLINE void widen_as(float *out, const char *panel, dn_float_type type, size_t blocks)
{
    for (size_t pair = 0; pair < blocks * DN_BLOCK / 2; pair++) {
        DN_UNROLL
        for (size_t i = 0; i < 4; i++)
            vec_store(out + (4 * pair + i) * LANES,
                      load_weights(panel + pair * 4 * PANEL_ROWS, type, i % 2, i / 2));
    }
}

static void widen(float *out, const char *panel, dn_float_type type, size_t blocks)
{
    if (type == DN_BF16)
        widen_as(out, panel, DN_BF16, blocks);
    else
        widen_as(out, panel, DN_F16, blocks);
}

static void add_products(dn_kernels *kernels)
{
    kernels->panel_rows = PANEL_ROWS;
    kernels->tile_tokens = TILE_TOKENS;
    kernels->multiply[DN_F32] = multiply_f32;
    kernels->multiply[DN_BF16] = multiply_widened_bf16;
    kernels->multiply[DN_F16] = multiply_f16;
    kernels->multiply_fp8 = multiply_fp8;
    kernels->wide_tile_tokens = 6;
    kernels->widen = widen;
}

#endif
