/* Makes a graph: shards its models, and gives their caches and slots arrays. */
#include "executor/pjrt/graph/plan.h"

#include "executor/common/sharding.h"

#include <stdlib.h>

/* A loop's turn is cheap on a CPU, whose cache is small. An accelerator wants few, large ones. */
static const dn_graph_tuning CPU_TUNING = {
    .segment = 128,
    .single_lanes = 1,
    .wide_queries = 64,
    .wide_lanes = 1,
    .least_wide_span = 9, /* more than most drafts guess */
    .run_lanes = 1,
    .run_tokens = 1,
    .single_index_segments = 1,
    .adapter_lanes = 1, /* so that no sum depends on the step's other adapters */
    .least_rows = 2,    /* it sums one row in another order than each of several */
    .expanded_values = 1 << 20,
};
static const dn_graph_tuning ACCELERATOR_TUNING = {
    .segment = 512,
    .single_lanes = 32,
    .wide_queries = 128,
    .wide_lanes = 4,
    .least_wide_span = 9,
    .run_lanes = 16,
    .run_tokens = 8,
    .single_index_segments = 4,
    .gathers_choices = true,
    .adapter_lanes = 8, /* which fill the side of a TPU's matrix unit */
    .least_rows = 1,
    .expanded_values = 8 << 20,
};

/* An encoder's spans are whole texts, or windows of an image, and most are far shorter than a
 * decoder's context. So its tiles are smaller, and a turn takes more of them. */
static void tune_for_encoder(dn_pjrt_graph *graph)
{
    graph->tuning.least_wide_span = 1;
    if (graph->is_cpu)
        return;
    graph->tuning.segment = 256;
    graph->tuning.wide_queries = 64;
    graph->tuning.wide_lanes = 16;
}

/* A device's share of a matrix, also if it was merged with others. */
static size_t rows_of(const dn_graph_model *own, dn_linear linear)
{
    return own->stacks[linear.matrix].piece_rows[0];
}

static dn_layer_pages size_layer_pages(const dn_graph_model *own, const dn_model_block *block)
{
    dn_layer_pages pages = {.heads = 1};
    if (block->kind == DN_LATENT_BLOCK) {
        pages.widths[DN_CACHE_VALUES] = rows_of(own, block->latent.latent);
        pages.widths[DN_CACHE_INDEX_KEYS] = rows_of(own, block->latent.indexer.key);
    } else {
        pages.heads = rows_of(own, block->attention.value) / block->attention.head_dim;
        pages.widths[DN_CACHE_VALUES] = 2 * pages.heads * block->attention.head_dim;
    }
    pages.widths[DN_CACHE_SCALES] = own->holders.setup.kv_type == DN_I8 ? 2 * pages.heads : 0;
    return pages;
}

/* In a decoder with one table no place is shared, so each layer gets one of just its own widths.
 * Otherwise all places are alike, so that layers of one kind share a program wherever they lie. */
static void place_layers(dn_pjrt_graph *graph, dn_graph_model *own, const dn_page_place *at)
{
    bool shares = own->tables.count > 1 || own->model->encoding.is_encoder;
    dn_cache_place widest = {0};
    for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++) {
        const dn_model_block *block = dn_cached_block(&own->model->layers[i]);
        dn_layer_pages *pages = &own->pages[i];
        if (!block)
            continue;
        if (dn_borrows_cache(block)) {
            *pages = own->pages[block->attention.cache_layer];
            pages->is_borrowed = true;
            continue;
        }
        size_t first = shares ? at[i].place : own->place_count;
        *pages = size_layer_pages(own, block);
        pages->places = &own->places[first];
        pages->place_count = shares ? at[i].count : 1;
        pages->table = at[i].table;
        pages->table_number = dn_new_arrays(graph, 1);
        pages->fp8_scales = dn_new_arrays(graph, 1);
        own->place_count = dn_max(own->place_count, first + pages->place_count);
        for (dn_cache_part part = 0; part < DN_CACHE_PARTS; part++) {
            own->places[first].widths[part] = dn_place_share(pages, part);
            widest.widths[part] = dn_max(widest.widths[part], dn_place_share(pages, part));
        }
    }
    for (dn_cache_place *place = own->places; place < own->places + own->place_count; place++) {
        if (shares)
            *place = widest;
        place->first_array = dn_new_arrays(graph, DN_CACHE_PARTS);
    }
}

static dunlin_status plan_pages(dn_pjrt_graph *graph, dn_graph_model *own, dunlin_error *error)
{
    size_t layers = own->model->layer_count;
    dn_page_place *at = calloc(layers + 1, sizeof *at);
    own->pages = calloc(layers + 1, sizeof *own->pages);
    own->places =
        calloc(dn_place_layers(own->holders.shards, own->tables, at) + 1, sizeof *own->places);
    bool allocated = at && own->pages && own->places;
    if (allocated)
        place_layers(graph, own, at);
    free(at);
    return allocated ? DUNLIN_OK : dn_fail_memory(error);
}

