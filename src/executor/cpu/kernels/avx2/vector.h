/* Eight floats in an AVX2 register. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_AVX2_VECTOR_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_AVX2_VECTOR_H

#include "executor/cpu/kernels/simd/inline.h"

#include <immintrin.h>

typedef __m256 vec;
enum { LANES = 8, ACCUMULATORS = 12 };

#define vec_all _mm256_set1_ps
#define vec_load _mm256_loadu_ps
#define vec_store _mm256_storeu_ps
#define vec_add _mm256_add_ps
#define vec_sub _mm256_sub_ps
#define vec_mul _mm256_mul_ps
#define vec_div _mm256_div_ps
#define vec_fma _mm256_fmadd_ps
/* Both give their second argument if either is NaN. */
#define vec_min _mm256_min_ps
#define vec_max _mm256_max_ps

/* a < b ? less : otherwise */
DN_INLINE vec vec_if_less(vec a, vec b, vec less, vec otherwise)
{
    return _mm256_blendv_ps(otherwise, less, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

/* Lane i gets lane i ^ `distance`. */
DN_INLINE vec vec_swap_lanes(vec x, int distance)
{
    __m256i lanes = _mm256_set_epi32(7, 6, 5, 4, 3, 2, 1, 0);
    return _mm256_permutevar8x32_ps(x, _mm256_xor_si256(lanes, _mm256_set1_epi32(distance)));
}

/* The float whose exponent field is the low bits of `x`. */
DN_INLINE vec vec_bits_to_exponent(vec x)
{
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(x), 23));
}

/* The first or second value of each pair of BF16s. */
DN_INLINE vec vec_load_bf16(const void *pairs, int second)
{
    __m256i bits = _mm256_loadu_si256(pairs);
    if (!second)
        return _mm256_castsi256_ps(_mm256_slli_epi32(bits, 16));
#ifdef DN_UNTUNED_KERNELS
    bits = _mm256_and_si256(bits, _mm256_set1_epi32(-65536));
#else
    /* Given a register for the mask, GCC spills a sum of the tallest tile. */
    static const __v8si mask = {-65536, -65536, -65536, -65536, -65536, -65536, -65536, -65536};
    __asm__("vpand %1, %0, %0" : "+x"(bits) : "m"(mask));
#endif
    return _mm256_castsi256_ps(bits);
}

DN_INLINE vec vec_load_f16(const void *halves)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

DN_INLINE vec vec_round_to_bf16(vec x)
{
    __m256i bits = _mm256_castps_si256(x);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
    vec rounded = _mm256_or_ps(_mm256_castsi256_ps(bits), _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    return _mm256_and_ps(rounded, _mm256_castsi256_ps(_mm256_set1_epi32(-65536)));
}

DN_INLINE void vec_store_bf16(void *out, vec x)
{
    __m256i bits = _mm256_srli_epi32(_mm256_castps_si256(vec_round_to_bf16(x)), 16);
    _mm_storeu_si128(
        out, _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1)));
}

DN_INLINE vec vec_round(vec x)
{
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

/* One half of 2 * LANES E4M3 values, DN_FP8_SHRINK times too small. */
DN_INLINE vec vec_load_fp8(const void *bytes, size_t half)
{
    __m256i bits = _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128(bytes)), 7);
    bits = _mm256_and_si256(bits, _mm256_set1_epi16(-0x4001));
    return _mm256_cvtph_ps(half ? _mm256_extracti128_si256(bits, 1) : _mm256_castsi256_si128(bits));
}

DN_INLINE vec vec_load_i8(const void *bytes)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes)));
}

/* Of whole numbers in int8's range. */
DN_INLINE void vec_store_i8(void *out, vec x)
{
    __m256i whole = _mm256_cvtps_epi32(x);
    __m128i narrow =
        _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    _mm_storel_epi64(out, _mm_packs_epi16(narrow, narrow));
}

/* The same lanes as integers. */
typedef __m256i ivec;

