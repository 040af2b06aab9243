#include "executor/cpu/attention/kv.h"

#include <float.h>
#include <math.h>

_Static_assert((int)DN_PAGE_TOKENS == (int)DN_BLOCK, "a page of values is one block deep");

size_t dn_kv_value_bytes(const dn_kv *kv)
{
    return dn_round_up(kv->value_dim, kv->panel_rows) * DN_PAGE_TOKENS * dn_float_bytes(kv->type);
}

dn_kv dn_kv_layout(dn_float_type type, size_t panel_rows, size_t key_dim, size_t value_dim,
                   bool values_in_keys)
{
    dn_kv kv = {
        .type = type,
        .panel_rows = panel_rows,
        .key_dim = key_dim,
        .value_dim = value_dim,
        .values_in_keys = values_in_keys,
        .key_bytes = dn_round_up(key_dim, DN_BLOCK) * DN_PAGE_TOKENS * dn_float_bytes(type),
    };
    kv.head_bytes = kv.key_bytes + (values_in_keys ? 0 : dn_kv_value_bytes(&kv)) +
                    DN_PAGE_TOKENS * dn_kv_scale_bytes(&kv);
    return kv;
}

size_t dn_kv_page_stride(const dn_kv *kv, size_t bytes)
{
    return bytes / kv->head_bytes % 2 ? bytes : dn_size_sum(bytes, kv->head_bytes);
}

static size_t key_panel(const dn_kv *kv, size_t slot)
{
    return slot / kv->panel_rows * kv->panel_rows * dn_round_up(kv->key_dim, DN_BLOCK);
}

static inline void store_value(void *values, size_t index, dn_float_type type, float value,
                               float scale)
{
    if (type == DN_F32)
        ((float *)values)[index] = value;
    else if (type == DN_BF16)
        ((uint16_t *)values)[index] = dn_to_bf16(value);
    else if (type == DN_FP8)
        ((uint8_t *)values)[index] = dn_to_fp8(value / scale);
    else
        ((int8_t *)values)[index] = (int8_t)lrintf(value / scale);
}

/* NaN if a value is. */
static float int8_scale(const float *x, size_t count)
{
    float peak = 127 * FLT_MIN, unless_nan = 0;
    for (size_t i = 0; i < count; i++) {
        peak = fabsf(x[i]) > peak ? fabsf(x[i]) : peak;
        unless_nan += 0 * x[i];
    }
    return peak / 127 + unless_nan;
}

static inline float choose_scale(const dn_kv *kv, dn_float_type type, char *head, size_t kv_head,
                                 size_t slot, const float *x, bool of_values)
{
    if (type != DN_I8)
        return dn_kv_fp8_scale(kv, kv_head, of_values);
    float scale = int8_scale(x, of_values ? kv->value_dim : kv->key_dim);
    dn_kv_token_scales(kv, head, of_values)[slot] = scale;
    return scale;
}

static inline __attribute__((always_inline)) void store_as(const dn_kv *kv, dn_float_type type,
                                                           char *head, size_t kv_head, size_t slot,
                                                           const float *key, const float *value)
{
    size_t rows = kv->panel_rows, panel = key_panel(kv, slot), lane = slot % rows;
    float scale = choose_scale(kv, type, head, kv_head, slot, key, false);
    for (size_t dim = 0; dim < kv->key_dim; dim++)
        store_value(head, panel + dn_panel_index(type, rows, lane, dim), type, key[dim], scale);
    if (kv->values_in_keys)
        return;
    scale = choose_scale(kv, type, head, kv_head, slot, value, true);
    for (size_t first = 0; first < kv->value_dim; first += rows)
        for (size_t row = 0; row < dn_min(rows, kv->value_dim - first); row++)
            store_value(head + kv->key_bytes,
                        first * DN_PAGE_TOKENS + dn_panel_index(type, rows, row, slot), type,
                        value[first + row], scale);
}

/* Whether all stay finite, even when rounded to BF16. */
static bool are_finite(const float *x, size_t count)
{
    uint32_t carries = 0;
    for (size_t i = 0; i < count; i++)
        carries |= (dn_float_bits(x[i]) & 0x7fffffff) + 0x808000;
    return carries >> 31 == 0;
}

/* Moves a token's fault from its value, which meets the zero weights of earlier tokens, to its key,
 * whose score they never see. */
static void spoil_key(const dn_kv *kv, char *head, size_t slot)
{
    size_t rows = kv->panel_rows;
    for (size_t dim = 0; dim < kv->key_dim; dim++)
        store_value(head, key_panel(kv, slot) + dn_panel_index(kv->type, rows, slot % rows, dim),
                    kv->type, kv->values_in_keys && dim < kv->value_dim ? 0 : NAN, 1);
    for (size_t dim = 0; !kv->values_in_keys && dim < kv->value_dim; dim++)
        store_value(head + kv->key_bytes,
                    (dim - dim % rows) * DN_PAGE_TOKENS +
                        dn_panel_index(kv->type, rows, dim % rows, slot),
                    kv->type, 0, 1);
}

