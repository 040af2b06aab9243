/* What the host and the attention kernels agree on. */
#ifndef DUNLIN_EXECUTOR_CUDA_ATTENTION_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_ATTENTION_ARGUMENTS_H

#include "executor/cuda/forward/row.h"

/* One layer's place in every page. A head is a row for each key, then one for each value, and in
 * int8 then a scale for each key and each value. A latent is its own value.
 *
 * A masked key weighs 0, and 0 times NaN is NaN, so stored values are always finite. A token that
 * is not gets zeros, and NaN as its key's last number, or in int8 as its key's scale. */
typedef struct {
    char *base; /* in page 0 */
    size_t page_bytes;
    uint32_t head_bytes, heads, table;
    uint32_t dims; /* of a row, which is padded with zeros */
    dn_float_type type;
    bool is_latent;
    const float *key_scale_K, *value_scale_K; /* of FP8; NULL: 1 */
} dn_cuda_cache;

DN_PORTABLE uint32_t dn_cuda_head_rows(const dn_cuda_cache *cache)
{
    return cache->is_latent ? DN_CUDA_PAGE_KEYS : 2 * DN_CUDA_PAGE_KEYS;
}

DN_PORTABLE char *dn_cuda_cached_head(const dn_cuda_cache *cache, uint32_t page, uint32_t head)
{
    return cache->base + page * cache->page_bytes + (size_t)head * cache->head_bytes;
}

DN_PORTABLE float *dn_cuda_int8_scales(const dn_cuda_cache *cache, char *head)
{
    return (float *)(void *)(head + (size_t)dn_cuda_head_rows(cache) * cache->dims);
}

DN_PORTABLE float dn_cuda_fp8_scale(const float *scale_K, uint32_t head)
{
    return scale_K ? scale_K[head] : 1;
}

/* Number d of a token's head is at[token * stride + head * step + d]. */
typedef struct {
    const float *at;
    uint32_t stride, step;
} dn_cuda_heads;

/* A query or key is its front, which may be normalised, and then its back. */
typedef struct {
    dn_cuda_heads front, back;
    const float *norm;
    float epsilon;
    bool is_centred;   /* the mean is taken off first, as in a LayerNorm */
    const float *bias; /* may be NULL */
    /* If not NULL, the norm is over so many numbers of all heads, and has a weight for each. */
    const float *squares_T;
    uint32_t spanned;
} dn_cuda_head_parts;

enum { DN_CUDA_HEAD_WARPS = 4 }; /* in a block of the kernels that have a warp for each head */

typedef struct {
    dn_cuda_batch batch;
    dn_cuda_cache cache;
    dn_cuda_head_parts query, key, value;
    uint32_t heads, kv_heads; /* that are placed; either may be 0 */
    uint32_t front_dims, key_dims;
    float growth_rate; /* as in dn_query_growth */
    uint32_t growth_lead, growth_period;
    const float *turns; /* for each token: cosines, then sines */
    uint32_t first_turned, turned_dims;
    bool interleaved;
    void *queries; /* [token][head][cache.dims] */
    dn_float_type query_type;
} dn_cuda_placing;

/* An encoder has so many rows that a warp for each head would take as long as its products. So
 * where heads are in BF16, whole quads, without norms, and turned by halves, a few lanes take each.
 */
enum { DN_CUDA_QUICK_LANES = 8, DN_CUDA_QUICK_DIMS = 128, DN_CUDA_QUICK_THREADS = 256 };

/* Of a block for each token's queries, and one for its keys. Shared memory holds a word a warp. */
typedef struct {
    const uint32_t *count;
    uint32_t stride;
    struct {
        const float *at;
        uint32_t columns;
        float *squares_T;
    } parts[2];
} dn_cuda_squaring;

enum { DN_CUDA_SQUARING_THREADS = 256 };

/* Each segment of a sequence has its own softmax, and segments are merged in order. Later ones are
 * longer, which keeps the merge of a long context short. These count pages. */
enum { DN_CUDA_SHORT_SEGMENT = 8, DN_CUDA_LONG_SEGMENT = 32, DN_CUDA_LONG_SEGMENTS_FROM = 256 };

DN_PORTABLE uint32_t dn_cuda_segment_end(uint32_t page)
{
    uint32_t pages =
        page < DN_CUDA_LONG_SEGMENTS_FROM ? DN_CUDA_SHORT_SEGMENT : DN_CUDA_LONG_SEGMENT;
    return (page | (pages - 1)) + 1;
}

typedef struct {
    uint32_t keys; /* 0: there is none */
    bool chunked;
    bool sees_ahead, is_own_span; /* as in dn_sight. The second has no other window */
} dn_cuda_window;

DN_PORTABLE uint32_t dn_cuda_first_seen(uint32_t position, dn_cuda_window window,
                                        uint32_t first_key)
{
    uint32_t in_window = !window.keys || position < window.keys ? 0
                         : window.chunked                       ? position - position % window.keys
                                                                : position + 1 - window.keys;
    uint32_t allowed = position < first_key ? position : first_key;
    return in_window > allowed ? in_window : allowed;
}

DN_PORTABLE uint32_t dn_cuda_first_key(const dn_cuda_row *row, dn_cuda_window window)
{
    return window.is_own_span ? row->span_start : row->first_key;
}

