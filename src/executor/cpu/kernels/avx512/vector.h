/* Sixteen floats in an AVX-512 register, with the operations that avx2/vector.h describes. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_AVX512_VECTOR_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_AVX512_VECTOR_H

#include "executor/cpu/kernels/simd/inline.h"

#include <immintrin.h>

typedef __m512 vec;
enum { LANES = 16, ACCUMULATORS = 24 };

#define vec_all _mm512_set1_ps
#define vec_load _mm512_loadu_ps
#define vec_store _mm512_storeu_ps
#define vec_add _mm512_add_ps
#define vec_sub _mm512_sub_ps
#define vec_mul _mm512_mul_ps
#define vec_div _mm512_div_ps
#define vec_fma _mm512_fmadd_ps
#define vec_min _mm512_min_ps
#define vec_max _mm512_max_ps

DN_INLINE vec vec_if_less(vec a, vec b, vec less, vec otherwise)
{
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, less);
}

DN_INLINE vec vec_swap_lanes(vec x, int distance)
{
    __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    return _mm512_permutexvar_ps(_mm512_xor_si512(lanes, _mm512_set1_epi32(distance)), x);
}

DN_INLINE vec vec_bits_to_exponent(vec x)
{
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(x), 23));
}

DN_INLINE vec vec_load_bf16(const void *pairs, int second)
{
    __m512i bits = _mm512_loadu_si512(pairs);
    return _mm512_castsi512_ps(second ? _mm512_and_si512(bits, _mm512_set1_epi32(-65536))
                                      : _mm512_slli_epi32(bits, 16));
}

DN_INLINE vec vec_load_f16(const void *halves)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

DN_INLINE vec vec_round_to_bf16(vec x)
{
    __m512i bits = _mm512_castps_si512(x);
    __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
    bits = _mm512_add_epi32(bits, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)));
    bits = _mm512_mask_blend_epi32(_mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q), bits,
                                   _mm512_set1_epi32(-1));
    return _mm512_castsi512_ps(_mm512_and_si512(bits, _mm512_set1_epi32(-65536)));
}

DN_INLINE void vec_store_bf16(void *out, vec x)
{
    __m512i bits = _mm512_srli_epi32(_mm512_castps_si512(vec_round_to_bf16(x)), 16);
    _mm256_storeu_si256(out, _mm512_cvtepi32_epi16(bits));
}

DN_INLINE vec vec_round(vec x)
{
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

DN_INLINE vec vec_load_fp8(const void *bytes, size_t half)
{
    __m512i bits = _mm512_slli_epi16(_mm512_cvtepi8_epi16(_mm256_loadu_si256(bytes)), 7);
    bits = _mm512_and_si512(bits, _mm512_set1_epi16(-0x4001));
    return _mm512_cvtph_ps(half ? _mm512_extracti64x4_epi64(bits, 1)
                                : _mm512_castsi512_si256(bits));
}

DN_INLINE vec vec_load_i8(const void *bytes)
{
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes)));
}

DN_INLINE void vec_store_i8(void *out, vec x)
{
    _mm_storeu_si128(out, _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(x)));
}

typedef __m512i ivec;

#define ivec_all _mm512_set1_epi32
#define ivec_load(at) _mm512_loadu_si512((const void *)(at))
#define ivec_load_u8(at) _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)(at)))
#define ivec_load_u16(at) _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(at)))
#define ivec_load_table(at) _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)(at)))
#define ivec_look_up _mm512_shuffle_epi8
#define ivec_and _mm512_and_si512
#define ivec_or _mm512_or_si512
#define ivec_shift_left _mm512_slli_epi32
#define ivec_shift_right _mm512_srli_epi32
#define ivec_dot_words _mm512_madd_epi16
#define ivec_to_floats _mm512_cvtepi32_ps
#define ivec_as_floats _mm512_castsi512_ps

#define ivec_dot_pairs _mm512_maddubs_epi16
#define ivec_sum_pairs(words) ivec_dot_words(words, _mm512_set1_epi16(1))

DN_INLINE ivec ivec_load_words(const void *bytes, size_t odd)
{
    ivec pairs = ivec_load(bytes);
    return _mm512_srli_epi16(odd ? pairs : _mm512_slli_epi16(pairs, 8), 8);
}

/* Leaves other bits above each nibble. */
DN_INLINE ivec ivec_spread_nibbles(const void *bytes)
{
    const ivec shifts = _mm512_set_epi32(4, 4, 4, 4, 4, 4, 4, 4, 0, 0, 0, 0, 0, 0, 0, 0);
    return _mm512_srlv_epi32(_mm512_broadcast_i64x4(_mm256_loadu_si256(bytes)), shifts);
}

