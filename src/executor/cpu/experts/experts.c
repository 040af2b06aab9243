#include "executor/cpu/experts/experts.h"

#include "executor/cpu/experts/router.h"

#include <math.h>

enum { TOKENS_PER_TASK = 8 };

typedef struct {
    const dn_workspace *work;
    const dn_expert_scratch *scratch;
    const dn_experts_block *block;
} job;

void dn_experts_need(dn_needs *needs, const dn_workspace *work, const dn_experts_block *block)
{
    size_t E = block->routing.experts;
    dn_need(&needs->experts.count, E);
    dn_need(&needs->experts.chosen, block->routing.chosen);
    dn_need(&needs->experts.chosen_here, dn_min(block->routing.chosen, block->held.count));
    dn_need(&needs->experts.width, dn_mlp_width(work->model, &block->experts_E[block->held.first]));
    dn_need(&needs->hidden, dn_mlp_width(work->model, &block->shared));
    dn_need(&needs->thread_row, 2 * E);
    dn_need(&needs->products, E + 1);
    /* One expert may get the tokens of every replica. */
    dn_need(&needs->product_tokens, work->limits.tokens * work->packed->mesh.replicas);
}

void dn_experts_lay_out(dn_expert_scratch *scratch, const dn_workspace *work, const dn_needs *needs,
                        dn_arena *arena)
{
    const dn_model *model = work->model;
    size_t T = work->limits.tokens, E = needs->experts.count, X = needs->experts.chosen;
    size_t rows = T * work->packed->mesh.replicas, pairs = rows * needs->experts.chosen_here;
    dn_dispatch_lay_out(&scratch->dispatch, work, X, arena);
    scratch->logit_TE = dn_arena_take(arena, T * E, sizeof(float));
    scratch->shared_share_T = dn_arena_take(arena, T, sizeof(float));
    scratch->place_TX = dn_arena_take(arena, rows * X, sizeof(uint32_t));
    scratch->first_pair_E = dn_arena_take(arena, E + 1, sizeof(uint32_t));
    scratch->input_E = dn_arena_take(arena, E, sizeof(dn_operand));
    scratch->router_input = dn_arena_take(arena, T, dn_operand_row_bytes(model->width));
    scratch->hidden = dn_arena_take(arena, pairs, dn_operand_row_bytes(needs->experts.width));
    scratch->pairs = dn_arena_take(arena, pairs, dn_operand_row_bytes(model->width));
}

static void route_tokens(void *context, size_t thread, size_t begin, size_t end)
{
    const job *mix = context;
    const dn_experts_block *block = mix->block;
    const dn_expert_scratch *scratch = mix->scratch;
    const float *scale_E = dn_packed_vector(mix->work->packed, block->scale_E);
    size_t E = block->routing.experts, X = block->routing.chosen;
    for (size_t t = begin; t < end; t++) {
        uint32_t *expert_X = scratch->dispatch.here.expert_TX + t * X;
        float *weight_X = scratch->dispatch.here.weight_TX + t * X;
        dn_route(&block->routing, dn_packed_vector(mix->work->packed, block->correction_E),
                 scratch->logit_TE + t * E, dn_thread_row(mix->work, thread), expert_X, weight_X);
        for (size_t x = 0; scale_E && x < X; x++)
            weight_X[x] *= scale_E[expert_X[x]];
        if (block->shared_gate.matrix)
            scratch->shared_share_T[t] = 1 / (1 + expf(-scratch->shared_share_T[t]));
    }
}

static void route(job *mix)
{
    const dn_workspace *work = mix->work;
    const dn_experts_block *block = mix->block;
    const dn_expert_scratch *scratch = mix->scratch;
    size_t D = work->model->width, gates = block->shared_gate.matrix != 0;
    dn_operand input = dn_operand_make(&work->compute->kernels, scratch->router_input, work->tokens,
                                       D, DN_FEED_F32);
    dn_operand own_input = input;
    if (block->router_norm.weight) {
        own_input.data = work->input;
        dn_feed_residual_to(work, &own_input, block->router_norm);
    }
    if (!block->router_norm.weight || gates)
        dn_feed_rows(work, &input, scratch->dispatch.here.x_TD, D, DN_NO_NORM);
    dn_product products[] = {
        dn_linear_to_rows(work, block->router, own_input, scratch->logit_TE,
                          block->routing.experts),
        dn_linear_to_rows(work, block->shared_gate, input, scratch->shared_share_T, 1),
    };
    dn_multiply_all(&work->multiplier, products, 1 + gates);
    dn_pool_for(work->compute->pool, work->tokens, TOKENS_PER_TASK, route_tokens, mix);
}

/* A pair's expert among this rank's, or a number past them. */
static size_t own_expert(const job *mix, size_t pair)
{
    return mix->scratch->dispatch.here.expert_TX[pair] - mix->block->held.first;
}

static void sort_pairs(const job *mix)
{
    const dn_workspace *work = mix->work;
    const dn_expert_scratch *scratch = mix->scratch;
    const dn_dispatch *dispatch = &scratch->dispatch;
    size_t E = mix->block->held.count, D = work->model->width;
    size_t X = mix->block->routing.chosen;
    uint32_t *count_E = scratch->first_pair_E + 1;
    memset(scratch->first_pair_E, 0, (E + 1) * sizeof *count_E);
    for (const uint32_t *row = dispatch->rows; row < dispatch->rows + dispatch->row_count; row++)
        for (size_t pair = *row * X; pair < (*row + 1) * X; pair++)
            if (own_expert(mix, pair) < E)
                scratch->place_TX[pair] = count_E[own_expert(mix, pair)]++;
    for (size_t e = 0; e < E; e++) {
        size_t first = scratch->first_pair_E[e];
        scratch->input_E[e] = dn_workspace_operand(
            work, (char *)scratch->pairs + first * dn_operand_row_bytes(D), count_E[e], D);
        scratch->first_pair_E[e + 1] += (uint32_t)first;
    }
}

