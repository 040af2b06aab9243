/* RoPE, and writing keys, values and queries as the products read them. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_WRITING_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_WRITING_H

#include "executor/cpu/kernels/simd/lanes.h"

#include <float.h>

DN_INLINE void rotate_halves(float *x, size_t count, size_t stride, const float *turn, size_t half,
                             size_t lanes)
{
    vec cosine = load_some(turn, lanes), sine = load_some(turn + half, lanes);
    for (; count > 0; count--, x += stride) {
        vec a = load_some(x, lanes), b = load_some(x + half, lanes);
        store_some(x, vec_sub(vec_mul(a, cosine), vec_mul(b, sine)), lanes);
        store_some(x + half, vec_add(vec_mul(b, cosine), vec_mul(a, sine)), lanes);
    }
}

DN_INLINE void rotate_neighbours(float *x, size_t count, size_t stride, const float *turn,
                                 size_t lanes)
{
    static const float signs[] = {-1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1};
    vec both = load_some(turn, lanes), swapped = vec_swap_lanes(both, 1), sign = vec_load(signs);
    vec cosine = vec_if_less(sign, vec_all(0), both, swapped);
    vec sine = vec_mul(vec_if_less(sign, vec_all(0), swapped, both), sign);
    for (; count > 0; count--, x += stride) {
        vec own = load_some(x, lanes);
        store_some(x, vec_add(vec_mul(own, cosine), vec_mul(vec_swap_lanes(own, 1), sine)), lanes);
    }
}

static void rotate_heads(float *x, size_t count, size_t stride, const float *turn, size_t dims,
                         bool interleaved)
{
    size_t end = interleaved ? dims : dims / 2, i = 0;
    for (; i + LANES <= end; i += LANES)
        if (interleaved)
            rotate_neighbours(x + i, count, stride, turn + i, LANES);
        else
            rotate_halves(x + i, count, stride, turn + i, end, LANES);
    if (i < end && interleaved)
        rotate_neighbours(x + i, count, stride, turn + i, end - i);
    else if (i < end)
        rotate_halves(x + i, count, stride, turn + i, end, end - i);
}

DN_INLINE vec magnitude_of(vec x)
{
    return ivec_as_floats(ivec_and((ivec)x, ivec_all(INT32_MAX)));
}

static float largest_finite_magnitude(const float *x, size_t count)
{
    vec peaks = vec_all(0), unless_finite = vec_all(0);
    for (size_t i = 0; i < count; i += LANES) {
        vec size = magnitude_of(load_some(x + i, count - i));
        peaks = vec_max(size, peaks);
        unless_finite = vec_add(unless_finite, vec_sub(size, size));
    }
    return fold_lanes(peaks, true) + fold_lanes(unless_finite, false);
}

/* The bits of dn_to_fp8, as signed numbers. Added to 2^20 times its binade, a magnitude is rounded
 * to eighths of that binade, which the sum's last bits count. */
DN_INLINE vec fp8_codes(vec x)
{
    vec size = vec_min(vec_all(448), magnitude_of(x));
    ivec binade = ivec_and((ivec)vec_max(size, vec_all(0x1p-6F)), ivec_all(0x7f800000));
    vec sum = vec_fma(ivec_as_floats(binade), vec_all(0x1p20F), size);
    vec code = vec_add(ivec_to_floats(ivec_and((ivec)sum, ivec_all(31))),
                       ivec_to_floats(ivec_shift_right(binade, 20)));
    return vec_fma(ivec_to_floats(ivec_shift_right((ivec)x, 31)), vec_all(-128),
                   vec_sub(code, vec_all(121 * 8)));
}

DN_INLINE void encode_vector(char *out, dn_float_type type, vec x, float scale)
{
    if (type == DN_F32)
        vec_store((void *)out, x);
    else if (type == DN_BF16)
        vec_store_bf16(out, x);
    else if (type == DN_FP8)
        vec_store_i8(out, fp8_codes(vec_div(x, vec_all(scale))));
    else
        vec_store_i8(out, vec_round(vec_div(x, vec_all(scale))));
}

DN_INLINE void put_key_as(dn_float_type type, dn_float_type operand, char *panel, size_t slot,
                          const float *x, size_t dims, float scale)
{
    const size_t bytes = dn_float_bytes(type);
    const size_t together = operand == DN_BF16 && bytes == 1 ? 1 : dn_page_depths(type, operand);
    panel += dn_page_index(type, operand, slot, 0) * bytes;
    for (size_t first = 0; first < dims; first += LANES, panel += LANES * bytes * DN_PAGE_LANES) {
        float codes[LANES];
        encode_vector((char *)codes, type, load_some(x + first, dims - first), scale);
        /* From memory, units move at the rate of stores; out of a register, at that of shuffles. */
        __asm__ volatile("" : "+m"(codes));
        DN_UNROLL
        for (size_t k = 0; k < LANES; k += together)
            memcpy(panel + dn_page_index(type, operand, 0, k) * bytes, (char *)codes + k * bytes,
                   together * bytes);
    }
}

