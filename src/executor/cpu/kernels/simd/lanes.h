/* Vectors that are not full, and sums across one. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_LANES_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_LANES_H

#include <math.h>

/* Up to LANES values, then zeros. */
DN_INLINE vec load_some(const float *x, size_t count)
{
    if (count >= LANES)
        return vec_load(x);
    float lanes[LANES] = {0};
    memcpy(lanes, x, count * sizeof *x);
    return vec_load(lanes);
}

DN_INLINE void store_some(float *out, vec x, size_t count)
{
    if (count >= LANES) {
        vec_store(out, x);
        return;
    }
    float lanes[LANES];
    vec_store(lanes, x);
    memcpy(out, lanes, count * sizeof *out);
}

/* The largest of the lanes, or their sum, in the first. */
DN_INLINE vec fold_across(vec x, bool largest)
{
    DN_UNROLL
    for (int half = LANES / 2; half > 0; half /= 2)
        x = largest ? vec_max(x, vec_swap_lanes(x, half)) : vec_add(x, vec_swap_lanes(x, half));
    return x;
}

DN_INLINE float fold_lanes(vec x, bool largest)
{
    return fold_across(x, largest)[0];
}

#endif
