/* The kernels that write and read pages of keys and values.
 *
 * A page holds one head as *panels* of DN_PAGE_LANES lanes. Its keys are one panel with a token in
 * each lane. Its values are a panel for each 32 dimensions, with a dimension in each lane. So both
 * of attention's products sum each result in one lane, in a fixed order. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_ATTENTION_KERNELS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_ATTENTION_KERNELS_H

#include "base/numbers.h"

enum {
    DN_PAGE_LANES = 32,
    DN_PAGE_BLOCK = DN_PAGE_LANES * DN_PAGE_LANES, /* numbers; a panel is padded to whole blocks */
    DN_SEGMENT_PAGES = 8,
    DN_SEGMENT_KEYS = DN_SEGMENT_PAGES * DN_PAGE_LANES,
    DN_MAX_TILE_ROWS = 12
};

/* What a query knows after some keys is a *state*: these, and from DN_STATE_VALUES on the weighted
 * sum of values. A key weighs 2^(score - shift). The shift is whole, so merging scales exactly. */
enum { DN_STATE_SHIFT, DN_STATE_SUM, DN_STATE_VALUES = 16 };
#define DN_NO_SHIFT (-0x1p127F) /* before any key */

/* Pages that will soon be read, to fetch while others are multiplied. 2^slowness tiles take a share
 * of each block. */
typedef struct {
    const char *const *pages; /* one beside each of the tile's */
    size_t block_bytes;
    unsigned slowness, share;
} dn_pages_ahead;

/* Of a query in int8: what a code is worth, and the sum of its codes. */
typedef struct {
    float step;
    int32_t sum;
} dn_query_grid;

/* Queries times the keys of some pages, or weights times their values. */
typedef struct {
    const char *const *pages; /* the keys or the values of each */
    size_t page_count, blocks;
    size_t padding; /* depths at the end where `x` has only zeros, which it may leave out */
    bool of_values;
    size_t rows;   /* 1 to tile_rows */
    const void *x; /* [block of dimensions, or page][row][DN_PAGE_LANES] */
    const dn_query_grid *grids;
    float *sums; /* for each row: [page, or block of dimensions][DN_PAGE_LANES] */
    size_t sums_stride;
    dn_pages_ahead ahead;
} dn_page_tile;

typedef void dn_multiply_pages(const dn_page_tile *tile);

/* Turns a tile's scores into weights, and starts its states. A key that a row does not see weighs
 * exactly 0 whatever its score and scales, and a page of such keys changes no bit. A NaN that it
 * sees reaches its sum. */
typedef struct {
    float *scores; /* [row][DN_SEGMENT_KEYS]; it may change them */
    size_t rows, page_count;
    /* For each page: a word for each row with a bit for each key that it sees, or NULL for all. */
    const uint32_t *const *seen;
    /* For each page, what its keys' scores and then their weights are multiplied by; or NULL. */
    const float *const *key_scales, *const *value_scales;
    void *weights; /* [page][row][DN_PAGE_LANES] */
    float *states;
    size_t state_stride;
} dn_softmax_tile;

/* How numbers of one type lie in a panel, and the kernels that read them. */
typedef struct {
    dn_float_type type, operand; /* the second is of queries or weights: F32, BF16 or I8 */
    dn_multiply_pages *multiply;
    void (*softmax)(const dn_softmax_tile *tile); /* which writes such an operand; none for I8 */
    /* For one-byte types with a float operand. The first writes BF16 panels, which the second
     * multiplies to the same bits. */
    void (*widen)(void *out, const char *panels, size_t blocks);
    dn_multiply_pages *multiply_widened;
    unsigned shrink; /* the kernels read numbers this many times too small */
} dn_page_form;

/* The depths that lie together in a lane, as an instruction takes them. */
static inline size_t dn_page_depths(dn_float_type type, dn_float_type operand)
{
    return operand == DN_I8 ? 4 : type == DN_BF16 || operand == DN_BF16 ? 2 : 1;
}

/* Where depth k of a lane lies in a panel. Bytes that become pairs of BF16s alternate between the
 * two halves of the lanes. */
static inline size_t dn_page_index(dn_float_type type, dn_float_type operand, size_t lane, size_t k)
{
    size_t depths = dn_page_depths(type, operand), inner = k & (depths - 1);
    return (k - inner) * DN_PAGE_LANES + (operand == DN_BF16 && type != DN_BF16
                                              ? lane % 16 * 4 + inner * 2 + lane / 16
                                              : lane * depths + inner);
}

/* Writes one token's key or value. One-byte types hold x / scale. */
typedef void dn_put_token(const dn_page_form *form, char *panels, size_t slot, const float *x,
                          size_t dims, float scale);

typedef struct {
    size_t tile_rows;
    /* By the cache's type. The second set rounds its operand, and lacks `multiply` where that would
     * be no faster. So may the third, which is for int8 keys. */
    dn_page_form exact[DN_VALUE_TYPES], rounding[DN_VALUE_TYPES], integer_keys;

    /* Rotates `count` heads that lie `stride` apart. `turn` has the cosines where a head has the
     * first values of its pairs, and the sines where it has the second. */
    void (*rotate)(float *x, size_t count, size_t stride, const float *turn, size_t dims,
                   bool interleaved);
    float (*largest_magnitude)(const float *x, size_t count); /* NaN unless all are finite */
    dn_put_token *put_key, *put_value;
    /* Writes query * factor as blocks of DN_PAGE_LANES that lie `stride` bytes apart. */
    dn_query_grid (*feed_query)(void *out, size_t stride, dn_float_type operand, const float *query,
                                size_t dims, float factor);
    /* Rewrites the first blocks of a panel of BF16 keys as values. */
    void (*transpose)(void *values, const void *keys, size_t blocks);
    /* Adds each state of `parts` to one of `totals`. Both are `stride` floats long. */
    void (*merge)(float *totals, const float *parts, size_t rows, size_t stride);
} dn_attention_kernels;

/* Sets a total's shift and sum for merging a part, and gives the factors of both their values. */
static inline void dn_merge_headers(float *total, const float *part, float factors[2])
{
    enum { LEAST_POWER = -87 }; /* which keeps denormals, slow on many CPUs, out of the sums */
    float shifts[] = {total[DN_STATE_SHIFT], part[DN_STATE_SHIFT]};
    float shift = shifts[0] > shifts[1] ? shifts[0] : shifts[1];
    for (size_t i = 0; i < 2; i++) {
        float power = shifts[i] - shift;
        factors[i] = power >= LEAST_POWER ? dn_float_from_bits((uint32_t)(power + 127) << 23) : 0;
    }
    total[DN_STATE_SHIFT] = shift;
    total[DN_STATE_SUM] = total[DN_STATE_SUM] * factors[0] + part[DN_STATE_SUM] * factors[1];
}

dn_attention_kernels dn_portable_attention_kernels(void);

#endif