static dunlin_status plan_slots(dn_pjrt_graph *graph, dn_graph_model *own, dunlin_error *error)
{
    own->slots = calloc(own->model->layer_count + 1, sizeof *own->slots);
    if (!own->slots)
        return dn_fail_memory(error);
    size_t slots = dn_max(graph->setup.slots, 1);
    for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++) {
        const dn_delta_block *block = dn_recurrent_block(&own->model->layers[i]);
        if (!block)
            continue;
        size_t H = block->key_dim, K = rows_of(own, block->key) / H;
        size_t V = block->value_dim, N = rows_of(own, block->value) / V;
        size_t kept = dn_max(block->taps - 1 + graph->setup.limits.tail, 1);
        dn_array first = dn_new_arrays(graph, 2);
        own->slots[i] = (dn_layer_slots){
            K,
            N,
            {first, DN_SHAPE(DN_HLO_F32, slots, K, N / K, H, V)},
            {first + 1, DN_SHAPE(DN_HLO_F32, slots, kept, 2 * K * H + N * V + 2 * N)},
        };
    }
    return DUNLIN_OK;
}

static dunlin_status plan_changes(dn_pjrt_graph *graph, dn_graph_model *own, dunlin_error *error)
{
    own->changes = calloc(own->model->weight_count, sizeof *own->changes);
    if (!own->changes)
        return dn_fail_memory(error);
    for (dn_weight_id id = 1; id < own->model->weight_count; id++) {
        size_t rows = rows_of(own, (dn_linear){id});
        if (rows && dn_is_adaptable(own->model, id))
            own->changes[own->change_count++] =
                (dn_change_pool){id, own->stacks[id].inputs, rows, dn_new_arrays(graph, 1)};
    }
    return DUNLIN_OK;
}

static dunlin_status shard_target(dn_pjrt_graph *graph, dn_graph_model *own, dunlin_error *error)
{
    own->shards = calloc(graph->devices, sizeof *own->shards);
    if (!own->shards)
        return dn_fail_memory(error);
    own->holders.shards = own->shards;
    own->holders.shard_count = graph->devices;
    dn_mesh mesh = graph->setup.mesh;
    for (size_t device = 0; device < graph->devices; device++) {
        mesh.slice = device % mesh.slices;
        mesh.replica = device / mesh.slices;
        DN_TRY(
            dn_model_shard(own->model, dn_sharding_at(&mesh, NULL), &own->shards[device], error));
    }
    return DUNLIN_OK;
}

static dunlin_status plan_model(dn_pjrt_graph *graph, dn_which_model which, dunlin_error *error)
{
    dn_graph_model *own = &graph->models[which];
    const dn_model *model = own->model = graph->setup.models[which].model;
    own->holders =
        (dn_holders){model, 1, graph->devices, graph->setup.models[which], graph->is_cpu};
    own->holders.setup.conversion.may_rotate = false;
    if (which == DN_TARGET)
        DN_TRY(shard_target(graph, own, error));
    own->layers = own->holders.shards->own_layers;
    own->tables = dn_page_tables_for(model, which == DN_DRAFT);
    DN_TRY(dn_plan_stacks(graph, own, error));
    DN_TRY(plan_slots(graph, own, error));
    if (which == DN_TARGET && graph->setup.adapters.slots)
        DN_TRY(plan_changes(graph, own, error));
    return plan_pages(graph, own, error);
}

dunlin_status dn_graph_create(const dn_executor_setup *setup, bool is_cpu, dn_pjrt_graph **graph,
                              dunlin_error *error)
{
    dn_pjrt_graph *made = *graph = calloc(1, sizeof *made);
    if (!made)
        return dn_fail_memory(error);
    const dn_model *draft = setup->models[DN_DRAFT].model;
    *made = (dn_pjrt_graph){
        .setup = *setup,
        .devices = setup->mesh.slices * setup->mesh.replicas,
        .is_cpu = is_cpu,
        .tuning = is_cpu ? CPU_TUNING : ACCELERATOR_TUNING,
        .reader = draft && draft->features.tap_count ? &draft->features : NULL,
        .array_count = DN_FIXED_ARRAYS,
    };
    /* In float32 XLA's CPU varies the order of its sums anyway, and is quicker with one row. */
    if (setup->models[DN_TARGET].dtype == DN_DTYPE_FLOAT32)
        made->tuning.least_rows = 1;
    if (setup->models[DN_TARGET].model->encoding.is_encoder)
        tune_for_encoder(made);
    DN_TRY(plan_model(made, DN_TARGET, error));
    if (dn_most_step_pages(made, DN_TARGET, setup->limits.tokens) > INT32_MAX / 2)
        return dn_fail_field(error, "max_num_seqs",
                             "%zu sequences of %zu tokens have more pages than a PJRT device can "
                             "index; lower max_num_seqs or max_model_len",
                             setup->limits.spans, setup->limits.length);
    return draft && dn_is_first_stage(made) ? plan_model(made, DN_DRAFT, error) : DUNLIN_OK;
}

void dn_graph_destroy(dn_pjrt_graph *graph)
{
    if (!graph)
        return;
    for (dn_graph_model *own = graph->models; own < graph->models + DN_MODELS; own++) {
        for (size_t device = 0; own->shards && device < graph->devices; device++)
            dn_shard_free(&own->shards[device]);
        free(own->shards);
        free(own->stacks);
        free(own->places);
        free(own->pages);
        free(own->slots);
        free(own->changes);
    }
    dn_arena_free(&graph->arena);
    free(graph);
}
