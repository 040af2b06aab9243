/* How a model uses pages. Layers are dealt into groups of equal size, each either full or windowed,
 * so that all pages have one size and one pool serves every group. The groups are the same on all
 * ranks, and a page holds the rank's own heads of its own layers. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_CACHE_PLAN_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_CACHE_PLAN_H

#include "executor/cpu/workspace.h"

typedef struct {
    dn_kv kv;
    size_t heads;
    size_t bytes_per_token; /* over the rank's layers, without padding */
    dn_page_groups groups;
} dn_cache_plan;

/* With `one_group`, windowed layers keep their pages like full ones. */
dn_cache_plan dn_cache_plan_for(const dn_model *model, const dn_compute *compute, bool one_group);
/* `caches` has one for each of the model's layers. */
void dn_cache_place_layers(dn_layer_cache *caches, const dn_model *model, const dn_cache_plan *plan,
                           char *pages);

#endif
