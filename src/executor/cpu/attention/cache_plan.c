#include "executor/cpu/attention/cache_plan.h"

#include "executor/cpu/sparse/indexer.h"

enum { CACHE_LINE = 64 };

dn_kv dn_cached_layout(const dn_model *model, const dn_model_block *block,
                       const dn_compute *compute)
{
    if (block->kind == DN_LATENT_BLOCK) {
        size_t R = block->latent.rank;
        dn_kv kv = dn_kv_layout(compute, compute->kv_type,
                                R + model->ropes[block->latent.rope].dims, R, true);
        kv.key_scale_K = block->latent.key_scale;
        return kv;
    }
    size_t H = block->attention.head_dim;
    dn_kv kv = dn_kv_layout(compute, compute->kv_type, H, H, false);
    if (block->attention.borrows_cache)
        block = dn_cached_block(&model->layers[block->attention.cache_layer]);
    kv.key_scale_K = block->attention.key_scale_K;
    kv.value_scale_K = block->attention.value_scale_K;
    return kv;
}

dn_cache_plan dn_cache_plan_for(const dn_model *model, const dn_compute *compute, bool one_table)
{
    dn_cache_plan plan = {dn_page_tables_for(model, one_table)};
    dn_place_counts counts = dn_count_places(model, plan.tables);
    dn_kv largest = {0};
    for (size_t i = 0; i < model->own_layers.count; i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[model->own_layers.first + i]);
        if (!block || dn_borrows_cache(block))
            continue;
        dn_kv kv = dn_cached_layout(model, block, compute);
        size_t heads = kv.values_in_keys ? 1 : block->attention.kv_heads;
        size_t values = kv.key_dim + (kv.values_in_keys ? 0 : kv.value_dim);
        plan.bytes_per_token += heads * (values * dn_float_bytes(kv.type) + dn_kv_scale_bytes(&kv));
        size_t layer_bytes = dn_size_product(heads, kv.head_bytes);
        if (block->kind == DN_LATENT_BLOCK) {
            plan.bytes_per_token += dn_index_token_bytes(&block->latent.indexer, compute);
            layer_bytes += dn_index_page_bytes(&block->latent.indexer, compute);
        }
        size_t line_bytes = CACHE_LINE * dn_places_of(counts, block);
        size_t bytes = dn_size_sum(layer_bytes, line_bytes - 1) / line_bytes * CACHE_LINE;
        largest = bytes > plan.place_bytes ? kv : largest;
        plan.place_bytes = dn_max(plan.place_bytes, bytes);
    }
    size_t places = dn_place_layers(model, plan.tables, NULL);
    if (places)
        plan.page_bytes = dn_kv_page_stride(&largest, dn_size_product(places, plan.place_bytes));
    return plan;
}

dn_layer_cache *dn_cache_lay_out(const dn_model *model, const dn_compute *compute,
                                 const dn_cache_plan *plan, char *pages, dn_arena *arena)
{
    dn_page_place *places = dn_arena_take(arena, model->layer_count, sizeof *places);
    dn_layer_cache *caches = dn_arena_take(arena, model->layer_count, sizeof *caches);
    if (!caches)
        return NULL;
    dn_place_layers(model, plan->tables, places);
    dn_range own = model->own_layers;
    for (size_t i = own.first; i < own.first + own.count; i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[i]);
        if (!block)
            continue;
        caches[i] = (dn_layer_cache){dn_cached_layout(model, block, compute), places[i].table};
        caches[i].kv.page_bytes = plan->page_bytes;
        caches[i].kv.base = pages + places[i].place * plan->place_bytes;
        caches[i].index_keys = caches[i].kv.base + caches[i].kv.head_bytes;
    }
    return caches;
}
