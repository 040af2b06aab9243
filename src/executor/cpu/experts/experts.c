#include "executor/cpu/experts/experts.h"

#include "executor/cpu/experts/router.h"
#include "executor/cpu/residual.h"

enum { TOKENS_PER_TASK = 8 };

typedef struct {
    const dn_workspace *work;
    const dn_expert_scratch *scratch;
    const dn_layer *layer;
} job;

void dn_experts_lay_out(dn_expert_scratch *scratch, const dn_workspace *work, dn_arena *arena)
{
    const dn_model *model = work->model;
    size_t T = work->limits.tokens, E = model->routing.experts, X = model->routing.chosen, F = 0;
    for (size_t i = 0; i < model->layer_count; i++)
        if (model->layers[i].experts_E)
            F = dn_max(F, model->layers[i].experts_E[0].up.matrix.rows);
    size_t rows = T * model->shard.mesh.replicas,
           pairs = rows * dn_min(X, model->shard.experts.count);
    dn_dispatch_lay_out(&scratch->dispatch, work, arena);
    scratch->logit_TE = dn_arena_take(arena, T * E, sizeof(float));
    scratch->place_TX = dn_arena_take(arena, rows * X, sizeof(uint32_t));
    scratch->first_pair_E = dn_arena_take(arena, E + 1, sizeof(uint32_t));
    scratch->input_E = dn_arena_take(arena, E, sizeof(dn_operand));
    scratch->router_input = dn_arena_take(arena, T, dn_operand_row_bytes(model->width));
    scratch->hidden = dn_arena_take(arena, pairs, dn_operand_row_bytes(F));
    scratch->pairs = dn_arena_take(arena, pairs, dn_operand_row_bytes(model->width));
}

static void route_tokens(void *context, size_t thread, size_t begin, size_t end)
{
    const job *mix = context;
    const dn_routing *routing = &mix->work->model->routing;
    const dn_routed *routed = &mix->scratch->dispatch.here;
    for (size_t t = begin; t < end; t++)
        dn_route(routing, mix->layer->correction_E, mix->scratch->logit_TE + t * routing->experts,
                 dn_thread_row(mix->work, thread), routed->expert_TX + t * routing->chosen,
                 routed->weight_TX + t * routing->chosen);
}

static void route(job *mix)
{
    const dn_workspace *work = mix->work;
    const dn_model *model = work->model;
    dn_operand input = dn_operand_make(&work->compute->kernels, mix->scratch->router_input,
                                       work->tokens, model->width, DN_FEED_F32);
    dn_feed_rows(work, &input, mix->scratch->dispatch.here.x_TD, model->width, NULL, 0);
    dn_product logits = dn_product_to_rows(&mix->layer->router, input, mix->scratch->logit_TE,
                                           model->routing.experts);
    dn_multiply_all(&work->multiplier, &logits, 1);
    dn_pool_for(work->compute->pool, work->tokens, TOKENS_PER_TASK, route_tokens, mix);
}

/* A pair's expert among this rank's, or a number past them. */
static size_t own_expert(const job *mix, size_t pair)
{
    return mix->scratch->dispatch.here.expert_TX[pair] - mix->work->model->shard.experts.first;
}

static void sort_pairs(const job *mix)
{
    const dn_workspace *work = mix->work;
    const dn_expert_scratch *scratch = mix->scratch;
    const dn_dispatch *dispatch = &scratch->dispatch;
    size_t E = work->model->shard.experts.count, D = work->model->width;
    size_t X = work->model->routing.chosen;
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
    (void)thread;
    const job *mix = context;
    const dn_model *model = mix->work->model;
    const dn_expert_scratch *scratch = mix->scratch;
    size_t D = model->width, X = model->routing.chosen;
    for (size_t i = begin; i < end; i++) {
        size_t t = scratch->dispatch.rows[i];
        for (size_t pair = t * X; pair < (t + 1) * X; pair++)
            if (own_expert(mix, pair) < model->shard.experts.count)
                dn_operand_write(&mix->work->compute->kernels,
                                 &scratch->input_E[own_expert(mix, pair)], scratch->place_TX[pair],
                                 0, scratch->dispatch.here.x_TD + t * D, D);
    }
}

