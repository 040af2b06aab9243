/* Norms, activations and softmax. A tail goes through the same vector code as the body, so a value
 * gets the same bits wherever it lies. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ELEMENTWISE_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ELEMENTWISE_H

#include "executor/cpu/kernels/simd/finish.h"
#include "executor/cpu/kernels/simd/lanes.h"

#include <float.h>

static void feed_blocks(void *out, size_t stride, dn_feed feed, const float *x, size_t blocks)
{
    for (size_t block = 0; block < blocks; block++, x += DN_BLOCK) {
        DN_UNROLL
        for (size_t i = 0; i < DN_BLOCK; i += 2 * (size_t)LANES)
            feed_vectors((char *)out + block * stride, i, feed, vec_load(x + i),
                         vec_load(x + i + LANES));
    }
}

static dn_softmax_total exponentiate(float *out, const float *scores, size_t blocks, float scale)
{
    vec peaks = vec_all(-INFINITY);
    for (size_t i = 0; i < blocks * DN_BLOCK; i += 2 * (size_t)LANES)
        peaks = vec_max(vec_max(vec_load(scores + i), vec_load(scores + i + LANES)), peaks);
    float peak = fold_lanes(peaks, true);
    vec shift = vec_all(peak == -INFINITY ? 0 : peak), sums = vec_all(0);
    for (size_t i = 0; i < blocks * DN_BLOCK; i += LANES) {
        vec weight = vec_exp(vec_mul(vec_sub(vec_load(scores + i), shift), vec_all(scale)));
        vec_store(out + i, weight);
        sums = vec_add(sums, weight);
    }
    return (dn_softmax_total){peak, fold_lanes(sums, false)};
}

/* One pass finds the piece, and only that is read again. */
static dn_largest find_largest(const float *x, size_t blocks)
{
    enum { PIECE = 16 * DN_BLOCK, VECTORS = DN_BLOCK / LANES };
    dn_largest found = {-INFINITY};
    vec unless_nan = vec_all(0);
    for (size_t first = 0; first < blocks * DN_BLOCK; first += PIECE) {
        vec peaks[VECTORS], floors[VECTORS];
        DN_UNROLL
        for (size_t v = 0; v < VECTORS; v++)
            peaks[v] = vec_all(-INFINITY), floors[v] = vec_all(0);
        for (size_t i = first; i < dn_min(first + PIECE, blocks * DN_BLOCK); i += DN_BLOCK) {
            DN_UNROLL
            for (size_t v = 0; v < VECTORS; v++) {
                vec value = vec_load(x + i + v * LANES);
                peaks[v] = vec_max(value, peaks[v]);
                /* Terms of one sign make no NaN of their own. */
                floors[v] = vec_add(floors[v], vec_min(vec_all(0), value));
            }
        }
        DN_UNROLL
        for (size_t v = 0; v < VECTORS; v++) {
            peaks[0] = vec_max(peaks[v], peaks[0]);
            unless_nan = vec_add(unless_nan, floors[v]);
        }
        float peak = fold_lanes(peaks[0], true);
        if (peak > found.value)
            found = (dn_largest){peak, first};
    }
    while (found.value > -INFINITY && x[found.index] != found.value)
        found.index++;
    found.saw_nan = isnan(fold_lanes(unless_nan, false));
    return found;
}

static void scale_by_sigmoid(float *x, const float *gate, size_t count)
{
    for (size_t i = 0; i < count; i += LANES)
        store_some(x + i,
                   times_sigmoid(load_some(x + i, count - i), load_some(gate + i, count - i)),
                   count - i);
}

static void activate(float *gate, const float *up, size_t count, dn_activation activation)
{
    for (size_t i = 0; i < count; i += LANES) {
        vec x = load_some(gate + i, count - i), y = up ? load_some(up + i, count - i) : vec_all(1);
        store_some(gate + i, activate_vector(x, y, activation), count - i);
    }
}

static void rms_norm(float *out, const float *x, const float *weight, size_t count, float epsilon)
{
    vec squares = vec_all(0);
    for (size_t i = 0; i < count; i += LANES) {
        vec value = load_some(x + i, count - i);
        squares = vec_fma(value, value, squares);
    }
    vec scale = vec_all(1 / sqrtf(fold_lanes(squares, false) / (float)count + epsilon));
    for (size_t i = 0; i < count; i += LANES) {
        vec scaled = vec_mul(load_some(x + i, count - i), scale);
        store_some(out + i, vec_mul(scaled, load_some(weight + i, count - i)), count - i);
    }
}

static void layer_norm(float *out, const float *x, const float *weight, const float *bias,
                       size_t count, float epsilon)
{
    const size_t body = count - count % LANES, tail = count - body;
    vec sums = tail ? load_some(x + body, tail) : vec_all(0);
    for (size_t i = 0; i < body; i += LANES)
        sums = vec_add(sums, vec_load(x + i));
    const vec mean = vec_all(fold_lanes(sums, false) / (float)count);

    /* Through memory, the lanes past the end become zeros again. */
    float last[LANES] = {0};
    if (tail)
        store_some(last, vec_sub(load_some(x + body, tail), mean), tail);
    vec squares = vec_mul(vec_load(last), vec_load(last));
    for (size_t i = 0; i < body; i += LANES) {
        vec centred = vec_sub(vec_load(x + i), mean);
        squares = vec_add(squares, vec_mul(centred, centred));
    }
    const vec scale = vec_all(1 / sqrtf(fold_lanes(squares, false) / (float)count + epsilon));
    for (size_t i = 0; i < body; i += LANES)
        vec_store(out + i, vec_fma(vec_mul(vec_sub(vec_load(x + i), mean), scale),
                                   vec_load(weight + i), vec_load(bias + i)));
    if (tail)
        store_some(out + body,
                   vec_fma(vec_mul(vec_load(last), scale), load_some(weight + body, tail),
                           load_some(bias + body, tail)),
                   tail);
}

static void clamp(float *x, size_t count, float least, float most)
{
    for (size_t i = 0; i < count; i += LANES)
        store_some(x + i,
                   vec_min(vec_all(most), vec_max(vec_all(least), load_some(x + i, count - i))),
                   count - i);
}

static void cap_values(float *x, size_t count, float cap)
{
    for (size_t i = 0; i < count; i += LANES) {
        vec value = load_some(x + i, count - i);
        vec rise = vec_exp(vec_min(vec_all(60), vec_mul(value, vec_all(2 / cap))));
        vec tanh = vec_div(vec_sub(rise, vec_all(1)), vec_add(rise, vec_all(1)));
        store_some(x + i, vec_mul(tanh, vec_all(cap)), count - i);
    }
}

static void blend(float *total, float keep, const float *part, float add, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        vec kept = vec_mul(load_some(total + i, count - i), vec_all(keep));
        vec sum = vec_fma(load_some(part + i, count - i), vec_all(add), kept);
        store_some(total + i, sum, count - i);
    }
}

static void add_elementwise(dn_kernels *kernels)
{
    kernels->feed = feed_blocks;
    kernels->finish = finish_tile;
    kernels->exponentiate = exponentiate;
    kernels->find_largest = find_largest;
    kernels->activate = activate;
    kernels->scale_by_sigmoid = scale_by_sigmoid;
    kernels->rms_norm = rms_norm;
    kernels->layer_norm = layer_norm;
    kernels->clamp = clamp;
    kernels->blend = blend;
    kernels->cap = cap_values;
    kernels->rotate = dn_rotate;
}

#endif
