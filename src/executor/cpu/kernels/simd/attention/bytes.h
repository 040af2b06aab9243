/* Scores of int8 keys and int8 queries, for a tier that has defined DN_DOT_BYTES. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_BYTES_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_BYTES_H

#include "executor/cpu/kernels/simd/attention/product.h"

/* What makes keys unsigned, where the instruction wants them so. */
#ifdef DN_DOT_IS_SIGNED
enum { KEY_OFFSET = 0 };
#else
enum { KEY_OFFSET = 128 };
#endif

DN_INLINE vec load_lanes(const char *strip, dn_float_type type, size_t vector, size_t turn)
{
    (void)type, (void)turn;
    return (vec)((dn_dots)ivec_load(strip + vector * sizeof(vec)) ^
                 (int32_t)(KEY_OFFSET * 0x01010101U));
}

DN_INLINE vec add_lanes_times(vec sum, vec lanes, vec x)
{
    return (vec)DN_DOT_BYTES((dn_dots)sum, (ivec)lanes, (ivec)x);
}

DN_INLINE vec finish_sum(vec sum, const dn_query_grid *grids, size_t row)
{
    return vec_mul(ivec_to_floats((ivec)((dn_dots)sum - KEY_OFFSET * grids[row].sum)),
                   vec_all(grids[row].step));
}

static void multiply_integer_keys(const dn_page_tile *tile)
{
    multiply_pages(tile, DN_I8, DN_I8);
}

static void add_integer_keys(dn_kernels *kernels)
{
    kernels->attention.integer_keys =
        (dn_page_form){DN_I8, DN_I8, multiply_integer_keys, .shrink = 1};
}

#endif
