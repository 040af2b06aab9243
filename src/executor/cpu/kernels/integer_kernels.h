/* Products of integer weights with int8 activations.
 *
 * The depth is cut into *chunks* of up to 256 columns. A chunk's sum is exact in integers, and is
 * then scaled into the floats. So unpacking first, or taking other tokens along, changes no bit.
 *
 * A token takes one *lane* of a tile, or two: the second holds what rounding left of the first. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_INTEGER_KERNELS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_INTEGER_KERNELS_H

#include "executor/cpu/kernels/coded_panel.h"
#include "executor/cpu/kernels/errands.h"
#include "quant/rounding.h"

enum {
    DN_MAX_INTEGER_CHUNK = DN_SPAN,
    DN_LINE_COLUMNS = 64, /* of one lane lie together: two blocks */
    /* How far a nibble's level may lie from the centre, so that half a block sums in 16 bits. */
    DN_MAX_LEVEL = 15,
    DN_UNPACKED_CENTRE = 128
};

/* How a matrix takes its activations. */
typedef struct {
    uint8_t planes;       /* lanes of a token */
    bool scales_blocks;   /* each block has a scale, and the chunk's is 1. Only for nibbles */
    bool widens;          /* codes take 16 bits: a block's even columns, then its odd ones */
    uint8_t level_centre; /* of the weights under multiply_levels */
    uint8_t byte_centre;  /* and under multiply_bytes */
    uint8_t plane_group;  /* not 0: a chunk is a block, and has dn_group_terms for such groups */
    bool has_minimums;
} dn_integer_recipe;

/* Sums begin at `start`, which takes the weights' centre off in the way that the tier needs. */
typedef struct {
    float scale;
    int32_t start;
} dn_block_terms;

typedef struct {
    float scale, sum; /* the second is of the codes, times any scales of their blocks */
    int32_t start;
} dn_chunk_terms;

/* In place of those, for weights in planes. */
typedef struct {
    float scale;
    union {
        int32_t start;
        float sum; /* with minimums: of the group's activations */
    } groups[2];
} dn_group_terms;

/* Some lanes of a tile of activations, from the start of a chunk and of a line on. */
typedef struct {
    dn_integer_recipe recipe;
    size_t chunk_blocks;
    size_t tile_lanes;
    char *codes;            /* [line][tile_lanes][DN_LINE_COLUMNS] */
    dn_block_terms *blocks; /* [block][tile_lanes] */
    dn_chunk_terms *chunks; /* [chunk][tile_lanes] */
} dn_lanes;

static inline size_t dn_line_bytes(dn_integer_recipe recipe)
{
    return (size_t)DN_LINE_COLUMNS << recipe.widens;
}

static inline char *dn_lane_block(const dn_lanes *x, size_t lane, size_t block)
{
    return x->codes +
           ((block / 2 * x->tile_lanes + lane) * 2 + block % 2) * (dn_line_bytes(x->recipe) / 2);
}

/* One token's floats, as the feed takes them. */
typedef struct {
    const float *values;
    size_t stride; /* from block to block */
    size_t blocks;
    size_t rotated_blocks; /* the first so many are still to be rotated */
    /* Codes are round(value / scale + zero), clamped. A scale of 0 asks for the largest magnitude
     * over 127. The scale becomes NaN where a value is not finite. */
    dn_int8_grid grid;
} dn_float_row;

/* Some blocks of neighbouring panels, which start with a chunk. */
typedef struct {
    const dn_coding *coding;
    dn_panel_map map;
    const char *first;
    size_t count, panel_bytes;
    size_t first_block, blocks;
} dn_coded_panels;

/* sums[token][panel * panel_rows + row], as for dn_tile. */
typedef struct {
    dn_coded_panels weights;
    /* Memory to prefetch beside the first panel, how far on the next one's lies, and how many
     * bytes of it go with a block. */
    const char *ahead;
    size_t ahead_apart, ahead_step;
    bool prefetches_near;
    dn_lanes x;
    size_t lanes;
    float *sums;
    size_t sums_stride;
    bool resume;
    dn_errands *errands; /* or NULL */
} dn_integer_tile;

typedef void dn_multiply_integers(const dn_integer_tile *tile);

typedef struct {
    /* Whether an instruction sums products of whole bytes. If not, multiply_bytes wants its
     * activations widened, and does not take unpacked nibbles. */
    bool dots_bytes;
    /* The most in a tile: of multiply_bytes, and of multiply_levels without and with
     * `scales_blocks`. */
    size_t byte_lanes, level_lanes, scaled_block_lanes;
    /* Of multiply_bytes, where one tile cannot hold them all: see int8/memory/24. */
    size_t split_byte_lanes;
    size_t many_lanes; /* from which on unpacking pays: see int4/memory */
    bool pairs_panels; /* a lone token reads two at once, for two streams */
    /* Weights are prefetched into the first-level cache, not the second. On Zen 5 that gains
     * int4/memory/1 and int8/memory/8 a seventh. Other cores have not been measured. */
    bool prefetches_near;

    /* Fills the first `planes` lanes of `to`. */
    void (*feed)(const dn_lanes *to, const dn_float_row *from);
    /* Bytes whose groups hold whole chunks. */
    dn_multiply_integers *multiply_bytes;
    /* The same bits on a matrix unit, for up to `tall_lanes` and chunks of whole lines; or NULL. */
    dn_multiply_integers *multiply_tall_bytes;
    size_t tall_lanes;
    /* Nibbles, or without `dots_bytes` their levels as bytes. */
    dn_multiply_integers *multiply_levels;
    /* Codes in planes, for up to `scaled_block_lanes`. Those with levels need `dots_bytes`. */
    dn_multiply_integers *multiply_planes;
    /* Writes one panel of nibbles as a panel of bytes, in the coding that dn_unpacked_coding gives.
     */
    void (*unpack)(char *out, const dn_panel_map *out_map, const dn_coded_panels *from);
} dn_integer_kernels;

/* Whether a nibble's scales change within a chunk, so that each block has a group's header. */
static inline bool dn_chunks_span_groups(const dn_coding *coding, size_t chunk)
{
    return coding->has_multiples || (coding->group && coding->group < chunk);
}

/* Where whole bytes can be multiplied, a level and its multiple become one. */
static inline dn_coding dn_unpacked_coding(dn_coding coding, size_t chunk, bool dots_bytes)
{
    coding.codes = DN_CODES_BYTE;
    if (coding.has_multiples && dots_bytes)
        return (dn_coding){DN_CODES_BYTE, DN_SCALES_BF16, DN_SPAN, .centre = DN_UNPACKED_CENTRE};
    if (!dn_chunks_span_groups(&coding, chunk))
        coding.group = chunk;
    return coding;
}

#endif
