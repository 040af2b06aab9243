#include "executor/cpu/experts/experts.h"

#include "executor/cpu/experts/router.h"
#include "executor/cpu/packing/mapping.h"

#include <math.h>

enum { TOKENS_PER_TASK = 8 };

typedef struct {
    const dn_workspace *work;
    const dn_expert_scratch *scratch;
    const dn_experts_block *block;
    dn_operand own_input; /* the step's own tokens */
    dn_common_input common;
    dn_output_sum sum;
} job;

/* How many tokens of the common input one routed token makes. */
static size_t copies_of_token(const dn_experts_block *block)
{
    return block->scales_input ? block->routing.chosen : 1;
}

static bool has_replicas(const dn_workspace *work)
{
    return work->packed->mesh.replicas > 1;
}

/* Otherwise the experts pick from the step's own input. */
static bool makes_common_input(const dn_workspace *work, const dn_experts_block *block)
{
    return has_replicas(work) || block->scales_input;
}

void dn_experts_need(dn_needs *needs, const dn_workspace *work, const dn_experts_block *block)
{
    size_t E = block->routing.experts, rows = work->limits.tokens * work->packed->mesh.replicas;
    dn_need(&needs->experts.count, E);
    dn_need(&needs->experts.chosen, block->routing.chosen);
    dn_need(&needs->experts.chosen_here, dn_min(block->routing.chosen, block->held.count));
    dn_need(&needs->experts.width, dn_mlp_width(work->model, &block->experts_E[block->held.first]));
    dn_need(&needs->experts.common_tokens, rows * copies_of_token(block));
    needs->experts.makes_common_input |= makes_common_input(work, block);
    dn_need(&needs->hidden, dn_mlp_width(work->model, &block->shared));
    dn_need(&needs->thread_row, 2 * E);
    dn_need(&needs->products, E + 1);
    /* One expert may get the tokens of every replica. */
    dn_need(&needs->product_tokens, rows);
}

