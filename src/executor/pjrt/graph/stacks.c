/* Makes a stack of each weight that a model's blocks name. */
#include "executor/pjrt/graph/plan.h"

#include <stdlib.h>

typedef struct {
    dn_pjrt_graph *graph;
    dn_graph_model *own;
    dunlin_status status; /* the first failure, after which nothing more is planned */
    dunlin_error *error;
} planner;

static void plan_stack(planner *plan, const dn_weight_id *first, size_t count, size_t stride)
{
    dn_stack *stack = &plan->own->stacks[*first];
    if (!*first || stack->list.count || plan->status != DUNLIN_OK)
        return;
    plan->status = dn_stack_plan(stack, &plan->own->holders,
                                 (dn_weight_list){{first}, 1, count, stride}, plan->error);
    stack->first_array = dn_new_arrays(plan->graph, DN_STACK_ARRAYS);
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

static void plan_norm(planner *plan, const dn_norm *norm)
{
    plan_weight(plan, &norm->weight);
    plan_weight(plan, &norm->bias);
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

/* Of one input, in the order in which its block asks for them. Some may be none. */
static void plan_merged(planner *plan, const dn_linear *const *linears, size_t count)
{
    dn_stack *stacks[DN_MAX_PIECES];
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        plan_linear(plan, linears[i]);
        if (linears[i]->matrix)
            stacks[found++] = &plan->own->stacks[linears[i]->matrix];
    }
    if (found > 1)
        dn_stacks_merge(stacks, found);
}

static void plan_attention(planner *plan, const dn_attention_block *block)
{
    const dn_linear *linears[] = {&block->query, &block->gate, &block->key, &block->value};
    /* A block draft's context needs only keys and values. */
    size_t together = plan->own->model->features.block_size ? 2 : DN_COUNT(linears);
    for (size_t first = 0; first < DN_COUNT(linears); first += together)
        plan_merged(plan, linears + first, together);
    plan_linear(plan, &block->output);
    plan_weight(plan, &block->query_norm.weight);
    plan_weight(plan, &block->key_norm.weight);
    plan_weight(plan, &block->value_norm.weight);
    plan_weight(plan, &block->sinks_N);
}

static void plan_latent(planner *plan, const dn_latent_block *block)
{
    plan_linear(plan, &block->query_down);
    plan_linear(plan, &block->query);
    plan_linear(plan, &block->latent);
    plan_linear(plan, &block->output);
    plan_weight(plan, &block->query_norm.weight);
    plan_weight(plan, &block->latent_norm.weight);
    plan_stack(plan, block->key_up_N, block->heads, sizeof(dn_weight_id));
    plan_stack(plan, block->value_up_N, block->heads, sizeof(dn_weight_id));
    plan_linear(plan, &block->indexer.query);
    plan_linear(plan, &block->indexer.key);
    plan_linear(plan, &block->indexer.weights);
    plan_norm(plan, &block->indexer.key_norm);
}

static void plan_experts(planner *plan, const dn_experts_block *block)
{
    plan_linear(plan, &block->router);
    plan_linear(plan, &block->shared_gate);
    plan_weight(plan, &block->router_norm.weight);
    plan_weight(plan, &block->correction_E);
    plan_weight(plan, &block->scale_E);
    plan_mlps(plan, block->experts_E, block->routing.experts);
    plan_mlps(plan, &block->shared, 1);
}

/* The two small matrices are often in another format than the large ones. */
static void plan_delta(planner *plan, const dn_delta_block *block)
{
    plan_merged(plan,
                (const dn_linear *[]){&block->gate, &block->query, &block->key, &block->value}, 4);
    plan_merged(plan, (const dn_linear *[]){&block->decay, &block->strength}, 2);
    plan_linear(plan, &block->output);
    plan_weight(plan, &block->query_taps);
    plan_weight(plan, &block->key_taps);
    plan_weight(plan, &block->value_taps);
    plan_weight(plan, &block->log_rate_N);
    plan_weight(plan, &block->norm.weight);
}

static void plan_token_input(planner *plan, const dn_token_input_block *block)
{
    plan->own->has_token_inputs = true;
    plan_weight(plan, &block->table);
    plan_linear(plan, &block->projection);
    plan_linear(plan, &block->gate);
    plan_linear(plan, &block->down);
    plan_weight(plan, &block->norm.weight);
}

static void plan_block(planner *plan, const dn_model_block *block)
{
    switch (block->kind) {
    case DN_NORM_BLOCK:
        plan_norm(plan, &block->norm);
        break;
    case DN_JOIN_BLOCK:
        plan_weight(plan, &block->join.embedding_norm.weight);
        plan_weight(plan, &block->join.state_norm.weight);
        plan_linear(plan, &block->join.projection);
        break;
    case DN_ATTENTION_BLOCK:
        plan_attention(plan, &block->attention);
        break;
    case DN_LATENT_BLOCK:
        plan_latent(plan, &block->latent);
        break;
    case DN_MLP_BLOCK:
        plan_mlps(plan, &block->mlp.weights, 1);
        break;
    case DN_EXPERTS_BLOCK:
        plan_experts(plan, &block->experts);
        break;
    case DN_DELTA_BLOCK:
        plan_delta(plan, &block->delta);
        break;
    case DN_TOKEN_INPUT_BLOCK:
        plan_token_input(plan, &block->token_input);
        break;
    case DN_ADDEND_BLOCK:
        break;
    case DN_SCALE_BLOCK:
        plan_weight(plan, &block->scale);
        break;
    }
    plan_weight(plan, &block->branch.norm.weight);
    plan_weight(plan, &block->branch.sum_norm.weight);
}

static void plan_encoding(planner *plan, const dn_encoding *encoding)
{
    plan_linear(plan, &encoding->patches);
    for (size_t i = 0; i < encoding->lookup_count; i++)
        plan_weight(plan, &encoding->lookups[i]);
    for (size_t i = 0; i < encoding->merger_count; i++) {
        const dn_merger *merger = &encoding->mergers[i];
        plan_norm(plan, &merger->row_norm);
        plan_weight(plan, &merger->gain);
        plan_weight(plan, &merger->lift);
        plan_norm(plan, &merger->norm);
        plan_linear(plan, &merger->up);
        plan_linear(plan, &merger->down);
    }
}

dunlin_status dn_plan_stacks(dn_pjrt_graph *graph, dn_graph_model *own, dunlin_error *error)
{
    const dn_model *model = own->model;
    const dn_features *features = &model->features;
    own->stacks = calloc(model->weight_count, sizeof *own->stacks);
    if (!own->stacks)
        return dn_fail_memory(error);
    planner plan = {graph, own, DUNLIN_OK, error};
    plan_weight(&plan, &model->embedding);
    for (size_t i = own->layers.first; i < own->layers.first + own->layers.count; i++)
        for (size_t b = 0; b < model->layers[i].block_count; b++)
            plan_block(&plan, &model->layers[i].blocks[b]);
    plan_encoding(&plan, &model->encoding);
    plan_norm(&plan, &model->final_norm);
    plan_weight(&plan, &model->head);
    plan_weight(&plan, &features->all_taps_norm.weight);
    for (size_t tap = 0; tap < features->tap_count; tap++)
        plan_weight(&plan, &features->tap_norms[tap].weight);
    plan_linear(&plan, &features->mix);
    plan_weight(&plan, &features->context_norm.weight);
    return plan.status;
}
