/* Gives each weight and cache its arrays, sizes them, and loads them. */
#include "executor/common/sharding.h"
#include "executor/pjrt/graph/step_array.h"

#include <stdlib.h>

/* A loop's turn is cheap on a CPU, whose cache is small. An accelerator wants few, large ones. */
static const dn_graph_tuning CPU_TUNING = {128, 1, 64, 1, 1 << 20};
static const dn_graph_tuning ACCELERATOR_TUNING = {512, 32, 128, 4, 8 << 20};

typedef struct {
    dn_pjrt_graph *graph;
    dn_graph_model *own;
    dunlin_status status; /* the first failure, after which nothing more is planned */
    dunlin_error *error;
} planner;

static dn_array new_arrays(dn_pjrt_graph *graph, size_t count)
{
    graph->array_count += count;
    return (dn_array)(graph->array_count - count);
}

static void plan_stack(planner *plan, const dn_weight_id *first, size_t count, size_t stride)
{
    dn_stack *stack = &plan->own->stacks[*first];
    if (!*first || stack->list.count || plan->status != DUNLIN_OK)
        return;
    plan->status = dn_stack_plan(stack, &plan->own->holders, (dn_weight_list){first, count, stride},
                                 plan->error);
    stack->first_array = new_arrays(plan->graph, DN_STACK_ARRAYS);
}

static void plan_weight(planner *plan, const dn_weight_id *id)
{
    plan_stack(plan, id, 1, 0);
}

static void plan_linear(planner *plan, const dn_linear *linear)
{
    plan_weight(plan, &linear->matrix);
    plan_weight(plan, &linear->bias);
}

static void plan_mlps(planner *plan, const dn_mlp *first, size_t count)
{
    const dn_linear *linears[] = {&first->gate, &first->up, &first->down};
    for (size_t i = 0; i < DN_COUNT(linears); i++) {
        plan_stack(plan, &linears[i]->matrix, count, sizeof *first);
        plan_stack(plan, &linears[i]->bias, count, sizeof *first);
    }
}

static void plan_block(planner *plan, const dn_model_block *block)
{
    switch (block->kind) {
    case DN_NORM_BLOCK:
        plan_weight(plan, &block->norm.weight);
        break;
    case DN_JOIN_BLOCK:
        plan_weight(plan, &block->join.embedding_norm.weight);
        plan_weight(plan, &block->join.state_norm.weight);
        plan_linear(plan, &block->join.projection);
        break;
    case DN_ATTENTION_BLOCK:
        plan_linear(plan, &block->attention.query);
        plan_linear(plan, &block->attention.key);
        plan_linear(plan, &block->attention.value);
        plan_linear(plan, &block->attention.output);
        plan_weight(plan, &block->attention.query_norm.weight);
        plan_weight(plan, &block->attention.key_norm.weight);
        plan_weight(plan, &block->attention.sinks_N);
        break;
    case DN_LATENT_BLOCK:
        plan_linear(plan, &block->latent.query_down);
        plan_linear(plan, &block->latent.query);
        plan_linear(plan, &block->latent.latent);
        plan_linear(plan, &block->latent.output);
        plan_weight(plan, &block->latent.query_norm.weight);
        plan_weight(plan, &block->latent.latent_norm.weight);
        plan_stack(plan, block->latent.key_up_N, block->latent.heads, sizeof(dn_weight_id));
        plan_stack(plan, block->latent.value_up_N, block->latent.heads, sizeof(dn_weight_id));
        break;
    case DN_MLP_BLOCK:
        plan_mlps(plan, &block->mlp.weights, 1);
        break;
    case DN_EXPERTS_BLOCK:
        plan_linear(plan, &block->experts.router);
        plan_weight(plan, &block->experts.correction_E);
        plan_mlps(plan, block->experts.experts_E, block->experts.routing.experts);
        plan_mlps(plan, &block->experts.shared, 1);
        break;
    }
}

static dunlin_status plan_weights(dn_pjrt_graph *graph, dn_graph_model *own, dunlin_error *error)
{
    const dn_model *model = own->model;
    const dn_features *features = &model->features;
    planner plan = {graph, own, DUNLIN_OK, error};
    plan_weight(&plan, &model->embedding);
    for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++)
        for (size_t b = 0; b < model->layers[i].block_count; b++)
            plan_block(&plan, &model->layers[i].blocks[b]);
    plan_weight(&plan, &model->final_norm.weight);
    plan_weight(&plan, &model->head);
    plan_weight(&plan, &features->all_taps_norm.weight);
    for (size_t tap = 0; tap < features->tap_count; tap++)
        plan_weight(&plan, &features->tap_norms[tap].weight);
    plan_linear(&plan, &features->mix);
    return plan.status;
}

