#include "executor/cpu/attention/cache_plan.h"

/* Of the full and of the windowed layers in a range. */
static void count_layers(const dn_model *model, dn_range layers, bool one_group, size_t counts[2])
{
    counts[0] = counts[1] = 0;
    for (size_t i = layers.first; i < layers.first + layers.count; i++)
        counts[model->layers[i].windowed && !one_group]++;
}

dn_cache_plan dn_cache_plan_for(const dn_model *model, const dn_compute *compute, bool one_group)
{
    size_t rank = model->latent.rank, all[2], own[2];
    count_layers(model, (dn_range){0, model->layer_count}, one_group, all);
    count_layers(model, model->shard.layers, one_group, own);
    dn_cache_plan plan = {
        .kv = dn_kv_layout(compute->kv_type, compute->kernels.panel_rows,
                           rank ? rank + model->rope.dims : model->head_dim,
                           rank ? rank : model->head_dim, rank > 0),
        .heads = rank ? 1 : model->kv_heads,
    };
    size_t group_size = all[0] && all[1] ? dn_min(all[0], all[1]) : model->layer_count;
    size_t full = dn_divide_up(all[0], group_size), windowed = dn_divide_up(all[1], group_size);
    plan.groups = (dn_page_groups){full + windowed, full, windowed ? model->window : 0};
    size_t layers_per_page =
        dn_max(dn_divide_up(own[0], dn_max(full, 1)), dn_divide_up(own[1], dn_max(windowed, 1)));
    plan.kv.page_bytes = dn_kv_page_stride(
        &plan.kv, dn_size_product(layers_per_page * plan.heads, plan.kv.head_bytes));
    size_t values = plan.kv.key_dim * (rank ? 1 : 2);
    plan.bytes_per_token =
        model->shard.layers.count * plan.heads *
        (values * dn_float_bytes(compute->kv_type) + dn_kv_scale_bytes(&plan.kv));
    return plan;
}

void dn_cache_place_layers(dn_layer_cache *caches, const dn_model *model, const dn_cache_plan *plan,
                           char *pages)
{
    size_t seen[2] = {0, 0}, full = plan->groups.full;
    dn_range own = model->shard.layers;
    for (size_t i = own.first; i < own.first + own.count; i++) {
        bool windowed = model->layers[i].windowed && plan->groups.window;
        size_t index = seen[windowed]++, groups = windowed ? plan->groups.count - full : full;
        caches[i].group = (windowed ? full : 0) + index % groups;
        caches[i].kv = plan->kv;
        caches[i].kv.key_scale_K = model->layers[i].key_scale_K;
        caches[i].kv.value_scale_K = model->layers[i].value_scale_K;
        caches[i].kv.base = pages + index / groups * plan->heads * plan->kv.head_bytes;
    }
}
