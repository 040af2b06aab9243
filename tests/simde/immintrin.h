/* Stands in for the compiler's header when a tier is built for a CPU that lacks it: SIMDe, and
 * plain C for the intrinsics that SIMDe lacks or rounds differently from the hardware. */
#ifndef DUNLIN_TESTS_SIMDE_IMMINTRIN_H
#define DUNLIN_TESTS_SIMDE_IMMINTRIN_H

#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#include "amx.h"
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

#ifndef _MM_FROUND_NO_EXC
#define _MM_FROUND_NO_EXC SIMDE_MM_FROUND_NO_EXC
#endif
/* SIMDe rounds halves away from zero. */
static inline __m256 plain_mm256_round_ps(__m256 x)
{
    for (int i = 0; i < 8; i++)
        x[i] = rintf(x[i]);
    return x;
}
#undef _mm256_round_ps
#define _mm256_round_ps(x, mode) plain_mm256_round_ps(x)

#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

static inline __m512i plain_mm512_widen(const void *narrow, size_t bytes, int is_signed)
{
    int32_t wide[16];
    for (size_t i = 0; i < 16; i++) {
        uint16_t bits = 0;
        memcpy(&bits, (const char *)narrow + i * bytes, bytes);
        wide[i] = is_signed ? (int8_t)bits : bits;
    }
    return _mm512_loadu_si512(wide);
}
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepi8_epi32(x) plain_mm512_widen((__m128i[]){x}, 1, 1)
#define _mm512_cvtepu8_epi32(x) plain_mm512_widen((__m128i[]){x}, 1, 0)
#define _mm512_cvtepu16_epi32(x) plain_mm512_widen((__m256i[]){x}, 2, 0)

static inline __m512 plain_mm512_cvtepi32_ps(__m512i x)
{
    int32_t whole[16];
    memcpy(whole, &x, sizeof whole);
    __m512 floats = _mm512_setzero_ps();
    for (int i = 0; i < 16; i++)
        floats[i] = (float)whole[i];
    return floats;
}
#undef _mm512_cvtepi32_ps
#define _mm512_cvtepi32_ps plain_mm512_cvtepi32_ps

static inline __m512i plain_mm512_cvtps_epi32(__m512 x)
{
    int32_t whole[16];
    for (int i = 0; i < 16; i++)
        whole[i] = (int32_t)lrintf(x[i]);
    return _mm512_loadu_si512(whole);
}
#undef _mm512_cvtps_epi32
#define _mm512_cvtps_epi32 plain_mm512_cvtps_epi32

/* Only rounding down, to whole numbers. */
static inline __m512 plain_mm512_reduce_ps(__m512 x)
{
    for (int i = 0; i < 16; i++)
        x[i] = isinf(x[i]) ? 0 : x[i] - floorf(x[i]);
    return x;
}
#undef _mm512_reduce_ps
#define _mm512_reduce_ps(x, mode) plain_mm512_reduce_ps(x)

static inline __m512 plain_mm512_scalef_ps(__m512 x, __m512 power)
{
    for (int i = 0; i < 16; i++)
        x[i] *= exp2f(floorf(power[i]));
    return x;
}
#undef _mm512_scalef_ps
#define _mm512_scalef_ps plain_mm512_scalef_ps

static inline __m256i plain_mm256_dpbusd_avx_epi32(__m256i sums, __m256i a, __m256i b)
{
    int32_t wide[8];
    uint8_t left[32];
    int8_t right[32];
    memcpy(wide, &sums, sizeof wide);
    memcpy(left, &a, sizeof left);
    memcpy(right, &b, sizeof right);
    for (int i = 0; i < 32; i++)
        wide[i / 4] += left[i] * right[i];
    return _mm256_loadu_si256(wide);
}
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 plain_mm256_dpbusd_avx_epi32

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

static inline __m512i plain_mm512_cvtne2ps_pbh(__m512 high, __m512 low)
{
    uint16_t rounded[32];
    for (int i = 0; i < 32; i++)
        rounded[i] = dn_to_bf16(without_denormal(i < 16 ? low[i] : high[i - 16]));
    return _mm512_loadu_si512(rounded);
}
#undef _mm512_cvtne2ps_pbh
#define _mm512_cvtne2ps_pbh plain_mm512_cvtne2ps_pbh

#define __m512bh __m512
#undef _mm512_dpbf16_ps
#define _mm512_dpbf16_ps plain_mm512_dpbf16_ps

#endif
