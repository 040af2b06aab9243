/* A gated delta net's recurrence and convolution. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_DELTA_RULE_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_DELTA_RULE_H

#include "executor/cpu/kernels/simd/elementwise.h"

enum { STRIP_VECTORS = DN_DELTA_COLUMNS / LANES };

typedef struct {
    vec at[STRIP_VECTORS];
} strip_row;

DN_INLINE strip_row zero_strip_row(void)
{
    strip_row row;
    DN_UNROLL
    for (size_t c = 0; c < STRIP_VECTORS; c++)
        row.at[c] = vec_all(0);
    return row;
}

DN_INLINE void prefetch_strip_row(const float *row)
{
    __builtin_prefetch(row, 0, 2);
    __builtin_prefetch(row + DN_DELTA_COLUMNS / 2, 0, 2);
}

/* S^T k, summed as `advance_strip` sums it. */
DN_INLINE strip_row recall(const float *state, const float *key, size_t key_dim)
{
    strip_row recalled = zero_strip_row();
    for (size_t i = 0; i < key_dim; i++, state += DN_DELTA_COLUMNS) {
        DN_UNROLL
        for (size_t c = 0; c < STRIP_VECTORS; c++)
            recalled.at[c] = vec_fma(vec_load(state + c * LANES), vec_all(key[i]), recalled.at[c]);
    }
    return recalled;
}

/* One pass over the strip updates it, answers the query, and recalls for the next token's key. */
DN_INLINE strip_row advance_strip(const dn_delta_run *run, size_t t, strip_row recalled,
                                  bool is_last)
{
    dn_delta_factors factors = run->factors_T[t];
    const float *from = t ? run->to : run->from, *next_strip = run->next_strip;
    const float *query = run->query + t * run->stride, *key = run->key + t * run->stride;
    const float *next_key = is_last ? key : key + run->stride;
    float *to = run->to, *value = run->value + t * run->stride;
    strip_row change, out = zero_strip_row();
    DN_UNROLL
    for (size_t c = 0; c < STRIP_VECTORS; c++) {
        vec error = vec_fma(recalled.at[c], vec_all(-factors.decay * factors.key_scale),
                            vec_load(value + c * LANES));
        change.at[c] = vec_mul(error, vec_all(factors.strength * factors.key_scale));
    }
    recalled = zero_strip_row();
    for (size_t i = 0, key_dim = run->key_dim; i < key_dim; i++) {
        vec k = vec_all(key[i]), q = vec_all(query[i]), next_k = vec_all(next_key[i]);
        if (is_last)
            prefetch_strip_row(next_strip + i * DN_DELTA_COLUMNS);
        DN_UNROLL
        for (size_t c = 0; c < STRIP_VECTORS; c++) {
            size_t at = i * DN_DELTA_COLUMNS + c * LANES;
            vec s = vec_fma(k, change.at[c], vec_mul(vec_load(from + at), vec_all(factors.decay)));
            vec_store(to + at, s);
            out.at[c] = vec_fma(s, q, out.at[c]);
            if (!is_last)
                recalled.at[c] = vec_fma(s, next_k, recalled.at[c]);
        }
    }
    DN_UNROLL
    for (size_t c = 0; c < STRIP_VECTORS; c++)
        vec_store(value + c * LANES, vec_mul(out.at[c], vec_all(factors.query_scale)));
    return recalled;
}

static void delta_rule(const dn_delta_run *run)
{
    strip_row recalled = recall(run->from, run->key, run->key_dim);
    for (size_t t = 0; t + 1 < run->tokens; t++) {
        DN_UNROLL
        for (size_t stream = 0; stream < DN_DELTA_STREAMS; stream++)
            prefetch_strip_row(run->ahead[stream] + t * run->ahead_stride);
        recalled = advance_strip(run, t, recalled, false);
    }
    advance_strip(run, run->tokens - 1, recalled, true);
}

DN_INLINE vec convolve_vector(const dn_convolution *window, size_t first, size_t count)
{
    vec sum = vec_all(0);
    for (size_t tap = 0; tap < window->taps; tap++)
        sum = vec_fma(load_some(window->x + tap * window->x_stride + first, count),
                      load_some(window->weights + tap * window->weight_stride + first, count), sum);
    return swish(sum, vec_all(1));
}

static float convolve(float *out, const dn_convolution *convolution)
{
    dn_convolution window = *convolution;
    vec squares = vec_all(0);
    size_t i = 0;
    for (; i + LANES <= window.channels; i += LANES) {
        vec y = convolve_vector(&window, i, LANES);
        vec_store(out + i, y);
        squares = vec_fma(y, y, squares);
    }
    if (i < window.channels) {
        vec y = convolve_vector(&window, i, window.channels - i);
        store_some(out + i, y, window.channels - i);
        squares = vec_fma(y, y, squares);
    }
    return fold_lanes(squares, false);
}

static void add_delta_rule(dn_kernels *kernels)
{
    kernels->delta_rule = delta_rule;
    kernels->convolve = convolve;
}

#endif