/* Replaces one byte or one half of each word. */
DN_INLINE void put_field(char *words, ivec field, uint32_t mask, unsigned shift)
{
    ivec kept = ivec_and(ivec_load(words), ivec_all((int32_t) ~(mask << shift)));
    vec_store((void *)words, ivec_as_floats(ivec_or(kept, ivec_shift_left(field, shift))));
}

DN_INLINE void put_value_as(dn_float_type type, dn_float_type operand, char *panels, size_t slot,
                            const float *x, size_t dims, float scale)
{
    const size_t bytes = dn_float_bytes(type);
    for (size_t first = 0; first < dims; first += LANES) {
        vec value = load_some(x + first, dims - first);
        size_t lane = first % DN_PAGE_LANES;
        size_t at = dn_page_index(type, operand, lane, first - lane + slot) * bytes;
        char *words = panels + at - at % 4;
        if (type == DN_BF16) {
            put_field(words, ivec_shift_right((ivec)vec_round_to_bf16(value), 16), 0xffff,
                      (unsigned)(at % 4 * 8));
        } else if (operand == DN_BF16) {
            char codes[LANES];
            encode_vector(codes, type, value, scale);
            put_field(words, ivec_load_u8(codes), 0xff, (unsigned)(at % 4 * 8));
        } else {
            encode_vector(panels + at, type, value, scale);
        }
    }
}

/* Expands put(type, operand) for the form. Only AVX-512 multiplies bytes as BF16. */
#define WITH_CONSTANT_FORM(form, put)                                                              \
    if ((form)->type == DN_BF16)                                                                   \
        put(DN_BF16, DN_F32);                                                                      \
    else if ((form)->type == DN_F32)                                                               \
        put(DN_F32, DN_F32);                                                                       \
    else if (LANES == 16 && (form)->operand == DN_BF16 && (form)->type == DN_FP8)                  \
        put(DN_FP8, DN_BF16);                                                                      \
    else if (LANES == 16 && (form)->operand == DN_BF16)                                            \
        put(DN_I8, DN_BF16);                                                                       \
    else if ((form)->type == DN_FP8)                                                               \
        put(DN_FP8, DN_F32);                                                                       \
    else                                                                                           \
        put(DN_I8, DN_F32)

static void put_key(const dn_page_form *form, char *panels, size_t slot, const float *x,
                    size_t dims, float scale)
{
#define PUT(type, operand) put_key_as(type, operand, panels, slot, x, dims, scale)
    if (form->operand == DN_I8) {
        PUT(DN_I8, DN_I8);
        return;
    }
    WITH_CONSTANT_FORM(form, PUT);
#undef PUT
}

static void put_value(const dn_page_form *form, char *panels, size_t slot, const float *x,
                      size_t dims, float scale)
{
#define PUT(type, operand) put_value_as(type, operand, panels, slot, x, dims, scale)
    WITH_CONSTANT_FORM(form, PUT);
#undef PUT
}

/* Returns the sum of the codes, in int8. */
DN_INLINE float feed_query_as(char *out, size_t stride, dn_float_type operand, const float *query,
                              size_t dims, float factor)
{
    vec sums = vec_all(0);
    for (size_t first = 0; first < dims; first += DN_PAGE_LANES, out += stride) {
        DN_UNROLL
        for (size_t i = 0; i < DN_PAGE_LANES; i += LANES) {
            vec x = first + i < dims ? load_some(query + first + i, dims - first - i) : vec_all(0);
            x = vec_mul(x, vec_all(factor));
            encode_vector(out + i * dn_float_bytes(operand), operand, x, 1);
            sums = vec_add(sums, vec_round(x));
        }
    }
    return fold_lanes(sums, false);
}

static dn_query_grid feed_query(void *out, size_t stride, dn_float_type operand, const float *query,
                                size_t dims, float factor)
{
    if (operand == DN_BF16)
        feed_query_as(out, stride, DN_BF16, query, dims, factor);
    else if (operand == DN_F32)
        feed_query_as(out, stride, DN_F32, query, dims, factor);
    if (operand != DN_I8)
        return (dn_query_grid){0};
    float step = largest_finite_magnitude(query, dims) / 127 + FLT_MIN;
    if (isnan(step))
        return (dn_query_grid){step};
    return (dn_query_grid){step * factor,
                           (int32_t)feed_query_as(out, stride, DN_I8, query, dims, 1 / step)};
}

#endif
