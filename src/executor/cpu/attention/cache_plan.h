/* What a page holds: the rank's own heads, for each of its layers in the page's table. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_CACHE_PLAN_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_CACHE_PLAN_H

#include "executor/cpu/workspace.h"

typedef struct {
    dn_page_tables tables;
    size_t place_bytes;     /* see dn_page_place */
    size_t page_bytes;      /* from one page to the next; a caller may add room of its own */
    size_t bytes_per_token; /* over the rank's layers, without padding */
} dn_cache_plan;

/* `one_table` is as in model/paging.h. */
dn_cache_plan dn_cache_plan_for(const dn_model *model, const dn_compute *compute, bool one_table);
/* The layout of one head of a block that uses the cache. */
dn_kv dn_cached_layout(const dn_model *model, const dn_model_block *block,
                       const dn_compute *compute);
/* Gives one for each of the model's layers. NULL while the arena only measures. */
dn_layer_cache *dn_cache_lay_out(const dn_model *model, const dn_compute *compute,
                                 const dn_cache_plan *plan, char *pages, dn_arena *arena);

#endif
