/* The table of micro-kernels. Portable C fills it and each tier replaces what it does faster.
 * Kernels neither allocate nor start threads.
 *
 * A matrix is stored as panels of `panel_rows` output rows, with the rows in the vector lanes. So
 * every output is summed by one lane in the order of k, whatever tile or thread computes it. */
#ifndef DUNLIN_KERNELS_KERNELS_H
#define DUNLIN_KERNELS_KERNELS_H

#include "base/error.h"
#include "base/machine.h"
#include "base/numbers.h"

enum {
    DN_BLOCK = 32, /* depths are padded with zeros to whole blocks of this many values */
    DN_MAX_TILE_TOKENS = 12,
    DN_MIN_PANEL_ROWS = 16
};

/* Where value k of a row lies in a panel. BF16 keeps pairs of k together: one shift or mask then
 * widens a whole vector, and dot-product instructions take it as it is. */
static inline size_t dn_panel_index(dn_float_type type, size_t panel_rows, size_t row, size_t k)
{
    return type == DN_BF16 ? (k & ~(size_t)1) * panel_rows + row * 2 + (k & 1)
                           : k * panel_rows + row;
}

/* How activations are fed to a product. */
typedef enum {
    DN_FEED_F32,
    DN_FEED_ROUNDED, /* BF16 values, held as floats */
    DN_FEED_BF16     /* for multiply_bf16 */
} dn_feed;

static inline size_t dn_feed_bytes(dn_feed feed)
{
    return feed == DN_FEED_BF16 ? 2 : 4;
}

/* sums[token][panel * panel_rows + row] = the sum over k of x[token][k] * panel[row][k].
 * The depth comes in `runs` pieces, so that it can span the pages of a cache. */
typedef struct {
    const char *const *panels; /* [runs][panel_count] */
    /* Beside each panel, memory to prefetch: `ahead_step` bytes for every 64 that are read. */
    const char *const *ahead;
    size_t ahead_step;
    size_t panel_count, runs, blocks_per_run;
    const void *x; /* [block][tokens][DN_BLOCK] */
    size_t tokens; /* 1 to tile_tokens */
    float *sums;
    size_t sums_stride;
    bool resume; /* go on from `sums`, with the bits of one longer call */
} dn_tile;

typedef void dn_multiply(const dn_tile *tile);

typedef enum {
    DN_SILU,
    DN_GELU,
    DN_GELU_TANH,
    DN_GELU_QUICK,
    DN_RELU,
    DN_CLAMPED_SWIGLU
} dn_activation_kind;

typedef struct {
    dn_activation_kind kind;
    float limit; /* of DN_CLAMPED_SWIGLU */
} dn_activation;

/* A softmax's denominator is sum * exp(peak * scale). */
typedef struct {
    float peak, sum;
} dn_softmax_total;

typedef struct {
    const char *name;
    size_t panel_rows, tile_tokens;

    dn_multiply *multiply[DN_FLOAT_TYPES]; /* float activations, by the panels' type */
    dn_multiply *multiply_bf16;            /* both sides BF16; NULL without such an instruction */

    /* Converts whole blocks, placing them `stride` bytes apart. */
    void (*feed)(void *out, size_t stride, dn_feed feed, const float *x, size_t blocks);
    /* Feeds exp((score - peak) * scale) in the same way. Scores of -infinity give exact zeros, and
     * whole blocks of them change no bit of the total. A NaN reaches the sum. */
    dn_softmax_total (*exponentiate)(void *out, size_t stride, dn_feed feed, const float *scores,
                                     size_t blocks, float scale);
    /* gate = activation(gate) * up */
    void (*activate)(float *gate, const float *up, size_t count, dn_activation activation);
    void (*rms_norm)(float *out, const float *x, const float *weight, size_t count, float epsilon);
    /* total = total * keep + part * add */
    void (*blend)(float *total, float keep, const float *part, float add, size_t count);
    /* Rewrites the first `dims` values of DN_BLOCK BF16 keys, held as panels of keys, as panels of
     * dimensions. `dims` is a multiple of panel_rows; key panels are `key_depth` deep. */
    void (*transpose_bf16)(void *values, const void *keys, size_t key_depth, size_t dims);

    /* For measuring the machine. The first reads `bytes`, a multiple of 4096. The second does
     * independent multiply-adds from registers and returns how many operations that was. */
    float (*probe_read)(const void *memory, size_t bytes);
    double (*probe_arithmetic)(size_t rounds, dn_feed feed);
} dn_kernels;

static inline dn_multiply *dn_multiply_for(const dn_kernels *kernels, dn_float_type type,
                                           dn_feed feed)
{
    return feed == DN_FEED_BF16 ? kernels->multiply_bf16 : kernels->multiply[type];
}

/* The best tier that `cpu` runs, no higher than the one named by `cap`, which may be NULL. */
dunlin_status dn_kernels_for(dn_cpu_features cpu, const char *cap, dn_kernels *kernels,
                             dunlin_error *error);

dn_kernels dn_kernels_portable(void);
void dn_kernels_add_avx2(dn_kernels *kernels);
void dn_kernels_add_avx512(dn_kernels *kernels);
void dn_kernels_add_avx512bf16(dn_kernels *kernels);

#endif
