/* Four floats in a NEON register, with the operations that avx2/vector.h describes. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_NEON_VECTOR_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_NEON_VECTOR_H

#include "executor/cpu/kernels/simd/inline.h"

#include <arm_neon.h>

typedef float32x4_t vec;
typedef int32x4_t ivec;
enum { LANES = 4, ACCUMULATORS = 24 };

#define vec_all vdupq_n_f32
#define vec_load vld1q_f32
#define vec_store vst1q_f32
#define vec_add vaddq_f32
#define vec_sub vsubq_f32
#define vec_mul vmulq_f32
#define vec_div vdivq_f32
#define vec_fma(a, b, sum) vfmaq_f32(sum, a, b)
#define vec_round vrndnq_f32

#define ivec_all vdupq_n_s32
#define ivec_load(at) ((ivec)vld1q_u8((const uint8_t *)(at)))
#define ivec_load_u16(at) ((ivec)vmovl_u16((uint16x4_t)vld1_u8((const uint8_t *)(at))))
#define ivec_load_table ivec_load
#define ivec_look_up(table, index) ((ivec)vqtbl1q_u8((uint8x16_t)(table), (uint8x16_t)(index)))
#define ivec_and vandq_s32
#define ivec_or vorrq_s32
#define ivec_shift_left(x, bits) ((ivec)((uint32x4_t)(x) << (bits)))
#define ivec_shift_right(x, bits) ((ivec)((uint32x4_t)(x) >> (bits)))
#define ivec_to_floats vcvtq_f32_s32
#define ivec_as_floats vreinterpretq_f32_s32

DN_INLINE vec vec_if_less(vec a, vec b, vec less, vec otherwise)
{
    return vbslq_f32(vcltq_f32(a, b), less, otherwise);
}

/* NEON's own minimum and maximum treat a NaN differently. */
DN_INLINE vec vec_min(vec a, vec b)
{
    return vec_if_less(a, b, a, b);
}

DN_INLINE vec vec_max(vec a, vec b)
{
    return vec_if_less(b, a, a, b);
}

DN_INLINE vec vec_swap_lanes(vec x, int distance)
{
    return distance == 1 ? vrev64q_f32(x) : vextq_f32(x, x, 2);
}

DN_INLINE vec vec_bits_to_exponent(vec x)
{
    return ivec_as_floats(ivec_shift_left(x, 23));
}

DN_INLINE vec vec_load_bf16(const void *pairs, int second)
{
    ivec bits = ivec_load(pairs);
    return ivec_as_floats(second ? ivec_and(bits, ivec_all(-65536)) : ivec_shift_left(bits, 16));
}

DN_INLINE vec vec_load_f16(const void *halves)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(halves)));
}

DN_INLINE vec vec_round_to_bf16(vec x)
{
    uint32x4_t bits = (uint32x4_t)x;
    bits += (bits >> 16 & 1) + 0x7fff;
    return (vec)((bits | ~vceqq_f32(x, x)) & 0xffff0000);
}

DN_INLINE void vec_store_bf16(void *out, vec x)
{
    vst1_u16(out, vshrn_n_u32((uint32x4_t)vec_round_to_bf16(x), 16));
}

DN_INLINE vec vec_load_fp8(const void *bytes, size_t half)
{
    int16x8_t bits = vshll_n_s8(vld1_s8(bytes), 7) & -0x4001;
    return vcvt_f32_f16(vreinterpret_f16_s16(half ? vget_high_s16(bits) : vget_low_s16(bits)));
}

DN_INLINE uint8x8_t load_four_bytes(const void *bytes)
{
    uint32_t four;
    memcpy(&four, bytes, sizeof four);
    return (uint8x8_t)vdup_n_u32(four);
}

DN_INLINE ivec ivec_load_u8(const void *bytes)
{
    return (ivec)vmovl_u16(vget_low_u16(vmovl_u8(load_four_bytes(bytes))));
}

DN_INLINE vec vec_load_i8(const void *bytes)
{
    return ivec_to_floats(vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)load_four_bytes(bytes)))));
}

DN_INLINE void vec_store_i8(void *out, vec x)
{
    int16x4_t words = vqmovn_s32(vcvtq_s32_f32(x));
    int32_t four = vget_lane_s32((int32x2_t)vqmovn_s16(vcombine_s16(words, words)), 0);
    memcpy(out, &four, sizeof four);
}

DN_INLINE ivec ivec_dot_words(ivec a, ivec b)
{
    int16x8_t left = (int16x8_t)a, right = (int16x8_t)b;
    return vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                      vmull_high_s16(left, right));
}

DN_INLINE ivec ivec_dot_pairs(ivec small, ivec signed_bytes)
{
    int8x16_t left = (int8x16_t)small, right = (int8x16_t)signed_bytes;
    return (ivec)vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)),
                            vmull_high_s8(left, right));
}

#define ivec_sum_pairs(words) vpaddlq_s16((int16x8_t)(words))

DN_INLINE ivec ivec_load_words(const void *bytes, size_t odd)
{
    uint16x8_t pairs = (uint16x8_t)ivec_load(bytes);
    return (ivec)(odd ? pairs >> 8 : pairs & 0xff);
}

DN_INLINE ivec ivec_load_nibbles(const void *bytes)
{
    uint8x8_t both = vld1_u8(bytes);
    return (ivec)vcombine_u8(both & 15, both >> 4);
}

DN_INLINE ivec ivec_zip(ivec a, ivec b, size_t second)
{
    uint8x16_t left = (uint8x16_t)a, right = (uint8x16_t)b;
    return (ivec)(second ? vzip2q_u8(left, right) : vzip1q_u8(left, right));
}

DN_INLINE void vec_transpose_bf16(char *out, const char *in, size_t stride)
{
    static const uint8_t swap[16] = {0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15};
    uint64x2_t first = (uint64x2_t)ivec_look_up(ivec_load(in), ivec_load(swap));
    uint64x2_t second = (uint64x2_t)ivec_look_up(ivec_load(in + stride), ivec_load(swap));
    vst1q_u8((uint8_t *)out, (uint8x16_t)vzip1q_u64(first, second));
    vst1q_u8((uint8_t *)out + stride, (uint8x16_t)vzip2q_u64(first, second));
}

#endif