static void plan_layer_pages(dn_pjrt_graph *graph, dn_graph_model *own, size_t layer,
                             dn_page_place at)
{
    const dn_model_block *block = dn_cached_block(&own->model->layers[layer]);
    if (!block)
        return;
    size_t heads = 1, width;
    if (block->kind == DN_LATENT_BLOCK) {
        width = own->stacks[block->latent.latent.matrix].rows;
    } else {
        width = 2 * own->stacks[block->attention.key.matrix].rows;
        heads = width / 2 / block->attention.head_dim;
    }
    dn_cache_place *place = &own->places[at.place];
    place->width = dn_max(place->width, width);
    place->heads = dn_max(place->heads, heads);
    dn_array first = new_arrays(graph, 2);
    own->pages[layer] = (dn_layer_pages){place, at.table, heads, first, first + 1};
}

static dunlin_status plan_pages(dn_pjrt_graph *graph, dn_graph_model *own, dunlin_error *error)
{
    size_t layers = own->model->layer_count;
    dn_page_place *at = calloc(layers + 1, sizeof *at);
    own->pages = calloc(layers + 1, sizeof *own->pages);
    own->places = calloc(layers + 1, sizeof *own->places);
    bool allocated = at && own->pages && own->places;
    if (allocated) {
        own->place_count = dn_place_layers(own->holders.shards, own->tables, at);
        for (dn_cache_place *place = own->places; place < own->places + own->place_count; place++) {
            place->rows = new_arrays(graph, 1);
            place->scales = new_arrays(graph, 1);
        }
        for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++)
            plan_layer_pages(graph, own, i, at[i]);
    }
    free(at);
    return allocated ? DUNLIN_OK : dn_fail_memory(error);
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
    own->holders = (dn_holders){model, 1, graph->devices, graph->setup.models[which]};
    own->holders.setup.conversion.may_rotate = false;
    if (which == DN_TARGET)
        DN_TRY(shard_target(graph, own, error));
    own->layers = own->holders.shards->own_layers;
    own->tables = dn_page_tables_for(model, which == DN_DRAFT);
    own->stacks = calloc(model->weight_count, sizeof *own->stacks);
    if (!own->stacks)
        return dn_fail_memory(error);
    DN_TRY(plan_weights(graph, own, error));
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
    }
    dn_arena_free(&graph->arena);
    free(graph);
}

size_t dn_graph_array_count(const dn_pjrt_graph *graph)
{
    return graph->array_count;
}

bool dn_graph_has(const dn_pjrt_graph *graph, dn_which_model model)
{
    return graph->models[model].model != NULL;
}

size_t dn_graph_logit_count(const dn_pjrt_graph *graph, dn_which_model model)
{
    const dn_model *own = graph->models[model].model;
    if (own->borrows_head)
        own = graph->models[DN_TARGET].model;
    return own->weights[own->head].rows.count;
}

dn_hlo_shape dn_lasting_shape(const dn_pjrt_graph *graph, dn_array array)
{
    dn_step_limits limits = graph->setup.limits;
    size_t rows = dn_graph_rows(graph, limits.tokens);
    if (array == DN_ARRAY_FAR_PAGES)
        return DN_SHAPE(DN_HLO_I32, dn_most_step_pages(graph, DN_TARGET, limits.tokens));
    if (!dn_is_first_stage(graph))
        return DN_SCALAR(DN_HLO_F32);
    if (array == DN_ARRAY_EMBEDDINGS)
        return DN_SHAPE(DN_HLO_F32, rows, graph->models[DN_TARGET].model->width);
    if (array == DN_ARRAY_STATES && graph->reader)
        return DN_SHAPE(DN_HLO_F32, dn_cache_slots(graph) + limits.spans,
                        graph->models[DN_DRAFT].model->width);
    for (dn_which_model which = 0; which < DN_MODELS && dn_graph_has(graph, which); which++) {
        if (array == DN_ARRAY_DRAWN + which)
            return DN_SHAPE(DN_HLO_I32, limits.tokens);
        if (array == DN_ARRAY_WANTED + which)
            return DN_SHAPE(DN_HLO_F32, rows, graph->models[which].model->width);
    }
    return DN_SCALAR(DN_HLO_F32);
}

dn_hlo_shape dn_cache_rows_shape(const dn_pjrt_graph *graph, const dn_graph_model *own,
                                 const dn_cache_place *place)
{
    static const dn_hlo_type TYPES[DN_VALUE_TYPES] = {
        [DN_F32] = DN_HLO_F32, [DN_BF16] = DN_HLO_U16, [DN_FP8] = DN_HLO_U8, [DN_I8] = DN_HLO_I8};
    return DN_SHAPE(TYPES[own->holders.setup.kv_type], dn_cache_slots(graph), place->width);
}

dn_hlo_shape dn_cache_scales_shape(const dn_pjrt_graph *graph, const dn_cache_place *place)
{
    return DN_SHAPE(DN_HLO_F32, dn_cache_slots(graph), 2 * place->heads);
}

