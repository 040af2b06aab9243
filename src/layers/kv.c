#include "layers/kv.h"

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
    kv.head_bytes = kv.key_bytes + (values_in_keys ? 0 : dn_kv_value_bytes(&kv));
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

static inline void store_value(void *values, size_t index, dn_float_type type, float value)
{
    if (type == DN_F32)
        ((float *)values)[index] = value;
    else
        ((uint16_t *)values)[index] = dn_to_bf16(value);
}

static inline void store_as(const dn_kv *kv, dn_float_type type, char *head, size_t slot,
                            const float *key, const float *value)
{
    size_t rows = kv->panel_rows, panel = key_panel(kv, slot), lane = slot % rows;
    for (size_t dim = 0; dim < kv->key_dim; dim++)
        store_value(head, panel + dn_panel_index(type, rows, lane, dim), type, key[dim]);
    for (size_t first = 0; !kv->values_in_keys && first < kv->value_dim; first += rows)
        for (size_t row = 0; row < dn_min(rows, kv->value_dim - first); row++)
            store_value(head + kv->key_bytes,
                        first * DN_PAGE_TOKENS + dn_panel_index(type, rows, row, slot), type,
                        value[first + row]);
}

void dn_kv_store(const dn_kv *kv, char *head, size_t slot, const float *key, const float *value)
{
    if (slot == 0)
        memset(head, 0, kv->head_bytes);
    if (kv->type == DN_F32)
        store_as(kv, DN_F32, head, slot, key, value);
    else
        store_as(kv, DN_BF16, head, slot, key, value);
}

void dn_kv_read_key(const dn_kv *kv, const char *head, size_t slot, float *key)
{
    size_t panel = key_panel(kv, slot), lane = slot % kv->panel_rows;
    for (size_t dim = 0; dim < kv->key_dim; dim++)
        key[dim] = dn_load_float(head, panel + dn_panel_index(kv->type, kv->panel_rows, lane, dim),
                                 kv->type);
}

void dn_kv_values_from_keys(const dn_kv *kv, const dn_kernels *kernels, const char *head,
                            char *values)
{
    size_t rows = kv->panel_rows, dims = dn_round_up(kv->value_dim, rows);
    if (kv->type == DN_BF16) {
        kernels->transpose_bf16(values, head, dn_round_up(kv->key_dim, DN_BLOCK), dims);
        return;
    }
    for (size_t slot = 0; slot < DN_PAGE_TOKENS; slot++) {
        const float *key = (const float *)(const void *)head + key_panel(kv, slot) + slot % rows;
        float *value = (float *)(void *)values + slot * rows;
        for (size_t first = 0; first < dims; first += rows)
            for (size_t row = 0; row < rows; row++)
                value[first * DN_PAGE_TOKENS + row] = key[(first + row) * rows];
    }
}
