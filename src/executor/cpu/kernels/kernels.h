/* The table of micro-kernels. Portable C fills it and each tier replaces what it does faster.
 * Kernels neither allocate nor start threads.
 *
 * A matrix is stored as panels of `panel_rows` output rows, with the rows in the vector lanes. So
 * every output is summed by one lane in the order of k, whatever tile or thread computes it. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_KERNELS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_KERNELS_H

#include "base/error.h"
#include "base/machine.h"
#include "executor/cpu/kernels/attention_kernels.h"
#include "executor/cpu/kernels/coded_panel.h"
#include "executor/cpu/kernels/delta_rule.h"
#include "executor/cpu/kernels/integer_kernels.h"
#include "executor/cpu/kernels/low_rank_kernels.h"
#include "model/model.h"
#include "quant/rotation.h"

enum {
    DN_BLOCK = 32, /* depths are padded with zeros to whole blocks of this many values */
    DN_MAX_TILE_TOKENS = 12,
    DN_FUSED_TOKENS = 4,
    DN_FP8_SHRINK = 256, /* vec_load_fp8 reads values this many times too small */
    DN_MIN_PANEL_ROWS = 8,
    DN_PORTABLE_PANEL_ROWS = 16
};

/* Where value k of a row lies in a panel. BF16 keeps pairs of k together: one shift or mask then
 * widens a whole vector, and dot-product instructions take it as it is. */
static inline size_t dn_panel_index(dn_float_type type, size_t panel_rows, size_t row, size_t k)
{
    return type == DN_BF16 ? (k & ~(size_t)1) * panel_rows + row * 2 + (k & 1)
                           : k * panel_rows + row;
}

/* BF16 in 12 bits. For each pair of k, a panel has its values' low bytes and then a nibble for
 * each, which picks the high byte from a table. This is a value's place among the bytes, in the
 * order that interleaving within 16-byte lanes undoes. The first half of the places have the low
 * nibbles. */
static inline size_t dn_compact_place(size_t panel_rows, size_t row, size_t k)
{
    size_t half = panel_rows / 2;
    return row % half / 4 * 16 + row / half * 8 + row % 4 * 2 + k % 2;
}

enum { DN_COMPACT_PAIR_BYTES = 3 }; /* for each row */

/* How activations are fed to a product. */
typedef enum {
    DN_FEED_F32,
    DN_FEED_ROUNDED, /* BF16 values, held as floats */
    DN_FEED_BF16,    /* for multiply_bf16 */
    DN_FEED_INT8     /* in the layout of integer_kernels.h, whose feed alone writes it */
} dn_feed;

static inline size_t dn_feed_bytes(dn_feed feed)
{
    return feed == DN_FEED_INT8 ? 1 : feed == DN_FEED_BF16 ? 2 : 4;
}

/* sums[token][panel * panel_rows + row] = the sum over k of x[token][k] * panel[row][k]. */
typedef struct {
    const char *const *panels;
    /* Beside each panel, memory to prefetch: `ahead_step` bytes for every 64 that are read. */
    const char *const *ahead;
    size_t ahead_step;
    size_t panel_count, blocks;
    const void *x; /* [block][tokens][DN_BLOCK] */
    size_t tokens; /* 1 to tile_tokens */
    float *sums;
    size_t sums_stride;
    bool resume;               /* go on from `sums`, with the bits of one longer call */
    const uint8_t *high_bytes; /* the table of compact panels */
    /* If not NULL, a factor for each row. The call's own sums then start from 0, and join `sums` by
     * one multiply-add. */
    const float *scales;
    dn_errands *errands; /* or NULL */
} dn_tile;

typedef void dn_multiply(const dn_tile *tile);

/* As dn_tile, for some blocks of one quantised panel. */
typedef struct {
    const dn_coding *coding;
    dn_panel_map map;
    const char *panel, *ahead;
    size_t ahead_step; /* bytes to prefetch for every 64 of codes */
    size_t first_block, blocks;
    const void *x;
    size_t tokens;
    float *sums;
    size_t sums_stride;
    bool resume;
} dn_coded_tile;

typedef void dn_multiply_coded(const dn_coded_tile *tile);

/* out = activation(sums + bias), or if it `adds`, out += that * scale. */
typedef struct {
    const float *sums, *bias; /* the second may be NULL */
    size_t sums_stride, tokens, blocks;
    const dn_activation *activation; /* NULL: none */
    char *out;
    dn_feed feed;                    /* DN_FEED_F32 if it adds */
    size_t token_bytes, block_bytes; /* from one to the next */
    size_t ahead_bytes;              /* to the outputs to prefetch; 0: none */
    bool adds;
    float scale;
} dn_finishing;

/* A softmax's denominator is sum * exp(peak * scale). */
typedef struct {
    float peak, sum;
} dn_softmax_total;

/* The first of the largest values, among those that are not NaN. */
typedef struct {
    float value;
    size_t index; /* means nothing if the value is -infinity */
    bool saw_nan;
} dn_largest;

