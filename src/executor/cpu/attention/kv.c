#include "executor/cpu/attention/kv.h"

#include <float.h>
#include <math.h>

_Static_assert((int)DN_PAGE_TOKENS == (int)DN_PAGE_LANES, "a page's keys are one panel");

/* From here on a float rounds to BF16's infinity. */
static const float BF16_LIMIT = 0x1.ffp127F;

dn_kv dn_kv_layout(const dn_compute *compute, dn_float_type type, size_t key_dim, size_t value_dim,
                   bool values_in_keys)
{
    const dn_attention_kernels *kernels = &compute->kernels.attention;
    size_t block_bytes = DN_PAGE_BLOCK * dn_float_bytes(type);
    dn_kv kv = {
        .type = type,
        .values = compute->rounds && kernels->rounding[type].multiply ? kernels->rounding[type]
                                                                      : kernels->exact[type],
        .key_dim = key_dim,
        .value_dim = value_dim,
        .values_in_keys = values_in_keys,
        .key_bytes = dn_kv_blocks(key_dim) * block_bytes,
    };
    bool in_integers =
        type == DN_I8 && compute->rounds && !values_in_keys && kernels->integer_keys.multiply;
    kv.keys = in_integers ? kernels->integer_keys : kv.values;
    kv.panel_bytes = kv.key_bytes + (values_in_keys ? 0 : dn_kv_blocks(value_dim) * block_bytes);
    kv.head_bytes = kv.panel_bytes + DN_PAGE_TOKENS * dn_kv_scale_bytes(&kv);
    return kv;
}

size_t dn_kv_page_stride(const dn_kv *kv, size_t bytes)
{
    return bytes / kv->head_bytes % 2 ? bytes : dn_size_sum(bytes, kv->head_bytes);
}

static size_t key_index(const dn_kv *kv, size_t slot, size_t dim)
{
    return dn_page_index(kv->type, kv->keys.operand, slot, dim);
}

/* Moves a token's fault from its value, which meets the zero weights of earlier tokens, to its key,
 * whose score they never see. The slot's old numbers stay: they are finite, and weigh 0 or NaN. */
static void spoil_key(const dn_kv *kv, char *head, size_t slot)
{
    size_t last = key_index(kv, slot, kv->key_dim - 1);
    if (kv->type == DN_F32)
        ((float *)(void *)head)[last] = NAN;
    else if (kv->type == DN_BF16)
        ((uint16_t *)(void *)head)[last] = dn_to_bf16(NAN);
    else if (kv->type == DN_FP8)
        ((uint8_t *)head)[last] = dn_to_fp8(NAN);
    else
        dn_kv_token_scales(kv, head, false)[slot] = NAN;
}

static float choose_scale(const dn_kv *kv, char *head, size_t kv_head, size_t slot, float peak,
                          bool of_values)
{
    if (kv->type != DN_I8)
        return dn_kv_fp8_scale(kv, kv_head, of_values);
    float scale = (peak > 127 * FLT_MIN ? peak : 127 * FLT_MIN) / 127;
    dn_kv_token_scales(kv, head, of_values)[slot] = scale;
    return scale;
}

void dn_kv_store(const dn_kernels *kernels, const dn_kv *kv, dn_page page, size_t kv_head,
                 size_t slot, const float *key, const float *value)
{
    const dn_attention_kernels *own = &kernels->attention;
    char *head = dn_kv_head(kv, page, kv_head);
    if (slot == 0)
        memset(head, 0, kv->head_bytes);
    /* A key of floats needs no look, since it carries its own NaN. */
    bool looks_at_key = kv->values_in_keys || dn_float_bytes(kv->type) == 1;
    float key_peak = looks_at_key ? own->largest_magnitude(key, kv->key_dim) : 0;
    float value_peak = kv->values_in_keys ? 0 : own->largest_magnitude(value, kv->value_dim);
    if (!(key_peak < BF16_LIMIT && value_peak < BF16_LIMIT)) {
        spoil_key(kv, head, slot);
        return;
    }
    own->put_key(&kv->keys, head, slot, key, kv->key_dim,
                 choose_scale(kv, head, kv_head, slot, key_peak, false));
    if (!kv->values_in_keys)
        own->put_value(&kv->values, head + kv->key_bytes, slot, value, kv->value_dim,
                       choose_scale(kv, head, kv_head, slot, value_peak, true));
}