/* The last key that the row sees, if that is beyond its own. */
DN_PORTABLE uint32_t dn_cuda_last_ahead(const dn_cuda_row *row, dn_cuda_window window)
{
    return window.is_own_span ? row->span_end - 1 : window.sees_ahead ? row->last_ahead : 0;
}

/* Under an indexer, a row that has more than `chosen` keys *gathers* those that were chosen. They
 * then count as the pages of a sequence of their own. */
DN_PORTABLE bool dn_cuda_gathers(const dn_cuda_row *row, uint32_t chosen)
{
    return chosen && row->position >= row->first_key + chosen;
}

/* A tile of rows against a run of pages, once for each KV head. A span's rows are its tokens, each
 * with the query heads of that KV head. */
typedef struct {
    uint32_t first_token; /* of the span */
    uint32_t first_row, rows;
    uint32_t begin, end; /* pages of the sequence */
    /* A split tile has an item for each segment, which leaves a state for each row. The item that
     * ends last merges them. */
    uint32_t part, parts, first_state;
} dn_cuda_item;

typedef struct {
    uint32_t offset, count; /* of its items, in bytes from this */
} dn_cuda_item_list;

/* A state is weighted values, and then this many floats: a peak, a sum and padding. */
enum { DN_CUDA_STATE_TAIL = 4 };

typedef struct {
    dn_cuda_batch batch;
    dn_cuda_cache cache;
    const void *queries;
    uint32_t heads;
    dn_cuda_window window;
    float scale;
    const float *sinks_N;
    uint32_t chosen;
    const uint32_t *chosen_TS; /* each is a page times DN_CUDA_PAGE_KEYS, plus a slot */
    const float *gates;        /* may be NULL. Its heads are `out_step` apart too */
    uint32_t gate_stride;
    void *out; /* number d of a head goes to [token * out_stride + head * out_step + d] */
    uint32_t out_stride, out_step, value_dims;
    dn_float_type out_type;

    /* Only on tensor cores. */
    const dn_cuda_item_list *items;
    float *states;      /* [state][KV head] */
    uint32_t *arrivals; /* beside the states; 0 between kernels */
    float *totals;      /* [block]: the merged values of a tile that is not split */
} dn_cuda_attending;

/* The kernels on tensor cores: a name, the sizes of a key and a value, tiles of 16 rows in a block,
 * warps that share a tile, pages in flight, and blocks on a multiprocessor. Each size has a narrow
 * form for decoding, and then a wide one. */
#define DN_CUDA_ATTENTION_FORMS(FORM)                                                              \
    FORM(dn_attend_32_narrow, 32, 32, 1, 4, 4, 4)                                                  \
    FORM(dn_attend_32_wide, 32, 32, 8, 1, 3, 2)                                                    \
    FORM(dn_attend_64_narrow, 64, 64, 1, 4, 4, 4)                                                  \
    FORM(dn_attend_64_wide, 64, 64, 8, 1, 3, 2)                                                    \
    FORM(dn_attend_96_narrow, 96, 96, 1, 4, 4, 3)                                                  \
    FORM(dn_attend_96_wide, 96, 96, 4, 1, 3, 3)                                                    \
    FORM(dn_attend_128_narrow, 128, 128, 1, 4, 3, 3)                                               \
    FORM(dn_attend_128_wide, 128, 128, 8, 1, 3, 1)                                                 \
    FORM(dn_attend_256_narrow, 256, 256, 1, 4, 2, 2)                                               \
    FORM(dn_attend_256_wide, 256, 256, 4, 2, 2, 1)                                                 \
    FORM(dn_attend_512_narrow, 512, 512, 1, 4, 2, 1)                                               \
    FORM(dn_attend_512_wide, 512, 512, 2, 4, 2, 1)                                                 \
    FORM(dn_attend_576_narrow, 576, 512, 1, 4, 2, 2)                                               \
    FORM(dn_attend_576_wide, 576, 512, 2, 4, 3, 1)

/* The other narrow forms fit the 99 KB of the smallest cards. Of these heads, those hold one page.
 */
#define DN_CUDA_CRAMPED_FORM(FORM) FORM(dn_attend_512_cramped_narrow, 512, 512, 1, 4, 1, 1)

/* The same, for latents that are gathered. */
#define DN_CUDA_GATHERING_FORMS(FORM)                                                              \
    FORM(dn_attend_gathered_64_narrow, 64, 64, 1, 4, 4, 4)                                         \
    FORM(dn_attend_gathered_64_wide, 64, 64, 4, 1, 3, 2)                                           \
    FORM(dn_attend_gathered_576_narrow, 576, 512, 1, 4, 2, 2)                                      \
    FORM(dn_attend_gathered_576_wide, 576, 512, 2, 4, 3, 1)

/* In shared memory, rows are BF16 and padded, so that eight of them fall into different banks. */
enum {
    DN_CUDA_TILE_ROWS = 16,
    DN_CUDA_ROW_PADDING_BYTES = 16,
    DN_CUDA_SCALES_BYTES = sizeof(float) * 2 * DN_CUDA_PAGE_KEYS,
    DN_CUDA_SCORES_BYTES = sizeof(float) * DN_CUDA_TILE_ROWS * DN_CUDA_PAGE_KEYS
};

#endif