typedef struct {
    const char *name;
    bool needs_check; /* tests have no such hardware, so a model is checked when it opens */
    size_t panel_rows, tile_tokens;
    size_t wide_tile_tokens; /* the fastest tile when weights need no conversion */

    dn_multiply *multiply[DN_FLOAT_TYPES]; /* float activations, by the panels' type */
    dn_multiply *multiply_bf16;            /* both sides BF16; NULL without such an instruction */
    size_t bf16_tile_tokens;               /* the tile of all products with BF16 activations */

    /* For compact panels; NULL in tiers that keep BF16 as it is. `compact` rewrites a block,
     * perhaps in place, for a table of the eight high bytes from `least_high` on and then their
     * negatives. Other values become the table's first, and it returns their pairs of k, as bits.
     */
    dn_multiply *multiply_compact, *multiply_compact_bf16;
    /* Writes a plain panel of F32 or BF16. */
    void (*unpack_compact)(void *out, dn_float_type type, const char *panel,
                           const uint8_t *high_bytes, size_t blocks);
    uint32_t (*compact)(char *out, const char *block, uint8_t least_high);

    /* Codes can be multiplied by their exact values, and a group's sum then by its scale. These
     * take the codes of one group of FP8 panels, the first for up to DN_FUSED_TOKENS. NULL: there
     * is no such product. */
    dn_multiply *multiply_fp8, *multiply_fp8_bf16;
    /* Write those values as a plain panel: FP8 as F32, and any codes as BF16. */
    void (*unpack_fp8)(void *out, const dn_coded_tile *tile);
    void (*unpack_codes_bf16)(void *out, const dn_coded_tile *tile);
    /* The scales that go with them, at the tile's first block, for panels `panel_bytes` apart. */
    void (*read_scales)(float *out, const dn_coded_tile *tile, dn_feed feed, size_t panels,
                        size_t panel_bytes);

    /* Both write F32 panels, whose products have the bits of those that convert as they go. */
    void (*widen)(float *out, const char *panel, dn_float_type type, size_t blocks);
    void (*decode)(float *out, const dn_coded_tile *tile);
    void (*decode_planes)(float *out, const dn_coded_tile *tile);
    /* Float activations, up to DN_FUSED_TOKENS. NULL: decode first. */
    dn_multiply_coded *multiply_codes;
    dn_integer_kernels integers;
    dn_low_rank_kernels low_rank;

    /* Converts whole blocks, placing them `stride` bytes apart. */
    void (*feed)(void *out, size_t stride, dn_feed feed, const float *x, size_t blocks);
    /* The same sooner for DN_FEED_BF16, or NULL. It may give 0 for a denormal. */
    void (*feed_bf16)(void *out, size_t stride, const float *x, size_t blocks);
    /* The bits of blend, activate and those feeds in one pass, or NULL. */
    void (*finish)(const dn_finishing *job);
    /* Writes exp((score - peak) * scale). Scores of -infinity give exact zeros, and whole blocks of
     * them change no bit of the total. A NaN reaches the sum. */
    dn_softmax_total (*exponentiate)(float *out, const float *scores, size_t blocks, float scale);
    dn_largest (*find_largest)(const float *x, size_t blocks);
    /* gate = activation(gate) * up. NULL stands for ones. */
    void (*activate)(float *gate, const float *up, size_t count, dn_activation activation);
    void (*scale_by_sigmoid)(float *x, const float *gate, size_t count);
    void (*rms_norm)(float *out, const float *x, const float *weight, size_t count, float epsilon);
    void (*layer_norm)(float *out, const float *x, const float *weight, const float *bias,
                       size_t count, float epsilon);
    void (*clamp)(float *x, size_t count, float least, float most); /* which keeps a NaN */
    /* total = total * keep + part * add */
    void (*blend)(float *total, float keep, const float *part, float add, size_t count);
    void (*cap)(float *x, size_t count, float cap); /* x = cap * tanh(x / cap) */
    void (*rotate)(float *x, size_t count);         /* dn_rotate */

    dn_attention_kernels attention;
    void (*delta_rule)(const dn_delta_run *run);
    /* Writes the SiLU of each channel's sum, and returns the sum of their squares. */
    float (*convolve)(float *out, const dn_convolution *window);

    /* For measuring the machine. The first reads `bytes`, a multiple of 4096. The second does
     * independent multiply-adds from registers and returns how many operations that was. */
    float (*probe_read)(const void *memory, size_t bytes, bool prefetch);
    double (*probe_arithmetic)(size_t rounds, dn_feed feed);
    /* The same with the instructions of the integer products. NULL without vectors. */
    double (*probe_integers)(size_t rounds, dn_codes codes);
} dn_kernels;

static inline dn_multiply *dn_multiply_for(const dn_kernels *kernels, dn_float_type type,
                                           dn_feed feed)
{
    return feed == DN_FEED_BF16 ? kernels->multiply_bf16 : kernels->multiply[type];
}

/* Of all architectures, from "portable" to a NULL. */
extern const char *const dn_tier_names[];

/* The best tier that `cpu` runs, no higher than the one named by `cap`, which may be NULL. */
dunlin_status dn_kernels_for(dn_cpu_features cpu, const char *cap, dn_kernels *kernels,
                             dunlin_error *error);

dn_kernels dn_kernels_portable(void);
void dn_kernels_add_portable_codes(dn_kernels *kernels);
void dn_kernels_add_portable_delta_rule(dn_kernels *kernels);
void dn_kernels_add_portable_integers(dn_kernels *kernels);
void dn_kernels_add_portable_planes(dn_kernels *kernels);
void dn_kernels_add_avx2(dn_kernels *kernels);
void dn_kernels_add_avxvnni(dn_kernels *kernels);
void dn_kernels_add_avx512(dn_kernels *kernels);
void dn_kernels_add_avx512vnni(dn_kernels *kernels);
void dn_kernels_add_avx512bf16(dn_kernels *kernels);
void dn_kernels_add_amx(dn_kernels *kernels);
void dn_kernels_add_neon(dn_kernels *kernels);
void dn_kernels_add_neondot(dn_kernels *kernels);
void dn_kernels_add_neoni8mm(dn_kernels *kernels);
void dn_kernels_add_neonbf16(dn_kernels *kernels);

#endif
