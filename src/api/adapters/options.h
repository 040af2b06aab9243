/* The options that concern adapters. */
#ifndef DUNLIN_API_ADAPTERS_OPTIONS_H
#define DUNLIN_API_ADAPTERS_OPTIONS_H

#include "base/json.h"
#include "model/adapter.h"

typedef struct {
    dn_adapter_limits limits;
    size_t most_in_memory;
    json_object *modules; /* objects with "name", "path" and perhaps "base_model_name"; or NULL */
} dn_adapter_options;

#define DN_ADAPTER_OPTION_KEYS                                                                     \
    "enable_lora", "max_loras", "max_lora_rank", "max_cpu_loras", "lora_modules"

/* Rewrites the items of "lora_modules" in that form. */
void dn_adapter_options_read(dn_fields *fields, dn_adapter_options *options);

#endif