void dn_kv_prefetch_slot(const dn_kv *kv, dn_page page, size_t kv_head, size_t slot)
{
    const char *head = dn_kv_head(kv, page, kv_head);
    size_t bytes = dn_float_bytes(kv->type);
    size_t step = dn_max(dn_page_depths(kv->type, kv->keys.operand) * bytes, 2) * DN_PAGE_LANES;
    for (size_t at = key_index(kv, slot, 0) * bytes; at < kv->key_bytes; at += step)
        __builtin_prefetch(head + at, 1);
    size_t first = kv->key_bytes + dn_page_index(kv->type, kv->values.operand, 0, slot) * bytes;
    for (size_t at = first; at < kv->panel_bytes; at += DN_PAGE_BLOCK * bytes) {
        __builtin_prefetch(head + at, 1);
        __builtin_prefetch(head + at + DN_PAGE_LANES * bytes, 1);
    }
}

uint32_t dn_kv_spoilt_fp8_keys(const dn_kv *kv, const char *head)
{
    size_t last = kv->key_dim - 1;
    if (!memchr(head + key_index(kv, 0, last & ~(size_t)1), dn_to_fp8(NAN),
                2 * (size_t)DN_PAGE_LANES))
        return 0;
    uint32_t slots = 0;
    for (size_t slot = 0; slot < DN_PAGE_TOKENS; slot++)
        slots |= (uint32_t)((uint8_t)head[key_index(kv, slot, last)] == dn_to_fp8(NAN)) << slot;
    return slots;
}

void dn_kv_read_key(const dn_kv *kv, const char *head, size_t slot, float *key)
{
    float scale = kv->type == DN_I8 ? dn_kv_token_scales(kv, head, false)[slot]
                                    : dn_kv_fp8_scale(kv, 0, false);
    for (size_t dim = 0; dim < kv->key_dim; dim++)
        key[dim] = scale * dn_load_float(head, key_index(kv, slot, dim), kv->type);
}

/* A lane's units lie `stride` apart. */
static inline void copy_lane(char *to, const char *from, size_t end, size_t stride, size_t unit)
{
#pragma GCC unroll 8
    for (size_t at = 0; at < end; at += stride)
        memcpy(to + at, from + at, unit);
}

void dn_kv_copy_key(const dn_kv *kv, char *to_head, size_t to_slot, const char *head, size_t slot)
{
    size_t bytes = dn_float_bytes(kv->type), second = key_index(kv, 0, 1);
    char *to = to_head + key_index(kv, to_slot, 0) * bytes;
    const char *from = head + key_index(kv, slot, 0) * bytes;
    if (bytes > 1) {
        copy_lane(to, from, kv->key_bytes, DN_PAGE_LANES * sizeof(float), sizeof(float));
        return;
    }
    copy_lane(to, from, kv->key_bytes, 2 * (size_t)DN_PAGE_LANES, 1);
    copy_lane(to + second, from + second, kv->key_bytes, 2 * (size_t)DN_PAGE_LANES, 1);
    if (kv->type == DN_I8)
        dn_kv_token_scales(kv, to_head, false)[to_slot] = dn_kv_token_scales(kv, head, false)[slot];
}

void dn_kv_values_from_keys(const dn_kernels *kernels, const dn_kv *kv, const char *keys,
                            char *values)
{
    size_t blocks = dn_kv_blocks(kv->value_dim);
    if (kv->type != DN_F32) {
        kernels->attention.transpose(values, keys, blocks);
        return;
    }
    for (size_t first = 0; first < blocks * DN_PAGE_BLOCK; first += DN_PAGE_BLOCK)
        for (size_t slot = 0; slot < DN_PAGE_TOKENS; slot++)
            for (size_t dim = 0; dim < DN_PAGE_LANES; dim++)
                memcpy(values + (first + slot * DN_PAGE_LANES + dim) * sizeof(float),
                       keys + (first + dim * DN_PAGE_LANES + slot) * sizeof(float), sizeof(float));
}