void dn_experts_lay_out(dn_expert_scratch *scratch, const dn_workspace *work, const dn_needs *needs,
                        dn_arena *arena)
{
    size_t T = work->limits.tokens, E = needs->experts.count, X = needs->experts.chosen;
    size_t rows = T * work->packed->mesh.replicas, pairs = rows * needs->experts.chosen_here;
    size_t row_bytes = dn_operand_row_bytes(work->model->width);
    size_t common = needs->experts.common_tokens;
    dn_dispatch_lay_out(&scratch->dispatch, work, X, arena);
    scratch->logit_TE = dn_arena_take(arena, T * E, sizeof(float));
    scratch->shared_share_T = dn_arena_take(arena, T, sizeof(float));
    scratch->pair_TX = dn_arena_take(arena, rows * X, sizeof(uint32_t));
    scratch->first_pair_E = dn_arena_take(arena, E + 2, sizeof(uint32_t));
    scratch->picks = dn_arena_take(arena, pairs, sizeof(uint32_t));
    scratch->router_input = dn_arena_take(arena, T, row_bytes);
    scratch->common_input =
        dn_arena_take(arena, needs->experts.makes_common_input ? common : 0, row_bytes);
    scratch->derived_input =
        dn_arena_take(arena, 1, dn_common_input_bytes(common, work->model->width));
    scratch->hidden = dn_arena_take(arena, pairs, dn_operand_row_bytes(needs->experts.width));
    scratch->pairs = dn_arena_take(arena, pairs, row_bytes);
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

/* The router and the shared expert's gate take floats as they are. */
static dn_operand float_input(const job *mix, char *data, dn_norm of_stream)
{
    const dn_workspace *work = mix->work;
    size_t D = work->model->width;
    if (!of_stream.weight && mix->own_input.feed == DN_FEED_F32)
        return mix->own_input;
    dn_operand input = dn_operand_make(&work->compute->kernels, data, work->tokens, D, DN_FEED_F32);
    if (of_stream.weight)
        dn_feed_residual_to(work, &input, of_stream);
    else
        dn_feed_rows(work, &input, mix->scratch->dispatch.here.x_TD, D, DN_NO_NORM);
    return input;
}

static void route(job *mix)
{
    const dn_workspace *work = mix->work;
    const dn_experts_block *block = mix->block;
    const dn_expert_scratch *scratch = mix->scratch;
    dn_operand input = float_input(mix, scratch->router_input, block->router_norm);
    dn_product products[2] = {
        dn_linear_to_rows(work, block->router, input, scratch->logit_TE, block->routing.experts)};
    size_t count = 1;
    if (block->shared_gate.matrix) {
        if (block->router_norm.weight)
            input = float_input(mix, scratch->pairs, DN_NO_NORM);
        products[count++] =
            dn_linear_to_rows(work, block->shared_gate, input, scratch->shared_share_T, 1);
    }
    dn_multiply_all(&work->multiplier, products, count);
    dn_pool_for(work->compute->pool, work->tokens, TOKENS_PER_TASK, route_tokens, mix);
}

/* The expert of a token's choice among this rank's, or a number past them. */
static size_t own_expert(const job *mix, size_t choice)
{
    return mix->scratch->dispatch.here.expert_TX[choice] - mix->block->held.first;
}

/* A counting sort, which keeps each expert's tokens in their order. */
static void sort_pairs(const job *mix)
{
    const dn_expert_scratch *scratch = mix->scratch;
    const dn_dispatch *dispatch = &scratch->dispatch;
    size_t E = mix->block->held.count, X = mix->block->routing.chosen;
    uint32_t *next_E = scratch->first_pair_E + 1, *count_E = next_E + 1;
    memset(scratch->first_pair_E, 0, (E + 2) * sizeof *count_E);
    for (const uint32_t *row = dispatch->rows; row < dispatch->rows + dispatch->row_count; row++)
        for (size_t choice = *row * X; choice < (*row + 1) * X; choice++)
            if (own_expert(mix, choice) < E)
                count_E[own_expert(mix, choice)]++;
    for (size_t e = 1; e < E; e++)
        next_E[e] += next_E[e - 1];
    for (size_t i = 0; i < dispatch->row_count; i++)
        for (size_t x = 0, choice = dispatch->rows[i] * X; x < X; x++, choice++) {
            if (own_expert(mix, choice) >= E)
                continue;
            uint32_t pair = scratch->pair_TX[choice] = next_E[own_expert(mix, choice)]++;
            scratch->picks[pair] = (uint32_t)(mix->block->scales_input ? i * X + x : i);
        }
}

/* An item is a tile of the common input. */
static void feed_common_tiles(void *context, size_t thread, size_t begin, size_t end)
{
    const job *mix = context;
    const dn_workspace *work = mix->work;
    const dn_dispatch *dispatch = &mix->scratch->dispatch;
    const dn_operand *out = &mix->common.operand;
    size_t D = work->model->width, copies = copies_of_token(mix->block);
    for (size_t i = begin * out->tile_tokens; i < dn_min(end * out->tile_tokens, out->tokens);
         i++) {
        size_t row = dispatch->rows[i / copies];
        float *x_D = dispatch->here.x_TD + row * D;
        if (mix->block->scales_input) {
            x_D = memcpy(dn_thread_row(work, thread), x_D, D * sizeof *x_D);
            dn_scale_floats(work, x_D, dispatch->here.weight_TX[row * copies + i % copies], D);
        }
        dn_operand_write(&work->compute->kernels, out, i, 0, x_D, D);
    }
}

static void make_common_input(job *mix)
{
    const dn_workspace *work = mix->work;
    dn_operand *operand = &mix->common.operand;
    *operand = mix->own_input;
    if (makes_common_input(work, mix->block)) {
        size_t tokens = mix->scratch->dispatch.row_count * copies_of_token(mix->block);
        *operand = dn_workspace_operand(work, mix->scratch->common_input, tokens, operand->columns);
        dn_pool_for(work->compute->pool, dn_divide_up(tokens, operand->tile_tokens), 1,
                    feed_common_tiles, mix);
    }
    /* One token is no one's pick. */
    if (operand->tokens > 1)
        dn_derive_common_input(
            &work->multiplier, &mix->common,
            dn_packed_linear_of(work->packed, mix->block->experts_E[mix->block->held.first].up)
                .matrix,
            mix->scratch->derived_input);
}

static dn_range pairs_of(const job *mix, size_t expert)
{
    const uint32_t *first = mix->scratch->first_pair_E + expert;
    return (dn_range){first[0], first[1] - first[0]};
}

/* Each thread reads other experts. Within a product, all would wait for the same page. */
static void bring_in_chosen(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *mix = context;
    for (size_t e = begin; e < end; e++)
        if (pairs_of(mix, e).count)
            dn_bring_in_expert(mix->work->packed,
                               &mix->block->experts_E[mix->block->held.first + e]);
}

/* Returns how many products it left in the workspace: those of experts with tokens, and then the
 * shared one's. */
static size_t run_gates_and_ups(const job *mix)
{
    const dn_workspace *work = mix->work;
    const dn_expert_scratch *scratch = mix->scratch;
    const dn_experts_block *block = mix->block;
    const dn_mlp *experts_E = block->experts_E + block->held.first;
    size_t D = work->model->width, F = dn_mlp_width(work->model, experts_E), count = 0;
    for (size_t e = 0; e < block->held.count; e++) {
        dn_range pairs = pairs_of(mix, e);
        if (!pairs.count)
            continue;
        dn_product *product = &work->products[count++];
        bool picks = mix->common.operand.tokens > 1;
        char *room = (char *)scratch->pairs + pairs.first * dn_operand_row_bytes(D);
        *product = dn_gated_product(work, &experts_E[e], block->activation,
                                    picks ? dn_workspace_operand(work, room, pairs.count, D)
                                          : mix->common.operand,
                                    scratch->hidden + pairs.first * dn_operand_row_bytes(F));
        product->common = picks ? &mix->common : NULL;
        product->picks = scratch->picks + pairs.first;
    }
    if (block->shared.up.matrix)
        work->products[count++] =
            dn_gated_product(work, &block->shared, block->activation, mix->own_input, work->hidden);
    dn_multiply_all(&work->multiplier, work->products, count);
    dn_lap(work->compute->profile, DN_OP_GATE_UP);
    return count;
}

static void run_downs(const job *mix, size_t count)
{
    const dn_workspace *work = mix->work;
    const dn_experts_block *block = mix->block;
    size_t D = work->model->width;
    dn_product *product = work->products;
    for (size_t e = 0; e < block->held.count; e++) {
        dn_range pairs = pairs_of(mix, e);
        if (!pairs.count)
            continue;
        *product =
            dn_linear_to_rows(work, block->experts_E[block->held.first + e].down, product->output,
                              (float *)mix->scratch->pairs + pairs.first * D, D);
        product++;
    }
    if (block->shared.up.matrix) {
        *product =
            dn_linear_to_rows(work, block->shared.down, product->output, mix->sum.rows_TD, D);
        product->add = true;
        product->scale = mix->sum.scale;
        product->scale_T = block->shared_gate.matrix ? mix->scratch->shared_share_T : NULL;
    }
    dn_multiply_all(&work->multiplier, work->products, count);
    dn_lap(work->compute->profile, DN_OP_DOWN);
}

/* Adds a token's experts in the order in which it chose them: to the block's output, or with
 * replicas to what goes back to the token's own. */
static void combine_tokens(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *mix = context;
    const dn_workspace *work = mix->work;
    const dn_expert_scratch *scratch = mix->scratch;
    const dn_routed *routed = &scratch->dispatch.here;
    size_t D = work->model->width, X = mix->block->routing.chosen;
    float scale = has_replicas(work) ? 1 : mix->sum.scale;
    for (size_t i = begin; i < end; i++) {
        size_t t = scratch->dispatch.rows[i];
        float *sum_D = has_replicas(work) ? memset(routed->x_TD + t * D, 0, D * sizeof *sum_D)
                                          : mix->sum.rows_TD + t * D;
        for (size_t choice = t * X; choice < (t + 1) * X; choice++)
            if (own_expert(mix, choice) < mix->block->held.count)
                work->compute->kernels.blend(
                    sum_D, 1, (float *)scratch->pairs + scratch->pair_TX[choice] * D,
                    mix->block->scales_input ? scale : scale * routed->weight_TX[choice], D);
    }
}

void dn_experts_run(const dn_workspace *work, dn_expert_scratch *scratch,
                    const dn_experts_block *block, const dn_branch *branch, dn_norm norm)
{
    size_t D = work->model->width;
    job mix = {work, scratch, block, dn_workspace_operand(work, work->input, work->tokens, D)};
    dn_dispatch *dispatch = &scratch->dispatch;
    dispatch->block = block;
    dn_normalize_residual(work, norm, dispatch->here.x_TD);
    dn_feed_rows(work, &mix.own_input, dispatch->here.x_TD, D, DN_NO_NORM);
    route(&mix);
    dn_lap(work->compute->profile, DN_OP_ROUTING);
    dn_dispatch_tokens(work, dispatch);
    sort_pairs(&mix);
    if (work->packed->experts_on_disk)
        dn_pool_for(work->compute->pool, block->held.count, 1, bring_in_chosen, &mix);
    make_common_input(&mix);
    mix.sum = dn_begin_sum(work, branch);
    dn_lap(work->compute->profile, DN_OP_ROUTING);
    run_downs(&mix, run_gates_and_ups(&mix));
    dn_pool_for(work->compute->pool, dispatch->row_count, TOKENS_PER_TASK, combine_tokens, &mix);
    dn_lap(work->compute->profile, DN_OP_ROUTING);
    if (has_replicas(work))
        dn_dispatch_collect(work, dispatch, mix.sum);
    dn_end_sum(work, mix.sum);
}
