#include "engine/adapters/lora.h"

#include <stdlib.h>

static dn_page_key key_of(const dn_model *model, dn_adapter adapter)
{
    dn_page_key key = {0};
    for (size_t id = 1; id < model->weight_count; id++) {
        const dn_low_rank *change = &adapter.changes[id];
        size_t bytes = change->rank * sizeof(float);
        if (!change->rank)
            continue;
        key = dn_page_key_extend(&key, &id, sizeof id);
        key = dn_page_key_extend(&key, change->down_RI, bytes * model->weights[id].columns.count);
        key = dn_page_key_extend(&key, change->up_OR, bytes * model->weights[id].rows.count);
    }
    return key;
}

dunlin_status dn_lora_create(const dn_model *model, dn_adapter adapter, dn_lora **lora,
                             dunlin_error *error)
{
    *lora = malloc(sizeof **lora);
    if (!*lora) {
        free(adapter.changes);
        return dn_fail_memory(error);
    }
    **lora = (dn_lora){adapter, key_of(model, adapter), 1};
    return DUNLIN_OK;
}

dn_lora *dn_lora_hold(dn_lora *lora)
{
    if (lora)
        lora->holders++;
    return lora;
}

void dn_lora_release(dn_lora *lora)
{
    if (!lora || --lora->holders)
        return;
    free(lora->adapter.changes);
    free(lora);
}
