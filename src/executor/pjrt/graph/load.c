/* Puts all that outlasts a step on the devices. */
#include "executor/pjrt/graph/step_array.h"

#include <stdlib.h>

static dunlin_status load_fp8_scales(const dn_graph_model *own, size_t layer, dn_uploader uploader,
                                     dunlin_error *error)
{
    const dn_layer_pages *pages = &own->pages[layer];
    float *scale_2K = calloc(2 * pages->heads, sizeof *scale_2K);
    dunlin_status status = scale_2K ? DUNLIN_OK : dn_fail_memory(error);
    for (size_t device = 0; device < own->holders.devices && status == DUNLIN_OK; device++) {
        const dn_model *shard = &own->holders.shards[device % own->holders.shard_count];
        const dn_model_block *block = dn_cached_block(&shard->layers[layer]);
        bool latent = block->kind == DN_LATENT_BLOCK;
        const float *keys = latent ? block->latent.key_scale : block->attention.key_scale_K;
        const float *values = latent ? keys : block->attention.value_scale_K;
        for (size_t k = 0; k < pages->heads; k++) {
            bool is_real = latent || k < block->attention.kv_heads;
            scale_2K[k] = is_real && keys ? keys[k] : 1;
            scale_2K[pages->heads + k] = is_real && values ? values[k] : 1;
        }
        status = uploader.put(uploader.context, (dn_range){device, 1}, pages->fp8_scales,
                              DN_SHAPE(DN_HLO_F32, 2, pages->heads), scale_2K, error);
    }
    free(scale_2K);
    return status;
}

static dunlin_status load_pools(const dn_pjrt_graph *graph, const dn_graph_model *own,
                                dn_uploader uploader, dunlin_error *error)
{
    dn_range all = {0, graph->devices};
    for (const dn_cache_place *at = own->places; at < own->places + own->place_count; at++)
        for (dn_cache_part part = 0; part < DN_CACHE_PARTS; part++)
            if (at->widths[part])
                DN_TRY(uploader.put(uploader.context, all, at->first_array + part,
                                    dn_cache_shape(graph, own, at, part), NULL, error));
    for (size_t i = 0; i < own->change_count; i++)
        DN_TRY(uploader.put(uploader.context, all, own->changes[i].array,
                            dn_change_shape(graph, &own->changes[i], dn_all_blocks(graph)), NULL,
                            error));
    for (const dn_layer_slots *at = own->slots; at < own->slots + own->model->layer_count; at++) {
        if (!at->key_heads)
            continue;
        DN_TRY(
            uploader.put(uploader.context, all, at->states.array, at->states.shape, NULL, error));
        DN_TRY(
            uploader.put(uploader.context, all, at->inputs.array, at->inputs.shape, NULL, error));
    }
    return DUNLIN_OK;
}

static dunlin_status load_model(const dn_pjrt_graph *graph, const dn_graph_model *own,
                                dn_uploader uploader, dunlin_error *error)
{
    dn_range all = {0, graph->devices};
    dn_float_type type = own->holders.setup.kv_type;
    /* A GPU's allocator grows by regions that no array can straddle. So the largest arrays come
     * first, and the weights fill what they leave of each region. */
    DN_TRY(load_pools(graph, own, uploader, error));
    for (size_t id = 0; id < own->model->weight_count; id++)
        if (own->stacks[id].members)
            DN_TRY(
                dn_stack_load(&own->stacks[id], &own->holders, graph->setup.pool, uploader, error));
    for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++) {
        const dn_layer_pages *pages = &own->pages[i];
        if (!pages->places || pages->is_borrowed)
            continue;
        DN_TRY(uploader.put(uploader.context, all, pages->table_number, DN_SCALAR(DN_HLO_I32),
                            &(int32_t){(int32_t)pages->table}, error));
        if (type == DN_FP8)
            DN_TRY(load_fp8_scales(own, i, uploader, error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_graph_load(dn_pjrt_graph *graph, dn_uploader uploader, dunlin_error *error)
{
    if (graph->setup.pages > (INT32_MAX - graph->setup.limits.spans) / DN_PAGE_TOKENS)
        return dn_fail_field(error, "kv_cache_memory_bytes",
                             "a cache of %zu pages is more than a PJRT device can index; lower "
                             "kv_cache_memory_bytes",
                             graph->setup.pages);
    dn_lay_out_steps(graph, &graph->arena);
    DN_TRY(dn_arena_commit(&graph->arena, "steps on their way to the device", error));
    dn_lay_out_steps(graph, &graph->arena);
    for (dn_which_model which = 0; which < DN_MODELS && dn_graph_has(graph, which); which++)
        DN_TRY(load_model(graph, &graph->models[which], uploader, error));
    for (dn_array array = 0; array < DN_FIXED_ARRAYS; array++) {
        dn_hlo_shape shape = dn_lasting_shape(graph, array);
        if (dn_shape_rank(shape))
            DN_TRY(uploader.put(uploader.context, (dn_range){0, graph->devices}, array, shape, NULL,
                                error));
    }
    return DUNLIN_OK;
}
