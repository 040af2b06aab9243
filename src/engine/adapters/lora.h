/* An adapter in the host's memory. Its name and each of its requests hold it, so those end with the
 * weights that they began with. */
#ifndef DUNLIN_ENGINE_ADAPTERS_LORA_H
#define DUNLIN_ENGINE_ADAPTERS_LORA_H

#include "cache/pages.h"
#include "model/adapter.h"

#include <stdatomic.h>

typedef struct dn_lora {
    dn_adapter adapter;
    dn_page_key key; /* of its values, by which slots and cached prefixes know it */
    atomic_size_t holders;
} dn_lora;

/* Takes over `adapter.changes`, one block to free(), also on failure. The caller holds it. */
dunlin_status dn_lora_create(const dn_model *model, dn_adapter adapter, dn_lora **lora,
                             dunlin_error *error);
/* Both take NULL. */
dn_lora *dn_lora_hold(dn_lora *lora);
void dn_lora_release(dn_lora *lora);

static inline bool dn_lora_has_key(const dn_lora *lora, const dn_page_key *key)
{
    return memcmp(&lora->key, key, sizeof *key) == 0;
}

#endif
