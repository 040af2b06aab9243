/* A gated delta net's recurrence and convolution. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_DELTA_RULE_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_DELTA_RULE_H

#include "executor/cpu/kernels/simd/elementwise.h"

/* Where a strip's row is only two vectors, even and odd rows have sums of their own, so that no
 * multiply-add waits for the last. */
enum { STRIP_VECTORS = DN_DELTA_COLUMNS / LANES, STRIP_CHAINS = STRIP_VECTORS < 4 ? 2 : 1 };

typedef struct {
    vec at[STRIP_VECTORS];
} strip_row;

typedef struct {
    strip_row chains[STRIP_CHAINS];
} strip_sum;

DN_INLINE strip_sum zero_strip_sum(void)
{
    strip_sum sum;
    DN_UNROLL
    for (size_t i = 0; i < (size_t)STRIP_CHAINS * STRIP_VECTORS; i++)
        sum.chains[i / STRIP_VECTORS].at[i % STRIP_VECTORS] = vec_all(0);
    return sum;
}

DN_INLINE vec strip_total(const strip_sum *sum, size_t c)
{
    vec first = sum->chains[0].at[c];
    return STRIP_CHAINS == 1 ? first : vec_add(first, sum->chains[STRIP_CHAINS - 1].at[c]);
}

DN_INLINE void prefetch_strip_row(const float *row)
{
    __builtin_prefetch(row, 0, 2);
    __builtin_prefetch(row + DN_DELTA_COLUMNS / 2, 0, 2);
}

/* S^T k, summed as `advance_strip` sums it. */
DN_INLINE strip_sum recall(const float *state, const float *key, size_t key_dim)
{
    strip_sum recalled = zero_strip_sum();
    for (size_t first = 0; first < key_dim; first += STRIP_CHAINS) {
        DN_UNROLL
        for (size_t i = 0; i < (size_t)STRIP_CHAINS * STRIP_VECTORS; i++) {
            vec *sum = &recalled.chains[i / STRIP_VECTORS].at[i % STRIP_VECTORS];
            *sum = vec_fma(vec_load(state + first * DN_DELTA_COLUMNS + i * LANES),
                           vec_all(key[first + i / STRIP_VECTORS]), *sum);
        }
    }
    return recalled;
}

/* One pass over the strip updates it, answers the query, and recalls for the next token's key. */
DN_INLINE strip_sum advance_strip(const dn_delta_run *run, size_t t, strip_sum recalled,
                                  bool decays, bool is_last)
{
    dn_delta_factors factors = run->factors_T[t];
    const float *from = t ? run->to : run->from, *next_strip = run->next_strip;
    const float *query = run->query + t * run->stride, *key = run->key + t * run->stride;
    const float *next_key = is_last ? key : key + run->stride;
    float *to = run->to, *value = run->value + t * run->stride;
    strip_row change;
    DN_UNROLL
    for (size_t c = 0; c < STRIP_VECTORS; c++)
        change.at[c] = vec_mul(vec_all(factors.change),
                               vec_fma(strip_total(&recalled, c), vec_all(-factors.recall),
                                       vec_load(value + c * LANES)));
    strip_sum out = recalled = zero_strip_sum();
    for (size_t first = 0, key_dim = run->key_dim; first < key_dim; first += STRIP_CHAINS) {
        DN_UNROLL
        for (size_t chain = 0; chain < STRIP_CHAINS; chain++) {
            size_t i = first + chain;
            vec k = vec_all(key[i]), q = vec_all(query[i]), next_k = vec_all(next_key[i]);
            if (is_last)
                prefetch_strip_row(next_strip + i * DN_DELTA_COLUMNS);
            DN_UNROLL
            for (size_t c = 0; c < STRIP_VECTORS; c++) {
                size_t at = i * DN_DELTA_COLUMNS + c * LANES;
                vec s = vec_load(from + at);
                s = vec_fma(k, change.at[c], decays ? vec_mul(s, vec_all(factors.decay)) : s);
                vec_store(to + at, s);
                out.chains[chain].at[c] = vec_fma(s, q, out.chains[chain].at[c]);
                if (!is_last)
                    recalled.chains[chain].at[c] = vec_fma(s, next_k, recalled.chains[chain].at[c]);
            }
        }
    }
    DN_UNROLL
    for (size_t c = 0; c < STRIP_VECTORS; c++)
        vec_store(value + c * LANES, vec_mul(strip_total(&out, c), vec_all(factors.answer)));
    return recalled;
}

static void delta_rule(const dn_delta_run *run)
{
    strip_sum recalled = recall(run->from, run->key, run->key_dim);
    for (size_t t = 0; t + 1 < run->tokens; t++) {
        DN_UNROLL
        for (size_t stream = 0; stream < DN_DELTA_STREAMS; stream++)
            prefetch_strip_row(run->ahead[stream] + t * run->ahead_stride);
        recalled = run->factors_T[t].decay == 1 ? advance_strip(run, t, recalled, false, false)
                                                : advance_strip(run, t, recalled, true, false);
    }
    advance_strip(run, run->tokens - 1, recalled, true, true);
}

DN_INLINE vec convolve_vector(const dn_convolution *window, size_t first, size_t count)
{
    vec sum = vec_all(0);
    for (size_t tap = 0; tap < window->taps; tap++)
        sum = vec_fma(load_some(window->x + tap * window->x_stride + first, count),
                      load_some(window->weights + tap * window->weight_stride + first, count), sum);
    return swish(sum, vec_all(1));
}

DN_INLINE float convolve_with(float *out, dn_convolution window, size_t taps)
{
    window.taps = taps;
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

static float convolve(float *out, const dn_convolution *window)
{
    enum { USUAL_TAPS = 4 };
    return window->taps == USUAL_TAPS ? convolve_with(out, *window, USUAL_TAPS)
                                      : convolve_with(out, *window, window->taps);
}

static void add_delta_rule(dn_kernels *kernels)
{
    kernels->delta_rule = delta_rule;
    kernels->convolve = convolve;
}

#endif
