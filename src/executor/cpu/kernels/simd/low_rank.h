/* An adapter's products, by fused multiply-add. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_LOW_RANK_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_LOW_RANK_H

#include "executor/cpu/kernels/simd/lanes.h"
#include "executor/cpu/kernels/simd/multiply.h"

enum { THIN_TOKENS = ACCUMULATORS / 6 };

/* One of the two vectors in PANEL_ROWS values. */
DN_INLINE vec load_half(const char *values, dn_float_type type, size_t half)
{
    return type == DN_BF16 ? vec_load_bf16(values, (int)half)
                           : vec_load((const void *)(values + half * sizeof(vec)));
}

/* One unit of rows, from `row` on. */
DN_INLINE void narrow_shape(const dn_narrowing *job, size_t row, const dn_narrowed_token *token,
                            dn_float_type type, dn_float_type x_type, size_t tokens)
{
    const size_t piece_bytes = PANEL_ROWS * dn_float_bytes(type), blocks = job->blocks;
    const char *down = job->down + row * blocks * DN_BLOCK * dn_float_bytes(type);
    vec sums[DN_RANK_UNIT * THIN_TOKENS];
    DN_UNROLL
    for (size_t i = 0; i < DN_RANK_UNIT * tokens; i++)
        sums[i] = vec_all(0);
    for (size_t block = 0; block < blocks; block++)
        for (size_t k = 0; k < DN_BLOCK; k += PANEL_ROWS, down += DN_RANK_UNIT * piece_bytes) {
            DN_UNROLL
            for (size_t line = 0; line < DN_RANK_UNIT * piece_bytes; line += 64)
                __builtin_prefetch(down + DN_NARROWING_AHEAD_BYTES + line, 0, 3);
            DN_UNROLL
            for (size_t half = 0; half < 2; half++) {
                vec x[THIN_TOKENS];
                DN_UNROLL
                for (size_t t = 0; t < tokens; t++)
                    x[t] =
                        load_half(token[t].x + block * token[t].stride + k * dn_float_bytes(x_type),
                                  x_type, half);
                DN_UNROLL
                for (size_t r = 0; r < DN_RANK_UNIT; r++) {
                    vec weights = load_half(down + r * piece_bytes, type, half);
                    DN_UNROLL
                    for (size_t t = 0; t < tokens; t++)
                        sums[t * DN_RANK_UNIT + r] =
                            vec_accumulate(sums[t * DN_RANK_UNIT + r], weights, x[t]);
                }
            }
        }
    DN_UNROLL
    for (size_t i = 0; i < DN_RANK_UNIT * tokens; i++)
        token[i / DN_RANK_UNIT].low_R[row + i % DN_RANK_UNIT] = fold_lanes(sums[i], false);
}

DN_INLINE void narrow_as(const dn_narrowing *job, dn_float_type type, dn_float_type x_type)
{
    for (size_t row = 0; row < job->rank; row += DN_RANK_UNIT) {
        size_t t = 0;
        for (; t + THIN_TOKENS <= job->token_count; t += THIN_TOKENS)
            narrow_shape(job, row, job->tokens + t, type, x_type, THIN_TOKENS);
        for (; THIN_TOKENS > 2 && t + 2 <= job->token_count; t += 2)
            narrow_shape(job, row, job->tokens + t, type, x_type, 2);
        if (t < job->token_count)
            narrow_shape(job, row, job->tokens + t, type, x_type, 1);
    }
}

static void narrow_to_rank(const dn_narrowing *job)
{
    if (job->type == DN_F32)
        narrow_as(job, DN_F32, DN_F32);
    else if (job->x_type == DN_F32)
        narrow_as(job, DN_BF16, DN_F32);
    else
        narrow_as(job, DN_BF16, DN_BF16);
}

DN_INLINE void widen_shape(const dn_widening *job, size_t first, dn_float_type type, size_t tokens)
{
    const size_t low_stride = job->low_stride, stride = job->sums_stride, rank = job->rank;
    const float *low = job->low + first * low_stride;
    const size_t pair_bytes = 2 * (size_t)PANEL_ROWS * dn_float_bytes(type);
    const size_t ahead_bytes = job->ahead_bytes;
    const char *pair = job->up;
    for (size_t panel = 0; panel < job->panel_count; panel++) {
        float *out = job->sums + first * stride + panel * PANEL_ROWS;
        /* Even and odd ranks have sums of their own, or a lone token would wait for each. */
        vec sums[2][2 * THIN_TOKENS];
        DN_UNROLL
        for (size_t i = 0; i < 2 * tokens; i++)
            sums[0][i] = sums[1][i] = vec_all(0);
        for (size_t r = 0; r < rank; r += 2, pair += pair_bytes) {
            /* A CPU drops most of a burst of prefetches. */
            DN_UNROLL
            for (size_t line = 0; line < pair_bytes; line += 64)
                __builtin_prefetch(pair + ahead_bytes + line, 0, 2);
            DN_UNROLL
            for (size_t odd = 0; odd < 2; odd++) {
                vec lower = load_weights(pair, type, 0, odd);
                vec upper = load_weights(pair, type, 1, odd);
                DN_UNROLL
                for (size_t t = 0; t < tokens; t++) {
                    vec value = vec_all(low[t * low_stride + r + odd]);
                    sums[odd][2 * t] = vec_accumulate(sums[odd][2 * t], lower, value);
                    sums[odd][2 * t + 1] = vec_accumulate(sums[odd][2 * t + 1], upper, value);
                }
            }
        }
        DN_UNROLL
        for (size_t i = 0; i < 2 * tokens; i++) {
            float *total = out + i / 2 * stride + i % 2 * LANES;
            vec_store(total, vec_add(vec_load(total), vec_add(sums[0][i], sums[1][i])));
        }
    }
}

DN_INLINE void widen_from_rank_as(const dn_widening *job, dn_float_type type)
{
    size_t t = 0;
    for (; t + THIN_TOKENS <= job->tokens; t += THIN_TOKENS)
        widen_shape(job, t, type, THIN_TOKENS);
    for (; THIN_TOKENS > 2 && t + 2 <= job->tokens; t += 2)
        widen_shape(job, t, type, 2);
    if (t < job->tokens)
        widen_shape(job, t, type, 1);
}

static void widen_from_rank(const dn_widening *job)
{
    if (job->type == DN_F32)
        widen_from_rank_as(job, DN_F32);
    else
        widen_from_rank_as(job, DN_BF16);
}

static void add_low_rank(dn_kernels *kernels)
{
    kernels->low_rank = (dn_low_rank_kernels){narrow_to_rank, widen_from_rank};
}

#endif
