/* How a quantised matrix is stored. Every format is repacked, without loss, into one of these:
 *
 *     weight = ((value of the code - zero) * its group's scale + any minimum) * its row's factor
 */
#ifndef DUNLIN_QUANT_CODING_H
#define DUNLIN_QUANT_CODING_H

#include "base/numbers.h"

#include <stdbool.h>

typedef enum {
    DN_CODES_FP8,    /* E4M3, without the NaN codes; the zero is 0 */
    DN_CODES_BYTE,   /* the value is the byte itself, 0 to 255 */
    DN_CODES_NIBBLE, /* the value is table[code] */
    DN_CODE_KINDS
} dn_codes;

typedef enum {
    DN_SCALES_NONE, /* all 1 */
    DN_SCALES_F32,
    DN_SCALES_BF16,
    DN_SCALES_F16,
    DN_SCALES_E4M3,
    DN_SCALES_E8M0
} dn_scales;

enum {
    DN_GROUP_UNIT = 8,
    DN_SPAN = 256, /* columns whose scales are multiples of one */
    DN_SPAN_GROUP = 32
};

typedef struct {
    dn_codes codes;
    dn_scales scales;
    size_t group;      /* columns that share a scale: a multiple of DN_GROUP_UNIT, or 0 for all */
    bool has_zeros;    /* a byte for each row and group; without them every zero is `centre` */
    uint8_t centre;    /* not 0 for bytes and nibbles, also with zeros, unless with minimums */
    uint8_t table[16]; /* each at most 127, unless the executor takes planes */
    /* A promise that an executor may use or ignore: each scale is a whole multiple of a BF16 number
     * that its span shares, and the multiple times any weight's (value - zero) is within 127. Only
     * for nibbles without zeros, with BF16 scales for groups of DN_SPAN_GROUP. */
    bool has_multiples;
    /* Not 0: a promise that codes have only this many bits. Groups then have 32 columns, or 16 with
     * 2, 3 or 6 bits, and there are no zeros. */
    uint8_t bits;
    /* With `bits`: each group has one, of its scale's type. Only if the executor takes planes. */
    bool has_minimums;
    /* With `bits` and F32 scales, a promise like has_multiples: each scale is a whole multiple of
     * an F16 number that its span shares, and each minimum of a second one. */
    bool has_spans;
} dn_coding;

// clang-format off
#define DN_INT4_TABLE {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
/* Twice the values of E2M1, around 12. */
#define DN_FP4_TABLE {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0}
/* `--quantization int4`. Its levels are closer together near 0, and include it: the columns that
 * meet outliers have small weights, and even steps from a minimum cost a fifth more there. */
#define DN_INT4_AT_LOAD {DN_CODES_NIBBLE, DN_SCALES_BF16, DN_SPAN_GROUP, .centre = 16, \
    .table = {5, 7, 9, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 23, 25}, .has_multiples = true}
// clang-format on

static inline size_t dn_scale_bytes(dn_scales scales)
{
    return scales == DN_SCALES_NONE  ? 0
           : scales == DN_SCALES_F32 ? 4
           : scales < DN_SCALES_E4M3 ? 2
                                     : 1;
}

static inline float dn_load_scale(const void *values, size_t index, dn_scales scales)
{
    size_t bytes = dn_scale_bytes(scales);
    uint32_t bits = 0;
    for (size_t i = 0; i < bytes; i++)
        bits |= (uint32_t)((const uint8_t *)values)[index * bytes + i] << 8 * i;
    switch (scales) {
    case DN_SCALES_NONE:
        return 1;
    case DN_SCALES_F32:
        return dn_float_from_bits(bits);
    case DN_SCALES_BF16:
        return dn_from_bf16((uint16_t)bits);
    case DN_SCALES_F16:
        return dn_from_f16((uint16_t)bits);
    case DN_SCALES_E4M3:
        return dn_from_fp8((uint8_t)bits);
    case DN_SCALES_E8M0:
        break;
    }
    /* 2^-127 counts as 0: it only ever scales zeros, and is a slow denormal. */
    return dn_float_from_bits(bits << 23);
}

/* In a row. The last may be short. */
static inline size_t dn_groups_in(const dn_coding *coding, size_t columns)
{
    return coding->group ? dn_divide_up(columns, coding->group) : 1;
}

#endif
