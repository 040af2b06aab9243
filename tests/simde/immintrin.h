/* Stands in for the compiler's header when a tier is built for a CPU that lacks it: SIMDe, and
 * plain C for the intrinsics that SIMDe lacks or rounds differently from the hardware. */
#ifndef DUNLIN_TESTS_SIMDE_IMMINTRIN_H
#define DUNLIN_TESTS_SIMDE_IMMINTRIN_H

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#include "base/numbers.h"

#include <float.h>
#include <math.h>

/* SIMDe rounds the product before it adds. */
static inline __m256 plain_mm256_fmadd_ps(__m256 a, __m256 b, __m256 sum)
{
    for (int i = 0; i < 8; i++)
        sum[i] = fmaf(a[i], b[i], sum[i]);
    return sum;
}
#undef _mm256_fmadd_ps
#define _mm256_fmadd_ps plain_mm256_fmadd_ps

static inline __m512 plain_mm512_fmadd_ps(__m512 a, __m512 b, __m512 sum)
{
    for (int i = 0; i < 16; i++)
        sum[i] = fmaf(a[i], b[i], sum[i]);
    return sum;
}
#undef _mm512_fmadd_ps
#define _mm512_fmadd_ps plain_mm512_fmadd_ps

static inline __m512 plain_mm512_cvtph_ps(__m256i halves)
{
    __m256 parts[2] = {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                       _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
    return _mm512_loadu_ps(parts);
}
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps plain_mm512_cvtph_ps

static inline __m256i plain_mm512_cvtepi32_epi16(__m512i x)
{
    uint32_t wide[16];
    uint16_t narrow[16];
    memcpy(wide, &x, sizeof wide);
    for (int i = 0; i < 16; i++)
        narrow[i] = (uint16_t)wide[i];
    return _mm256_loadu_si256(narrow);
}
#undef _mm512_cvtepi32_epi16
#define _mm512_cvtepi32_epi16 plain_mm512_cvtepi32_epi16

static inline float without_denormal(float x)
{
    return fabsf(x) < FLT_MIN ? copysignf(0, x) : x;
}

/* The instruction adds a pair's second product first, and takes denormals for zeros. */
static inline __m512 plain_mm512_dpbf16_ps(__m512 sum, __m512 a, __m512 b)
{
    uint16_t left[32], right[32];
    memcpy(left, &a, sizeof left);
    memcpy(right, &b, sizeof right);
    for (int i = 31; i >= 0; i--)
        sum[i / 2] = without_denormal(fmaf(without_denormal(dn_from_bf16(left[i])),
                                           without_denormal(dn_from_bf16(right[i])),
                                           without_denormal(sum[i / 2])));
    return sum;
}
#define __m512bh __m512
#undef _mm512_dpbf16_ps
#define _mm512_dpbf16_ps plain_mm512_dpbf16_ps

#endif