#define ivec_all _mm256_set1_epi32
#define ivec_load(at) _mm256_loadu_si256((const void *)(at))
#define ivec_load_u8(at) _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)(at)))
#define ivec_load_u16(at) _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(at)))
#define ivec_load_table(at) _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(at)))
#define ivec_look_up _mm256_shuffle_epi8
#define ivec_and _mm256_and_si256
#define ivec_or _mm256_or_si256
#define ivec_shift_left _mm256_slli_epi32
#define ivec_shift_right _mm256_srli_epi32
#define ivec_dot_words _mm256_madd_epi16
#define ivec_to_floats _mm256_cvtepi32_ps
#define ivec_as_floats _mm256_castsi256_ps

/* In each 16 bits, the dot product of two unsigned bytes, at most 127, with two signed ones. */
#define ivec_dot_pairs _mm256_maddubs_epi16
/* In each lane, the sum of its two 16-bit halves. */
#define ivec_sum_pairs(words) ivec_dot_words(words, _mm256_set1_epi16(1))

/* The even or odd bytes, as 16-bit values. */
DN_INLINE ivec ivec_load_words(const void *bytes, size_t odd)
{
    ivec pairs = ivec_load(bytes);
    return _mm256_srli_epi16(odd ? pairs : _mm256_slli_epi16(pairs, 8), 8);
}

/* Loads LANES * 2 bytes of nibbles as a byte each: all the low ones, then all the high ones. */
DN_INLINE ivec ivec_load_nibbles(const void *bytes)
{
    static const __m256i shifts = {0, 0, 0x400000004, 0x400000004};
    static const __m256i mask = {0x0f0f0f0f0f0f0f0f, 0x0f0f0f0f0f0f0f0f, 0x0f0f0f0f0f0f0f0f,
                                 0x0f0f0f0f0f0f0f0f};
    ivec both = ivec_load_table(bytes);
#ifdef DN_UNTUNED_KERNELS
    return ivec_and(_mm256_srlv_epi32(both, shifts), mask);
#else
    /* As in vec_load_bf16, the constants get no registers. */
    __asm__("vpsrlvd %1, %0, %0\n\tvpand %2, %0, %0" : "+x"(both) : "m"(shifts), "m"(mask));
    return both;
#endif
}

/* Interleaves the first or the second eight bytes of each 16-byte lane. */
DN_INLINE ivec ivec_zip(ivec a, ivec b, size_t second)
{
    return second ? _mm256_unpackhi_epi8(a, b) : _mm256_unpacklo_epi8(a, b);
}

/* The 16-bit values, each at most 255, of both: the reverse of ivec_zip with zeros. */
#define ivec_narrow _mm256_packus_epi16
#define ivec_store(at, x) _mm256_storeu_si256((void *)(at), x)

/* Reads LANES / 2 lines of BF16 pairs, [k pair][row][2], and writes [row pair][k][2]. */
DN_INLINE void vec_transpose_bf16(char *out, const char *in, size_t stride)
{
    const __m256i swap = _mm256_set_epi64x(0x0f0e0b0a0d0c0908, 0x0706030205040100,
                                           0x0f0e0b0a0d0c0908, 0x0706030205040100);
    __m256i lines[4];
    DN_UNROLL
    for (size_t i = 0; i < 4; i++)
        lines[i] = _mm256_shuffle_epi8(_mm256_loadu_si256((const void *)(in + i * stride)), swap);
    __m256i even01 = _mm256_unpacklo_epi64(lines[0], lines[1]);
    __m256i odd01 = _mm256_unpackhi_epi64(lines[0], lines[1]);
    __m256i even23 = _mm256_unpacklo_epi64(lines[2], lines[3]);
    __m256i odd23 = _mm256_unpackhi_epi64(lines[2], lines[3]);
    _mm256_storeu_si256((void *)out, _mm256_permute2x128_si256(even01, even23, 0x20));
    _mm256_storeu_si256((void *)(out + stride), _mm256_permute2x128_si256(odd01, odd23, 0x20));
    _mm256_storeu_si256((void *)(out + 2 * stride),
                        _mm256_permute2x128_si256(even01, even23, 0x31));
    _mm256_storeu_si256((void *)(out + 3 * stride), _mm256_permute2x128_si256(odd01, odd23, 0x31));
}

#endif
