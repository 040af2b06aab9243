/* Attention with queries and weights in BF16, for a tier that has defined dot_pairs. It also
 * defines weight_of and round_to_pairs, and may define DN_BYTE_PAIRS(codes, type, odd), which makes
 * BF16s of the even or odd bytes. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_PAIRS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_PAIRS_H

#include "executor/cpu/kernels/simd/attention/product.h"
#include "executor/cpu/kernels/simd/attention/softmax.h"

/* Two vectors as BF16s, in order. */
DN_INLINE vec round_to_pairs(vec first, vec second);

DN_INLINE vec load_lanes(const char *strip, dn_float_type type, size_t vector, size_t turn)
{
    (void)type, (void)turn;
#ifdef DN_BYTE_PAIRS
    if (type != DN_BF16)
        return ivec_as_floats(DN_BYTE_PAIRS(ivec_load(strip), type, vector));
#endif
    return ivec_as_floats(ivec_load(strip + vector * sizeof(vec)));
}

DN_INLINE vec add_lanes_times(vec sum, vec lanes, vec x)
{
    return dot_pairs(lanes, x, sum);
}

DN_INLINE vec finish_sum(vec sum, const dn_query_grid *grids, size_t row)
{
    (void)grids, (void)row;
    return sum;
}

DN_INLINE vec store_weights(char *out, vec first, vec second, vec sums)
{
    int32_t two_ones = 0x3f803f80;
    /* GCC 12 for Arm would load this constant as F16. */
    __asm__("" : "+r"(two_ones));
    vec weights = round_to_pairs(first, second);
    vec_store((void *)out, weights);
    return dot_pairs(weights, ivec_as_floats(ivec_all(two_ones)), sums);
}

static void multiply_bf16_pages(const dn_page_tile *tile)
{
    multiply_pages(tile, DN_BF16, DN_BF16);
}

static void softmax_in_pairs(const dn_softmax_tile *tile)
{
    softmax_tile(tile, DN_BF16);
}

#ifdef DN_BYTE_PAIRS
static void multiply_fp8_pages(const dn_page_tile *tile)
{
    multiply_pages(tile, DN_FP8, DN_BF16);
}

static void multiply_i8_pages(const dn_page_tile *tile)
{
    multiply_pages(tile, DN_I8, DN_BF16);
}

DN_INLINE void widen_pages(float *out, const char *panels, size_t blocks, dn_float_type type)
{
    for (size_t at = 0; at < blocks * DN_PAGE_BLOCK; at += sizeof(vec), out += STRIP_LANES) {
        vec even = load_lanes(panels + at, type, 0, 0), odd = load_lanes(panels + at, type, 1, 0);
        vec_store(out, even);
        vec_store(out + LANES, odd);
    }
}

static void widen_fp8_pages(void *out, const char *panels, size_t blocks)
{
    widen_pages(out, panels, blocks, DN_FP8);
}

static void widen_i8_pages(void *out, const char *panels, size_t blocks)
{
    widen_pages(out, panels, blocks, DN_I8);
}
#endif

static void add_attention_in_pairs(dn_kernels *kernels)
{
    dn_page_form *forms = kernels->attention.rounding;
    forms[DN_BF16] =
        (dn_page_form){DN_BF16, DN_BF16, multiply_bf16_pages, softmax_in_pairs, .shrink = 1};
#ifdef DN_BYTE_PAIRS
    forms[DN_FP8] = (dn_page_form){
        DN_FP8, DN_BF16, multiply_fp8_pages, softmax_in_pairs, widen_fp8_pages, multiply_bf16_pages,
        1};
    forms[DN_I8] = (dn_page_form){
        DN_I8, DN_BF16, multiply_i8_pages, softmax_in_pairs, widen_i8_pages, multiply_bf16_pages,
        1};
#endif
}

#endif
