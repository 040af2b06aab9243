/* Keys and values in a page, as the panels that kernels/attention_kernels.h describes. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_KV_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_KV_H

#include "cache/pages.h"
#include "executor/cpu/compute.h"
#include "model/paging.h"

/* One layer's place in every page. */
typedef struct {
    char *base; /* in page 0 */
    size_t page_bytes;
    dn_float_type type;
    dn_page_form keys, values;
    size_t key_dim, value_dim;
    bool values_in_keys; /* a latent: the values are the first `value_dim` of the key */
    size_t key_bytes, panel_bytes, head_bytes; /* the second is of keys and values */
    const float *key_scale_K, *value_scale_K;  /* of FP8; NULL: 1 */
} dn_kv;

/* The layout of one head; `base` and `page_bytes` are left to the caller. */
dn_kv dn_kv_layout(const dn_compute *compute, dn_float_type type, size_t key_dim, size_t value_dim,
                   bool values_in_keys);

/* The distance between pages that hold `bytes`. It is kept off multiples of a large power of two,
 * at which the same head of every page would fall into the same cache sets. */
size_t dn_kv_page_stride(const dn_kv *kv, size_t bytes);

static inline size_t dn_kv_blocks(size_t dims)
{
    return dn_divide_up(dims, DN_PAGE_LANES);
}

static inline char *dn_kv_head(const dn_kv *kv, dn_page page, size_t head)
{
    return kv->base + page * kv->page_bytes + head * kv->head_bytes;
}

/* An int8 head ends with a scale for each token's key and one for its value. */
static inline size_t dn_kv_scale_bytes(const dn_kv *kv)
{
    return kv->type == DN_I8 ? (kv->values_in_keys ? 1 : 2) * sizeof(float) : 0;
}

static inline float *dn_kv_token_scales(const dn_kv *kv, const char *head, bool of_values)
{
    float *scales = (void *)(head + kv->panel_bytes);
    return scales + (of_values && !kv->values_in_keys ? DN_PAGE_TOKENS : 0);
}

/* What an FP8 head's keys or values were divided by. A latent has only the keys' scale. */
static inline float dn_kv_fp8_scale(const dn_kv *kv, size_t kv_head, bool of_values)
{
    const float *scale_K = of_values && !kv->values_in_keys ? kv->value_scale_K : kv->key_scale_K;
    return scale_K && kv->type == DN_FP8 ? scale_K[kv_head] : 1;
}

/* Masked tokens weigh 0, and 0 times NaN is NaN, so a page's values are always finite: its first
 * token clears the rest, and a value that is not gives a NaN key instead, or in int8 a NaN scale.
 */
void dn_kv_store(const dn_kernels *kernels, const dn_kv *kv, dn_page page, size_t kv_head,
                 size_t slot, const float *key, const float *value);
/* Fetches the lines that storing a token will change. */
void dn_kv_prefetch_slot(const dn_kv *kv, dn_page page, size_t kv_head, size_t slot);
/* A bit for each slot whose key is NaN, which the kernels do not notice in FP8. */
uint32_t dn_kv_spoilt_fp8_keys(const dn_kv *kv, const char *head);

/* These three are for latents. */
void dn_kv_read_key(const dn_kv *kv, const char *head, size_t slot, float *key);
void dn_kv_copy_key(const dn_kv *kv, char *to_head, size_t to_slot, const char *head, size_t slot);
/* Writes a page's values as such, from keys that are F32 in a cache of F32, and else BF16. */
void dn_kv_values_from_keys(const dn_kernels *kernels, const dn_kv *kv, const char *keys,
                            char *values);

#endif