static void scatter_tokens(void *context, size_t thread, size_t begin, size_t end)
{
    const job *mix = context;
    const dn_workspace *work = mix->work;
    const dn_expert_scratch *scratch = mix->scratch;
    const dn_routed *routed = &scratch->dispatch.here;
    size_t D = work->model->width, X = mix->block->routing.chosen;
    for (size_t i = begin; i < end; i++) {
        size_t t = scratch->dispatch.rows[i];
        for (size_t pair = t * X; pair < (t + 1) * X; pair++) {
            if (own_expert(mix, pair) >= mix->block->held.count)
                continue;
            float *x_D = routed->x_TD + t * D;
            if (mix->block->scales_input) {
                x_D = memcpy(dn_thread_row(work, thread), x_D, D * sizeof *x_D);
                dn_scale_floats(work, x_D, routed->weight_TX[pair], D);
            }
            dn_operand_write(&work->compute->kernels, &scratch->input_E[own_expert(mix, pair)],
                             scratch->place_TX[pair], 0, x_D, D);
        }
    }
}

static void run_experts(const job *mix, dn_output_sum sum)
{
    const dn_workspace *work = mix->work;
    const dn_expert_scratch *scratch = mix->scratch;
    const dn_experts_block *block = mix->block;
    const dn_mlp *shared = &block->shared, *experts_E = block->experts_E + block->held.first;
    size_t E = mix->block->held.count, D = work->model->width;
    size_t F = dn_mlp_width(work->model, experts_E), count = 0;
    dn_product *products = work->products;
    for (size_t e = 0; e < E; e++) {
        dn_operand input = scratch->input_E[e];
        char *hidden = scratch->hidden + scratch->first_pair_E[e] * dn_operand_row_bytes(F);
        if (input.tokens)
            products[count++] =
                dn_gated_product(work, &experts_E[e], block->activation, input, hidden);
    }
    if (shared->up.matrix) {
        dn_operand input = dn_workspace_operand(work, work->input, work->tokens, D);
        dn_feed_rows(work, &input, scratch->dispatch.here.x_TD, D, DN_NO_NORM);
        products[count++] = dn_gated_product(work, shared, block->activation, input, work->hidden);
    }
    dn_multiply_all(&work->multiplier, products, count);
    dn_lap(work->compute->profile, DN_OP_GATE_UP);

    dn_product *product = products;
    for (size_t e = 0; e < E; e++)
        if (scratch->input_E[e].tokens) {
            float *y_TD = (float *)scratch->pairs + scratch->first_pair_E[e] * D;
            *product = dn_linear_to_rows(work, experts_E[e].down, product->output, y_TD, D);
            product++;
        }
    if (shared->up.matrix) {
        *product = dn_linear_to_rows(work, shared->down, product->output, sum.rows_TD, D);
        product->add = true;
        product->scale = sum.scale;
        product->scale_T = block->shared_gate.matrix ? scratch->shared_share_T : NULL;
    }
    dn_multiply_all(&work->multiplier, products, count);
    dn_lap(work->compute->profile, DN_OP_DOWN);
}

/* Sums a token's experts in the order in which it chose them. */
static void combine_tokens(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *mix = context;
    const dn_model *model = mix->work->model;
    const dn_expert_scratch *scratch = mix->scratch;
    const dn_routed *routed = &scratch->dispatch.here;
    size_t D = model->width, X = mix->block->routing.chosen;
    for (size_t i = begin; i < end; i++) {
        size_t t = scratch->dispatch.rows[i];
        float *sum_D = routed->x_TD + t * D;
        memset(sum_D, 0, D * sizeof *sum_D);
        for (size_t pair = t * X; pair < (t + 1) * X; pair++) {
            if (own_expert(mix, pair) >= mix->block->held.count)
                continue;
            size_t row = scratch->first_pair_E[own_expert(mix, pair)] + scratch->place_TX[pair];
            mix->work->compute->kernels.blend(
                sum_D, 1, (float *)scratch->pairs + row * D,
                mix->block->scales_input ? 1 : routed->weight_TX[pair], D);
        }
    }
}

void dn_experts_run(const dn_workspace *work, dn_expert_scratch *scratch,
                    const dn_experts_block *block, const dn_branch *branch, dn_norm norm)
{
    job mix = {work, scratch, block};
    dn_dispatch *dispatch = &scratch->dispatch;
    dispatch->block = block;
    dn_normalize_residual(work, norm, dispatch->here.x_TD);
    route(&mix);
    dn_lap(work->compute->profile, DN_OP_ROUTING);
    dn_dispatch_tokens(work, dispatch);
    sort_pairs(&mix);
    dn_pool_for(work->compute->pool, dispatch->row_count, TOKENS_PER_TASK, scatter_tokens, &mix);
    dn_lap(work->compute->profile, DN_OP_ROUTING);
    dn_output_sum sum = dn_begin_sum(work, branch);
    run_experts(&mix, sum);
    dn_pool_for(work->compute->pool, dispatch->row_count, TOKENS_PER_TASK, combine_tokens, &mix);
    dn_lap(work->compute->profile, DN_OP_ROUTING);
    dn_dispatch_collect(work, dispatch, sum);
    dn_lap(work->compute->profile, DN_OP_ROUTING);
    dn_end_sum(work, sum);
}
