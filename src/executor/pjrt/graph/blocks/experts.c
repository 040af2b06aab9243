/* Routed experts: the one place where a custom kernel would stand. Tokens' choices are sorted by
 * expert, and a loop takes a tile of one expert's at a time. So work follows the chosen experts,
 * and a token's are added in the order of their numbers. */
#include "executor/pjrt/graph/blocks/blocks.h"

#include <math.h>

enum { LEAST_TILE = 8, MOST_TILE = 256 };

typedef struct {
    dn_hlo_value expert_TX, weight_TX;
} choices;

static dn_hlo_value probabilities(const dn_routing *routing, dn_hlo_value logit_TE)
{
    if (routing->sigmoid)
        return dn_hlo_unary("logistic", logit_TE);
    dn_hlo_value powers =
        dn_hlo_unary("exponential", dn_hlo_subtract(logit_TE, dn_hlo_fold("maximum", logit_TE)));
    return dn_hlo_divide(powers, dn_hlo_fold("add", powers));
}

static dn_hlo_value drop_weak_clusters(const dn_routing *routing, dn_hlo_value score_TE)
{
    size_t T = score_TE.shape.sizes[0], clusters = routing->clusters;
    size_t size = routing->experts / clusters;
    dn_hlo_value scores = dn_hlo_reshape(score_TE, DN_SIZES(T * clusters, size)), best;
    dn_hlo_value leaders = dn_hlo_top_k(scores, dn_min(routing->cluster_leaders, size), &best);
    dn_hlo_value strength = dn_hlo_reshape(dn_hlo_reduce("add", leaders, 1), DN_SIZES(T, clusters));
    dn_hlo_top_k(dn_emit_choosable(strength), routing->chosen_clusters, &best);
    dn_hlo_value cluster = dn_hlo_iota(score_TE.hlo, DN_SHAPE(DN_HLO_I32, clusters, 1), 0);
    dn_hlo_value is_kept = dn_hlo_fold("or", dn_hlo_compare(cluster, "EQ", dn_hlo_expand(best, 1)));
    is_kept = dn_hlo_reshape(is_kept, DN_SIZES(T * clusters, 1));
    return dn_hlo_reshape(dn_hlo_where(is_kept, scores, -INFINITY), DN_SIZES(T, routing->experts));
}

static choices route(dn_trace *trace, const dn_experts_block *block, dn_hlo_value x_TD)
{
    const dn_routing *routing = &block->routing;
    size_t T = x_TD.shape.sizes[0], E = routing->experts;
    dn_hlo_value chance_TE =
        probabilities(routing, dn_emit_linear(trace, block->router, DN_NO_MEMBER, x_TD));
    dn_hlo_value score_TE = chance_TE;
    if (block->correction_E)
        score_TE = dn_hlo_add(score_TE, dn_emit_vector(trace, block->correction_E));
    score_TE = dn_emit_choosable(score_TE);
    if (routing->chosen_clusters < routing->clusters)
        score_TE = drop_weak_clusters(routing, score_TE);

    choices chosen;
    dn_hlo_top_k(score_TE, routing->chosen, &chosen.expert_TX);
    dn_hlo_value row = dn_hlo_iota(x_TD.hlo, chosen.expert_TX.shape, 0);
    dn_hlo_value index = dn_hlo_add(dn_hlo_with("multiply", row, (double)E), chosen.expert_TX);
    dn_hlo_value weight_TX = dn_hlo_gather(dn_hlo_reshape(chance_TE, DN_SIZES(T * E)), index);
    if (routing->normalize)
        weight_TX =
            dn_hlo_divide(weight_TX, dn_hlo_with("add", dn_hlo_fold("add", weight_TX), 1e-20));
    if (block->scale_E)
        weight_TX = dn_hlo_multiply(
            weight_TX, dn_hlo_gather(dn_emit_vector(trace, block->scale_E), chosen.expert_TX));
    chosen.weight_TX = dn_hlo_with("multiply", weight_TX, routing->scale);
    dn_hlo_value is_real = dn_hlo_is(dn_trace_rows(trace, DN_ROW_POSITION), "GE", 0);
    chosen.expert_TX = dn_hlo_where(dn_hlo_expand(is_real, 1), chosen.expert_TX, -1);
    return chosen;
}

/* Each choice's place in this device's stacks, or `none`. */
static dn_hlo_value own_members(dn_trace *trace, size_t layer, size_t index, dn_hlo_value expert,
                                size_t none)
{
    const dn_holders *holders = &trace->own->holders;
    int32_t firsts[DN_MAX_RANKS], counts[DN_MAX_RANKS];
    for (size_t device = 0; device < holders->devices; device++) {
        const dn_model *shard = &holders->shards[device % holders->shard_count];
        dn_range held = shard->layers[layer].blocks[index].experts.held;
        firsts[device] = (int32_t)held.first;
        counts[device] = (int32_t)held.count;
    }
    dn_hlo_value member = dn_hlo_subtract(expert, dn_emit_own_number(trace, firsts));
    dn_hlo_value is_held = dn_hlo_compare(member, "LT", dn_emit_own_number(trace, counts));
    is_held = dn_hlo_and(is_held, dn_hlo_is(member, "GE", 0));
    return dn_hlo_where(is_held, member, (double)none);
}