#define ivec_load_nibbles(bytes) ivec_and(ivec_spread_nibbles(bytes), ivec_all(0x0f0f0f0f))

DN_INLINE ivec ivec_zip(ivec a, ivec b, size_t second)
{
    return second ? _mm512_unpackhi_epi8(a, b) : _mm512_unpacklo_epi8(a, b);
}

/* The even or odd bytes, which are E4M3 values, as BF16s. A table has the subnormal ones, since
 * Intel's cores take a hundred cycles to multiply by a denormal. */
DN_INLINE ivec ivec_fp8_pairs(ivec codes, size_t odd)
{
    static const uint16_t subnormals[] = {0,      0x3b00, 0x3b80, 0x3bc0,
                                          0x3c00, 0x3c20, 0x3c40, 0x3c60};
    ivec low = odd ? _mm512_srli_epi16(codes, 8) : codes;
    ivec size = _mm512_slli_epi16(ivec_and(low, _mm512_set1_epi16(0x7f)), 4);
    size = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(low, _mm512_set1_epi16(0x78)),
                                   _mm512_permutexvar_epi16(low, ivec_load_table(subnormals)),
                                   _mm512_add_epi16(size, _mm512_set1_epi16(120 << 7)));
    ivec high = odd ? codes : _mm512_slli_epi16(codes, 8);
    return ivec_or(size, ivec_and(high, _mm512_set1_epi16(INT16_MIN)));
}
#define DN_FP8_PAIRS ivec_fp8_pairs

#define ivec_narrow _mm512_packus_epi16
#define ivec_store(at, x) _mm512_storeu_si512((void *)(at), x)

DN_INLINE void vec_transpose_bf16(char *out, const char *in, size_t stride)
{
    const __m512i swap = _mm512_set4_epi32(0x0f0e0b0a, 0x0d0c0908, 0x07060302, 0x05040100);
    const __m512i low = _mm512_set_epi64(11, 3, 10, 2, 9, 1, 8, 0);
    const __m512i high = _mm512_set_epi64(15, 7, 14, 6, 13, 5, 12, 4);
    __m512i lines[8], zipped[8];
    DN_UNROLL
    for (size_t i = 0; i < 8; i++)
        lines[i] = _mm512_shuffle_epi8(_mm512_loadu_si512(in + i * stride), swap);
    /* Three perfect shuffles transpose eight lines of eight 64-bit units. */
    DN_UNROLL
    for (size_t round = 0; round < 3; round++) {
        DN_UNROLL
        for (size_t i = 0; i < 4; i++) {
            zipped[2 * i] = _mm512_permutex2var_epi64(lines[i], low, lines[i + 4]);
            zipped[2 * i + 1] = _mm512_permutex2var_epi64(lines[i], high, lines[i + 4]);
        }
        DN_UNROLL
        for (size_t i = 0; i < 8; i++)
            lines[i] = zipped[i];
    }
    DN_UNROLL
    for (size_t i = 0; i < 8; i++)
        _mm512_storeu_si512(out + i * stride, lines[i]);
}

#endif
