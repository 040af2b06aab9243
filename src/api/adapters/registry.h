/* A model's adapters by name. The values of those least recently used may be dropped, and are then
 * read again for the next request. Any thread may call. */
#ifndef DUNLIN_API_ADAPTERS_REGISTRY_H
#define DUNLIN_API_ADAPTERS_REGISTRY_H

#include "api/adapters/options.h"
#include "checkpoint/hub.h"
#include "engine/adapters/lora.h"
#include "families/blueprint.h"

typedef struct dn_adapter_registry dn_adapter_registry;

/* The arguments outlive it. Free it also after a failure. */
dunlin_status dn_registry_create(const dn_blueprint *base, const dn_adapter_options *options,
                                 const dn_hub_options *hub, dn_adapter_registry **registry,
                                 dunlin_error *error);
void dn_registry_free(dn_adapter_registry *registry);

/* Fetches the options' modules, and refuses what their configs show not to be built. */
dunlin_status dn_registry_check_modules(const dn_adapter_registry *registry, dunlin_error *error);
dunlin_status dn_registry_load_modules(dn_adapter_registry *registry, dunlin_error *error);

typedef struct {
    const char *name, *path;
    const char *base_name; /* only for listing; may be NULL */
} dn_adapter_names;

dunlin_status dn_registry_load(dn_adapter_registry *registry, dn_adapter_names names, bool replaces,
                               dunlin_error *error);
dunlin_status dn_registry_unload(dn_adapter_registry *registry, const char *name,
                                 dunlin_error *error);
/* Appends what dunlin_list_adapters gives. */
void dn_registry_list(dn_adapter_registry *registry, dn_buffer *out);
/* The caller then holds *lora. With NULL for that, it only checks the name. */
dunlin_status dn_registry_take(dn_adapter_registry *registry, const char *name, size_t length,
                               dn_lora **lora, dunlin_error *error);

#endif