/* The kernels read FP8's NaN as a number, so an FP8 key is either sound or spoilt as a whole. */
static bool is_sound(const dn_kv *kv, const float *key, const float *value)
{
    return kv->type == DN_I8 || (are_finite(kv->values_in_keys ? key : value, kv->value_dim) &&
                                 (kv->type != DN_FP8 || are_finite(key, kv->key_dim)));
}

void dn_kv_store(const dn_kv *kv, dn_page page, size_t kv_head, size_t slot, const float *key,
                 const float *value)
{
    char *head = dn_kv_head(kv, page, kv_head);
    if (slot == 0)
        memset(head, 0, kv->head_bytes);
    if (!is_sound(kv, key, value))
        spoil_key(kv, head, slot);
    else if (kv->type == DN_F32)
        store_as(kv, DN_F32, head, kv_head, slot, key, value);
    else if (kv->type == DN_BF16)
        store_as(kv, DN_BF16, head, kv_head, slot, key, value);
    else if (kv->type == DN_FP8)
        store_as(kv, DN_FP8, head, kv_head, slot, key, value);
    else
        store_as(kv, DN_I8, head, kv_head, slot, key, value);
}

uint32_t dn_kv_spoilt_fp8_keys(const dn_kv *kv, const char *head)
{
    size_t rows = kv->panel_rows, last = dn_panel_index(DN_FP8, rows, 0, kv->key_dim - 1);
    uint32_t slots = 0;
    for (size_t first = 0; first < DN_PAGE_TOKENS; first += rows) {
        const uint8_t *codes = (const uint8_t *)head + key_panel(kv, first) + last;
        if (memchr(codes, dn_to_fp8(NAN), rows))
            for (size_t lane = 0; lane < rows; lane++)
                slots |= (uint32_t)(codes[lane] == dn_to_fp8(NAN)) << (first + lane);
    }
    return slots;
}

void dn_kv_read_key(const dn_kv *kv, const char *head, size_t slot, float *key)
{
    size_t panel = key_panel(kv, slot), lane = slot % kv->panel_rows;
    float scale = kv->type == DN_I8    ? dn_kv_token_scales(kv, head, false)[slot]
                  : kv->type == DN_FP8 ? dn_kv_fp8_scale(kv, 0, false)
                                       : 1;
    for (size_t dim = 0; dim < kv->key_dim; dim++)
        key[dim] =
            scale * dn_load_float(head, panel + dn_panel_index(kv->type, kv->panel_rows, lane, dim),
                                  kv->type);
}

/* Swaps the masked bytes of `low`'s upper places with those of `high`'s lower ones. */
static inline void exchange(uint64_t *low, uint64_t *high, unsigned shift, uint64_t mask)
{
    uint64_t difference = ((*low >> shift) ^ *high) & mask;
    *low ^= difference << shift;
    *high ^= difference;
}

/* Eight lines of eight bytes, `stride` apart on both sides. */
static void transpose_bytes(char *out, const char *in, size_t stride)
{
    uint64_t lines[8];
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++)
        memcpy(&lines[i], in + i * stride, 8);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        exchange(&lines[i], &lines[i + 4], 32, 0x00000000ffffffff);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        exchange(&lines[i + (i & 2)], &lines[i + (i & 2) + 2], 16, 0x0000ffff0000ffff);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        exchange(&lines[2 * i], &lines[2 * i + 1], 8, 0x00ff00ff00ff00ff);
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++)
        memcpy(out + i * stride, &lines[i], 8);
}

void dn_kv_values_from_keys(const dn_kv *kv, const dn_kernels *kernels, const char *head,
                            char *values)
{
    size_t rows = kv->panel_rows, dims = dn_round_up(kv->value_dim, rows);
    if (kv->type == DN_BF16) {
        kernels->transpose_bf16(values, head, dn_round_up(kv->key_dim, DN_BLOCK), dims);
        return;
    }
    size_t bytes = dn_float_bytes(kv->type), step = bytes == 1 ? 8 : 1;
    for (size_t slot = 0; slot < DN_PAGE_TOKENS; slot += step) {
        const char *key = head + (key_panel(kv, slot) + slot % rows) * bytes;
        for (size_t first = 0; first < dims; first += rows)
            for (size_t row = 0; row < rows; row += step) {
                char *to = values + (first * DN_PAGE_TOKENS + slot * rows + row) * bytes;
                const char *from = key + (first + row) * rows * bytes;
                if (bytes == 1)
                    transpose_bytes(to, from, rows);
                else
                    memcpy(to, from, sizeof(float));
            }
    }
}
