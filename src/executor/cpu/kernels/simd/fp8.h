/* FP8 weights as exact floats. A vector of codes is a pair of k for both halves of a panel. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_FP8_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_FP8_H

#include "executor/cpu/kernels/simd/shape.h"

DN_INLINE vec widen_pairs(ivec pairs, size_t second)
{
    return ivec_as_floats(second ? ivec_and(pairs, ivec_all(-65536)) : ivec_shift_left(pairs, 16));
}

/* A weight is fp8_column * FP8_BOOST * FP8_REST. The first factor goes to either side of a product,
 * and keeps that clear of denormals. The second goes to the scale. */
#ifdef DN_FP8_PAIRS
#define FP8_BOOST 1.0F
#define FP8_REST 1.0F

DN_INLINE vec fp8_column(ivec codes, size_t half, size_t second)
{
    return widen_pairs(DN_FP8_PAIRS(codes, half), second);
}
#else
#define FP8_BOOST 0x1p64F
#define FP8_REST 0x1p56F

/* The code's own bits, in a float's places. Conversions would take twice as long (fp8/l2/1). */
DN_INLINE vec fp8_column(ivec codes, size_t half, size_t second)
{
    const int below_top = (int)(24 - 16 * second - 8 * half);
    dn_dots top = (dn_dots)(below_top ? ivec_shift_left(codes, below_top) : codes);
    return ivec_as_floats(ivec_and((ivec)(top >> 4), ivec_all(INT32_MIN | 0x07f00000)));
}
#endif

DN_INLINE vec fp8_boosted(vec x)
{
    return FP8_BOOST == 1 ? x : vec_mul(x, vec_all(FP8_BOOST));
}

#endif
