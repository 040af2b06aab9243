/* A block of experts: the router, the sort, two grouped products, and the sum. The host learns
 * nothing of the choices, so grids cover the most tiles that there can be. */
#include "executor/cuda/products/state.h"

#include <assert.h>

static dn_router router_for(const dn_cuda_products *products, dn_linear linear, dn_norm norm,
                            dn_cuda_scratch logits)
{
    return (dn_router){products->weights.table[linear.matrix].rows,
                       dn_cuda_norm_arguments(products, norm),
                       dn_cuda_vector(products, linear.matrix),
                       dn_cuda_vector(products, linear.bias), products->scratch[logits]};
}

/* Either linear may be none. */
static void score(dn_cuda_products *products, dn_cuda_tokens tokens, const dn_cuda_input *input,
                  dn_linear router, dn_norm router_norm, dn_linear shared_gate)
{
    dn_router_arguments scoring = {
        tokens,
        input->rows,
        (uint32_t)input->columns,
        {router_for(products, router, router_norm.weight ? router_norm : input->norm,
                    DN_SCRATCH_LOGITS),
         router_for(products, shared_gate, input->norm, DN_SCRATCH_SHARED_LOGITS)}};
    dn_cuda_grid grid = {
        {dn_divide_up(tokens.most, DN_ROUTER_TOKENS),
         dn_divide_up(scoring.routers[0].experts, DN_ROUTER_EXPERTS) + scoring.routers[1].experts},
        DN_ROUTER_THREADS,
        .overlaps = true};
    if (grid.blocks[1])
        DN_CUDA_RUN(products, "dn_router_logits", grid, scoring);
}

static void route_and_sort(dn_cuda_products *products, dn_cuda_tokens tokens,
                           const dn_experts_block *block, const dn_linear_set *set)
{
    dn_route_arguments route = {.tokens = tokens,
                                .routing = block->routing,
                                .logit_TE = products->scratch[DN_SCRATCH_LOGITS],
                                .correction_E = dn_cuda_vector(products, block->correction_E),
                                .scale_E = dn_cuda_vector(products, block->scale_E),
                                .expert_TX = products->scratch[DN_SCRATCH_CHOICES],
                                .weight_TX = products->scratch[DN_SCRATCH_CHOICE_WEIGHTS],
                                .routes = tokens.most <= DN_SORT_WARPS,
                                .first_held = (uint32_t)block->held.first,
                                .held = (uint32_t)block->held.count,
                                .tile_tokens = (uint32_t)set->tile_tokens,
                                .tile_count = (uint32_t)set->tile_count,
                                .tiles = products->scratch[DN_SCRATCH_TILES],
                                .token_of_place = products->scratch[DN_SCRATCH_SORTED_TOKENS],
                                .pair_of_place = products->scratch[DN_SCRATCH_SORTED_PAIRS],
                                .place_TX = products->scratch[DN_SCRATCH_PLACES]};
    dn_cuda_grid grid = {{dn_divide_up(tokens.most, DN_SORT_WARPS)},
                         (size_t)DN_SORT_WARPS * 32,
                         dn_sort_shared_bytes(&block->routing),
                         true};
    if (!route.routes)
        DN_CUDA_RUN(products, "dn_route_tokens", grid, route);
    grid.blocks[0] = dn_divide_up(block->held.count, DN_SORT_WARPS);
    DN_CUDA_RUN(products, "dn_sort_pairs", grid, route);
}

static dn_linear_set held_experts(const dn_cuda_products *products, size_t tokens,
                                  const dn_experts_block *block)
{
    size_t held = block->held.count, E = block->routing.experts,
           pairs = tokens * block->routing.chosen;
    dn_linear_set set = dn_cuda_members(products, block->experts_E, held, DN_MLP_LINEARS);
    set.tokens_each = dn_divide_up(pairs, E);
    set.chosen = dn_divide_up(block->routing.chosen * held, E);
    set.busy = dn_divide_up(dn_min(pairs, E) * held, E);
    set.tiles = products->scratch[DN_SCRATCH_TILES];
    set.tile_tokens = dn_expert_tile_tokens(&products->tuning, dn_cuda_device_of(products->cuda),
                                            dn_cuda_packings(products, &set), set.tokens_each);
    set.tile_count = dn_most_token_tiles(pairs, held, set.tile_tokens);
    return set;
}

static void run(dn_cuda_products *products, dn_cuda_tokens tokens, const dn_cuda_input *input,
                const dn_experts_block *block, bool routed, bool shared, dn_cuda_output output)
{
    assert(!input->pick && input->rows.type == DN_F32 && output.rows.type == DN_F32 &&
           output.scale == 0);
    if (!tokens.most)
        return;
    size_t D = input->columns, stride = dn_round_up(D, 4);
    dn_product_source source = {*input};
    dn_combine_arguments combine = {
        .tokens = tokens,
        .output = output.rows,
        .adds = output.add,
        .columns = (uint32_t)D,
        .sorted = {products->scratch[DN_SCRATCH_SORTED_OUTPUTS], stride, DN_F32},
        .place_TX = products->scratch[DN_SCRATCH_PLACES],
        .weight_TX = block->scales_input ? NULL : products->scratch[DN_SCRATCH_CHOICE_WEIGHTS]};
    routed = routed && block->held.count;
    shared = shared && products->weights.table[block->shared.down.matrix].rows;
    if (shared) {
        if (block->shared_gate.matrix)
            combine.shared_logit_T = products->scratch[DN_SCRATCH_SHARED_LOGITS];
        const dn_linear linears[] = {block->shared.gate, block->shared.up, block->shared.down};
        combine.shared =
            (dn_cuda_rows){products->scratch[DN_SCRATCH_SHARED_OUTPUTS], stride, DN_F32};
        dn_cuda_run_mlps(products, tokens, &source,
                         (dn_linear_set){linears, DN_MLP_LINEARS, .members = 1}, block->activation,
                         (dn_cuda_output){combine.shared});
    }
    dn_linear none = {0};
    score(products, tokens, input, routed ? block->router : none, block->router_norm,
          shared ? block->shared_gate : none);
    if (routed) {
        dn_linear_set set = held_experts(products, tokens.most, block);
        source.is_shared_out = block->scales_input;
        route_and_sort(products, tokens, block, &set);
        dn_cuda_run_mlps(products, tokens, &source, set, block->activation,
                         (dn_cuda_output){combine.sorted});
        combine.chosen = (uint32_t)block->routing.chosen;
    }
    combine.next = dn_cuda_next_norm(products, output, 1);
    size_t shared_bytes = dn_square_sums(combine.columns) * sizeof(float);
    DN_CUDA_RUN(products, "dn_combine_experts", dn_cuda_row_grid(tokens.most, D, 4, shared_bytes),
                combine);
}

void dn_cuda_run_experts(dn_cuda_products *products, dn_cuda_tokens tokens,
                         const dn_cuda_input *input, const dn_experts_block *block, bool shared,
                         dn_cuda_output output)
{
    run(products, tokens, input, block, true, shared, output);
}

void dn_cuda_run_shared_experts(dn_cuda_products *products, dn_cuda_tokens tokens,
                                const dn_cuda_input *input, const dn_experts_block *block,
                                dn_cuda_output output)
{
    run(products, tokens, input, block, false, true, output);
}
