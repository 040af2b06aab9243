/* GGUF's quantised types. A block holds 32 or 256 neighbouring weights of a row, with their scales.
 */
#ifndef DUNLIN_QUANT_BLOCKS_H
#define DUNLIN_QUANT_BLOCKS_H

#include "quant/coding.h"

/* Where a block's codes and, with spans, its groups' multiples go. */
typedef struct {
    uint8_t *codes;
    int8_t *multiples, *minimum_multiples;
} dn_block_values;

typedef struct {
    const char *name;
    const char *format; /* for reports */
    dn_coding coding;
    void (*unpack)(const uint8_t *restrict block, dn_block_values to);
    size_t scale_at; /* in a block, where any minimum follows it */
    float factor;    /* of every weight; 0 is 1 */
} dn_block_format;

/* NULL for any other type. */
const dn_block_format *dn_block_format_named(const char *name);

#endif