static void run_experts(const job *mix, float *sum_TD)
{
    const dn_workspace *work = mix->work;
    const dn_expert_scratch *scratch = mix->scratch;
    const dn_mlp *shared = &mix->layer->mlp, *experts_E = mix->layer->experts_E;
    size_t E = work->model->shard.experts.count, D = work->model->width;
    size_t F = experts_E[0].up.matrix.rows, count = 0;
    dn_product *products = work->products;
    for (size_t e = 0; e < E; e++) {
        dn_operand input = scratch->input_E[e];
        char *hidden = scratch->hidden + scratch->first_pair_E[e] * dn_operand_row_bytes(F);
        if (input.tokens)
            products[count++] =
                (dn_product){.linear = &experts_E[e].up,
                             .gate = &experts_E[e].gate,
                             .input = input,
                             .output = dn_workspace_operand(work, hidden, input.tokens, F)};
    }
    if (shared->up.matrix.rows) {
        dn_operand input = dn_workspace_operand(work, work->input, work->tokens, D);
        dn_feed_rows(work, &input, scratch->dispatch.here.x_TD, D, NULL, 0);
        products[count++] =
            (dn_product){.linear = &shared->up,
                         .gate = &shared->gate,
                         .input = input,
                         .output = dn_workspace_operand(work, work->hidden, work->tokens,
                                                        shared->up.matrix.rows)};
    }
    dn_multiply_all(&work->multiplier, products, count);
    dn_lap(work->compute->profile, DN_OP_GATE_UP);

    dn_product *product = products;
    for (size_t e = 0; e < E; e++)
        if (scratch->input_E[e].tokens) {
            float *y_TD = (float *)scratch->pairs + scratch->first_pair_E[e] * D;
            *product = dn_product_to_rows(&experts_E[e].down, product->output, y_TD, D);
            product++;
        }
    if (shared->up.matrix.rows) {
        *product = dn_product_to_rows(&shared->down, product->output, sum_TD, D);
        product->add = true;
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
    size_t D = model->width, X = model->routing.chosen;
    for (size_t i = begin; i < end; i++) {
        size_t t = scratch->dispatch.rows[i];
        float *sum_D = routed->x_TD + t * D;
        memset(sum_D, 0, D * sizeof *sum_D);
        for (size_t pair = t * X; pair < (t + 1) * X; pair++) {
            if (own_expert(mix, pair) >= model->shard.experts.count)
                continue;
            size_t row = scratch->first_pair_E[own_expert(mix, pair)] + scratch->place_TX[pair];
            mix->work->compute->kernels.blend(sum_D, 1, (float *)scratch->pairs + row * D,
                                              routed->weight_TX[pair], D);
        }
    }
}

void dn_experts_run(const dn_workspace *work, dn_expert_scratch *scratch, const dn_layer *layer)
{
    job mix = {work, scratch, layer};
    dn_dispatch *dispatch = &scratch->dispatch;
    dn_normalize_residual(work, layer->mlp_norm_D, dispatch->here.x_TD);
    route(&mix);
    dn_lap(work->compute->profile, DN_OP_ROUTING);
    dn_dispatch_tokens(work, dispatch);
    sort_pairs(&mix);
    dn_pool_for(work->compute->pool, dispatch->row_count, TOKENS_PER_TASK, scatter_tokens, &mix);
    dn_lap(work->compute->profile, DN_OP_ROUTING);
    float *sum_TD = dn_begin_sum(work);
    run_experts(&mix, sum_TD);
    dn_pool_for(work->compute->pool, dispatch->row_count, TOKENS_PER_TASK, combine_tokens, &mix);
    dn_lap(work->compute->profile, DN_OP_ROUTING);
    dn_dispatch_collect(work, dispatch, sum_TD);
    dn_lap(work->compute->profile, DN_OP_ROUTING);
    dn_end_sum(work);
}
