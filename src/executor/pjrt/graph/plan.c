/* Gives each weight and cache its arrays. */
#include "executor/common/sharding.h"
#include "executor/pjrt/graph/layout.h"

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
    plan->status = dn_stack_plan(stack, &plan->own->holders,
                                 (dn_weight_list){{first}, 1, count, stride}, plan->error);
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
    dn_stack *stacks = plan->own->stacks;
    dn_stacks_merge((dn_stack *[]){&stacks[first->gate.matrix], &stacks[first->up.matrix]}, 2);
}

static void plan_projections(planner *plan, const dn_attention_block *block)
{
    const dn_linear *linears[] = {&block->query, &block->key, &block->value};
    dn_stack *stacks[DN_COUNT(linears)];
    for (size_t i = 0; i < DN_COUNT(linears); i++) {
        plan_linear(plan, linears[i]);
        stacks[i] = &plan->own->stacks[linears[i]->matrix];
    }
    dn_stacks_merge(stacks, DN_COUNT(stacks));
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
        plan_projections(plan, &block->attention);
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
    case DN_DELTA_BLOCK:
    case DN_TOKEN_INPUT_BLOCK:
    case DN_SCALE_BLOCK:
        break; /* UNBUILT */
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
    own->holders =
        (dn_holders){model, 1, graph->devices, graph->setup.models[which], graph->is_cpu};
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
