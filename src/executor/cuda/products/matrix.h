/* How a weight lies on the card.
 *
 * A matrix is a row of *strips* of 16 rows, each holding its values, then its scales, then its
 * rows' factors. For the tensor cores a strip is cut into *slabs* of columns, which are copied
 * whole, and values lie in the order of mma.sync's fragments: each lane reads 16 bytes in every
 * 512.
 *
 * Codes are widened to BF16 exactly, and scales are applied to the sums, in FP32. No scale is 0 or
 * under 2^-31 of its row's largest: such a group's codes are those of 0. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_MATRIX_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_MATRIX_H

#include "base/numbers.h"
#include "quant/rounding.h"

/* Templates take their sizes from these. */
#ifdef __cplusplus
#define DN_CONSTANT static constexpr
#else
#define DN_CONSTANT static const
#endif

enum {
    DN_STRIP_ROWS = 16,
    DN_STEP_COLUMNS = 16, /* of one mma.sync */
    DN_UNIT_BYTES = 512,  /* of one load by a warp */
    DN_PLAIN_COLUMNS = 8  /* that lie together in a row of a plain strip */
};

typedef enum {
    DN_PACKED_BF16,
    DN_PACKED_F16, /* multiplied as the sum of two BF16 values */
    DN_PACKED_FP8,
    DN_PACKED_FINE_FP8,
    DN_PACKED_BYTES,
    DN_PACKED_FINE_BYTES,
    DN_PACKED_NIBBLES,
    DN_PACKED_FINE_NIBBLES,
    /* These two have their scales multiplied into the BF16 values. For FP4 that is exact. Levels,
     * which come from a table and are made only at load, are rounded by it. */
    DN_PACKED_LEVELS,
    DN_PACKED_FP4,
    DN_TENSOR_PACKINGS,
    /* Any form, without tensor cores: [column / 8][row][8] values, and [group][row] F32 scales and
     * then zeros. */
    DN_PACKED_PLAIN = DN_TENSOR_PACKINGS,
    DN_PACKED_FLAT /* F32, row after row: vectors and routers */
} dn_packing;

/* A packing takes a new scale at most every `scale_columns`. Scales lie [column][row % 8][row / 8],
 * and the power of two of a row's largest goes into its factor. Four bytes are F32, with an
 * integer's zero point in the lowest. Two are BF16 times 2^126. One is an unsigned E5M3 whose
 * highest exponent stands for 1. */
typedef struct {
    int bits, slab_columns, scale_columns, scale_bytes;
} dn_packing_traits;

DN_CONSTANT dn_packing_traits DN_PACKINGS[DN_TENSOR_PACKINGS] = {
    {16, 64, 32, 0}, {16, 64, 32, 0}, {8, 128, 64, 4}, {8, 128, 32, 4}, {8, 128, 64, 4},
    {8, 128, 32, 4}, {4, 128, 64, 4}, {4, 128, 32, 4}, {4, 128, 32, 2}, {4, 128, 16, 1},
};

/* Integers are widened to this part of themselves, which the rows' factors make up for. */
enum { DN_INTEGER_DIVISOR = 64 };

typedef enum {
    DN_PLAIN_F32,
    DN_PLAIN_BF16,
    DN_PLAIN_F16,
    DN_PLAIN_FP8,
    DN_PLAIN_BYTES,
    DN_PLAIN_LEVELS
} dn_plain_values;

typedef struct {
    float least, most;
} dn_interval;

/* NaN stays. */
DN_PORTABLE float dn_clamped(float x, dn_interval clamp)
{
    return x < clamp.least ? clamp.least : x > clamp.most ? clamp.most : x;
}

/* What happens to a matrix's input first: its bounds, and then as in dn_weight_form. */
typedef struct {
    dn_rounding rounding;
    const uint32_t *order;
    bool rotated, is_bounded;
    dn_interval clamp;
} dn_input_recipe;

/* Kernels find these in a table, by the weight's id. */
typedef struct {
    const uint8_t *data; /* NULL if it has no rows */
    dn_packing packing;
    uint32_t rows, columns;
    uint32_t slabs; /* or for a plain one, eights of columns */
    /* Bytes of a strip, and offsets in it. Floats have no scales, and no factors: those are 0. */
    uint32_t strip_bytes, scales_at, zeros_at, factors_at;
    uint32_t slab_scale_bytes;
    uint32_t scale_step;  /* from slab to slab: the same, or 0 if all share their scales */
    uint32_t scale_shift; /* a scale serves `scale_columns` << this */
    uint32_t centre, levels[4];
    dn_plain_values plain_values;
    uint32_t plain_group; /* eights of columns that share a scale */
    dn_input_recipe recipe;
    dn_interval output_clamp; /* if its input is bounded */
} dn_cuda_matrix;

DN_PORTABLE uint32_t dn_plain_bits(dn_plain_values values)
{
    return values == DN_PLAIN_F32     ? 32
           : values < DN_PLAIN_FP8    ? 16
           : values < DN_PLAIN_LEVELS ? 8
                                      : 4;
}

#endif