/* About twice what an expert gets on average. An accelerator reads an expert's weights in place
 * only for one token, and copies them for more. */
static size_t tile_rows(const dn_trace *trace, const dn_routing *routing, size_t tokens)
{
    size_t choices_made = tokens * routing->chosen, rows = LEAST_TILE;
    if (!trace->graph->is_cpu && choices_made <= 2 * routing->experts)
        return 1;
    while (rows < MOST_TILE && rows * routing->experts < 2 * choices_made)
        rows *= 2;
    return dn_min(rows, tokens);
}

static dn_hlo_value run_tiles(dn_trace *trace, const dn_experts_block *block,
                              dn_hlo_value member_TX, dn_hlo_value weight_TX, dn_hlo_value x_TD)
{
    const dn_routing *routing = &block->routing;
    size_t T = x_TD.shape.sizes[0], count = T * routing->chosen;
    size_t rows = tile_rows(trace, routing, T);
    double none = (double)routing->experts;
    dn_hlo_value sorted[3];
    sorted[0] = member_TX;
    sorted[1] = dn_hlo_iota(x_TD.hlo, member_TX.shape, 0);
    sorted[2] = weight_TX;
    for (size_t i = 0; i < DN_COUNT(sorted); i++)
        sorted[i] = dn_hlo_reshape(sorted[i], DN_SIZES(count));
    dn_hlo_sort(sorted, DN_COUNT(sorted), "LT");
    for (size_t i = 0; i < DN_COUNT(sorted); i++)
        sorted[i] = dn_hlo_pad(sorted[i], 0, count + rows, none);
    dn_hlo_value held = dn_hlo_convert(dn_hlo_is(sorted[0], "LT", none), DN_HLO_I32);
    held = dn_hlo_reduce("add", held, 0);

    dn_hlo_value state[2];
    state[0] = dn_hlo_number(held, 0);
    state[1] = dn_hlo_full(x_TD.hlo, x_TD.shape, 0);
    dn_hlo_loop loop = dn_hlo_while(state, DN_COUNT(state));
    dn_hlo_do(dn_hlo_compare(state[0], "LT", held));
    dn_hlo_value members = dn_hlo_rows(sorted[0], state[0], rows),
                 member = dn_hlo_at(members, 0, 0);
    dn_hlo_value belongs = dn_hlo_compare(members, "EQ", member);
    dn_hlo_value tokens = dn_hlo_where(belongs, dn_hlo_rows(sorted[1], state[0], rows), -1);
    dn_hlo_value x = dn_hlo_gather(x_TD, tokens), shares = dn_hlo_rows(sorted[2], state[0], rows);
    dn_hlo_value y = dn_emit_mlp(trace, block->experts_E, block->activation, member,
                                 block->scales_input ? dn_hlo_scale_by(x, shares) : x);
    if (!block->scales_input)
        y = dn_hlo_scale_by(y, shares);
    state[1] = dn_hlo_scatter(state[1], tokens, y, "add");
    state[0] = dn_hlo_add(state[0], dn_hlo_reduce("add", dn_hlo_convert(belongs, DN_HLO_I32), 0));
    dn_hlo_end_while(loop);
    return state[1];
}

static dn_hlo_value run_shared(dn_trace *trace, const dn_experts_block *block, dn_hlo_value x_TD)
{
    dn_hlo_value y_TD = dn_emit_mlp(trace, &block->shared, block->activation, DN_NO_MEMBER, x_TD);
    if (!block->shared_gate.matrix)
        return y_TD;
    return dn_emit_gated(y_TD, dn_emit_linear(trace, block->shared_gate, DN_NO_MEMBER, x_TD));
}

/* The replicas share out the experts, so each takes the tokens of all. */
dn_hlo_value dn_emit_experts(dn_trace *trace, size_t layer, size_t index, dn_hlo_value stream,
                             dn_hlo_value x_TD)
{
    const dn_experts_block *block = &trace->own->model->layers[layer].blocks[index].experts;
    dn_hlo_peers replicas = dn_replica_peers(trace);
    dn_hlo_value routed_TD =
        block->router_norm.weight
            ? dn_emit_whole(trace, dn_emit_norm(trace, block->router_norm, stream))
            : x_TD;
    choices chosen = route(trace, block, routed_TD);
    dn_hlo_value expert_TX = dn_hlo_all_gather(chosen.expert_TX, replicas);
    dn_hlo_value weight_TX = dn_hlo_all_gather(chosen.weight_TX, replicas);
    dn_hlo_value member_TX = own_members(trace, layer, index, expert_TX, block->routing.experts);
    dn_hlo_value y_TD =
        run_tiles(trace, block, member_TX, weight_TX, dn_hlo_all_gather(x_TD, replicas));
    y_TD = dn_emit_shared_sum(y_TD, replicas);
    return block->shared.up.matrix ? dn_hlo_add(y_TD, run_shared(trace, block, x_TD)) : y_TD;
}
