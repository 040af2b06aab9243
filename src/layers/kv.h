/* Keys and values in a page, stored as panels so that attention is two tile products: keys with
 * tokens in the lanes, values with dimensions in the lanes. */
#ifndef DUNLIN_LAYERS_KV_H
#define DUNLIN_LAYERS_KV_H

#include "cache/pages.h"
#include "kernels/kernels.h"

/* One layer's place in every page. */
typedef struct {
    char *base; /* in page 0 */
    size_t page_bytes;
    dn_float_type type;
    size_t panel_rows, key_dim, value_dim;
    bool values_in_keys; /* a latent: the values are the first `value_dim` of the key */
    size_t key_bytes, head_bytes;
} dn_kv;

/* The layout of one head; `base` and `page_bytes` are left to the caller. */
dn_kv dn_kv_layout(dn_float_type type, size_t panel_rows, size_t key_dim, size_t value_dim,
                   bool values_in_keys);

/* The distance between pages that hold `bytes`. It is kept off multiples of a large power of two,
 * at which the same head of every page would fall into the same cache sets. */
size_t dn_kv_page_stride(const dn_kv *kv, size_t bytes);

static inline char *dn_kv_head(const dn_kv *kv, dn_page page, size_t head)
{
    return kv->base + page * kv->page_bytes + head * kv->head_bytes;
}

/* Storing a page's first token clears the rest, so that no stale NaN can meet a zero weight. */
void dn_kv_store(const dn_kv *kv, char *head, size_t slot, const float *key, const float *value);
void dn_kv_read_key(const dn_kv *kv, const char *head, size_t slot, float *key);
/* Writes the values of a latent page in the layout of values. */
void dn_kv_values_from_keys(const dn_kv *kv, const dn_kernels *kernels, const char *head,
                            char *values);
size_t dn_kv_value_bytes(const dn_kv *kv);

#endif