static size_t slot_bytes(const dn_graph_model *own, const dn_cache_place *place)
{
    dn_float_type type = own->holders.setup.kv_type;
    return !place ? 0
                  : place->width * dn_float_bytes(type) +
                        (type == DN_I8 ? 2 * place->heads * sizeof(float) : 0);
}

/* A generous guess at what XLA takes for the largest bucket. */
static size_t work_floats(const dn_pjrt_graph *graph, const dn_graph_model *own)
{
    const dn_model *model = own->model;
    const dn_graph_tuning *tuning = &graph->tuning;
    const dn_mesh *mesh = &graph->setup.mesh;
    size_t widest = 0, heads = 0, cached = 0;
    for (size_t id = 0; id < model->weight_count; id++) {
        const dn_stack *stack = &own->stacks[id];
        if (model->weights[id].role == DN_WEIGHT_LATENT_UP)
            widest = dn_max(widest, stack->members * (stack->rows + stack->columns));
        else if (id != model->head && id != model->embedding)
            widest = dn_max(widest, stack->rows);
    }
    for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++) {
        const dn_model_block *block = dn_cached_block(&own->holders.shards->layers[i]);
        if (!block)
            continue;
        heads = dn_max(heads, block->kind == DN_LATENT_BLOCK ? block->latent.heads
                                                             : block->attention.heads);
        cached = dn_max(cached, own->pages[i].place->width);
    }
    size_t rows = dn_graph_rows(graph, graph->setup.limits.tokens);
    size_t queries = dn_min(rows, tuning->wide_lanes * tuning->wide_queries);
    size_t per_row = 4 * widest + model->width * (8 + DN_MAX_TAPS * (graph->reader != NULL) +
                                                  3 * mesh->replicas + mesh->slices);
    return dn_size_sum(
        dn_size_product(rows, per_row),
        tuning->segment * (3 * queries * heads + 3 * dn_min(rows, tuning->single_lanes) * cached) +
            2 * tuning->expanded_values);
}

void dn_graph_footprint(const dn_pjrt_graph *graph, dn_footprint *footprint)
{
    size_t per_token = 0, floats = dn_hlo_elements(dn_lasting_shape(graph, DN_ARRAY_FAR_PAGES));
    footprint->feed = "f32";
    memset(footprint->part_bytes, 0, sizeof footprint->part_bytes);
    for (dn_which_model which = 0; which < DN_MODELS; which++) {
        const dn_graph_model *own = &graph->models[which];
        size_t *bytes = &footprint->weight_bytes[which];
        *bytes = footprint->token_bytes[which] = 0;
        if (!own->model)
            continue;
        for (size_t id = 0; id < own->model->weight_count; id++) {
            const dn_stack *stack = &own->stacks[id];
            *bytes = dn_size_sum(*bytes, dn_stack_bytes(stack));
            if (which == DN_DRAFT || !stack->members)
                continue;
            size_t *part = &footprint->part_bytes[own->model->weights[id].part];
            *part = dn_size_sum(*part, dn_stack_bytes(stack));
            if (stack->operand != DN_HLO_F32)
                footprint->feed = stack->operand == DN_HLO_F16 ? "f16" : "bf16";
        }
        for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++)
            footprint->token_bytes[which] += slot_bytes(own, own->pages[i].place);
        for (size_t i = 0; i < own->place_count; i++)
            per_token += slot_bytes(own, &own->places[i]);
        floats = dn_size_sum(floats, work_floats(graph, own));
    }
    if (graph->reader && dn_is_first_stage(graph))
        per_token += graph->models[DN_DRAFT].model->width * sizeof(float);
    footprint->page_bytes = per_token * DN_PAGE_TOKENS;
    footprint->work_bytes = dn_size_product(floats, sizeof(float));
}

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

static dunlin_status load_model(const dn_pjrt_graph *graph, const dn_graph_model *own,
                                dn_uploader uploader, dunlin_error *error)
{
    dn_range all = {0, graph->devices};
    dn_float_type type = own->holders.setup.kv_type;
    for (size_t id = 0; id < own->model->weight_count; id++)
        if (own->stacks[id].members)
            DN_TRY(
                dn_stack_load(&own->stacks[id], &own->holders, graph->setup.pool, uploader, error));
    for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++) {
        const dn_layer_pages *pages = &own->pages[i];
        if (!pages->place)
            continue;
        DN_TRY(uploader.put(uploader.context, all, pages->table_number, DN_SCALAR(DN_HLO_I32),
                            &(int32_t){(int32_t)pages->table}, error));
        if (type == DN_FP8)
            DN_TRY(load_fp8_scales(own, i, uploader, error));
    }
    for (const dn_cache_place *at = own->places; at < own->places + own->place_count; at++) {
        if (at->width)
            DN_TRY(uploader.put(uploader.context, all, at->rows,
                                dn_cache_rows_shape(graph, own, at), NULL, error));
        if (at->width && type == DN_I8)
            DN_TRY(uploader.put(uploader.context, all, at->scales, dn_cache_scales_shape(graph, at),
                                NULL, error));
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
