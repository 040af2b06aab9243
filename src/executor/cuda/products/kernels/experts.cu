/* Chooses each token's experts, sorts the choices by expert, and sums the experts' outputs. */
#include "executor/cuda/products/kernels/quads.cuh"

#include "executor/cuda/products/routing_arguments.h"

#include <float.h>

/* The router's logits, in FP32 from the stream itself. A warp has two experts and four tokens. */
DN_KERNEL(dn_router_logits, dn_router_arguments, DN_ROUTER_THREADS, 4)
{
    constexpr int EXPERTS = DN_ROUTER_EXPERTS / (DN_ROUTER_THREADS / DN_WARP), LOADS = 4;
    bool is_second = blockIdx.y * DN_ROUTER_EXPERTS >= a.routers[0].experts;
    const dn_router &router = a.routers[is_second];
    uint32_t first_expert = (is_second ? 0 : blockIdx.y * DN_ROUTER_EXPERTS) + dn_warp() * EXPERTS;
    uint32_t first_token = blockIdx.x * DN_ROUTER_TOKENS;
    const float *rows[EXPERTS];
    DN_UNROLL
    for (int e = 0; e < EXPERTS; e++) {
        rows[e] = router.router_ED +
                  static_cast<size_t>(min(first_expert + e, router.experts - 1)) * a.columns;
        for (uint32_t k = dn_lane() * 32; first_token == 0 && k < a.columns; k += DN_WARP * 32)
            dn_prefetch_l2(rows[e] + k);
    }
    dn_take_turn();
    uint32_t count = dn_token_count(a.tokens);
    if (first_token >= count || first_expert >= router.experts)
        return;

    float sums[DN_ROUTER_TOKENS][EXPERTS] = {}, squares[DN_ROUTER_TOKENS] = {};
    auto add = [&](uint32_t k, auto load) {
        float4 weights[EXPERTS],
            norm = router.norm.weight ? load(router.norm.weight + k) : float4{1, 1, 1, 1};
        DN_UNROLL
        for (int e = 0; e < EXPERTS; e++)
            weights[e] = dn_quad_product(load(rows[e] + k), norm);
        DN_UNROLL
        for (int t = 0; t < DN_ROUTER_TOKENS; t++) {
            float4 x = load(dn_value_at(a.input, min(first_token + t, count - 1), k));
            squares[t] = dn_quad_dot(x, x, squares[t]);
            DN_UNROLL
            for (int e = 0; e < EXPERTS; e++)
                sums[t][e] = dn_quad_dot(x, weights[e], sums[t][e]);
        }
    };
    /* Without a branch among them, several turns' loads are under way at once. */
    uint32_t k = dn_lane() * 4;
    if ((a.columns | a.input.stride) % 4 == 0 && dn_is_aligned(a.input.at, sizeof(float4)))
        while (k + (LOADS - 1) * DN_WARP * 4 < a.columns) {
            DN_UNROLL
            for (int i = 0; i < LOADS; i++, k += DN_WARP * 4)
                add(k, [](const void *at) { return dn_load<float4>(at); });
        }
    DN_NO_UNROLL
    for (; k < a.columns; k += DN_WARP * 4)
        add(k, [&](const void *at) { return dn_load_quad(at, static_cast<int>(a.columns - k)); });

    DN_UNROLL
    for (int t = 0; t < DN_ROUTER_TOKENS; t++) {
        if (first_token + t >= count)
            break;
        float total = dn_warp_sum(squares[t]);
        float scale = router.norm.weight
                          ? dn_norm_scale(total, static_cast<float>(a.columns), router.norm.epsilon)
                          : 1;
        DN_UNROLL
        for (int e = 0; e < EXPERTS; e++) {
            float logit = dn_warp_sum(sums[t][e]) * scale;
            uint32_t expert = first_expert + e;
            if (dn_lane() == 0 && expert < router.experts)
                router.logit_TE[(first_token + t) * router.experts + expert] =
                    logit + (router.bias_E ? router.bias_E[expert] : 0);
        }
    }
}

/* In what follows a warp works on one token, and lane l owns entries l, l + 32 and so on. */

DN_DEVICE void to_probabilities(const dn_routing &routing, const float *logit_E,
                                float *probability_E)
{
    uint32_t E = static_cast<uint32_t>(routing.experts);
    float peak = -INFINITY, sum = 0;
    for (uint32_t e = dn_lane(); e < E; e += DN_WARP) {
        float logit = logit_E[e];
        probability_E[e] = routing.sigmoid ? 1 / (1 + expf(-logit)) : logit;
        peak = fmaxf(peak, logit);
    }
    if (routing.sigmoid)
        return;
    peak = dn_warp_max(peak);
    for (uint32_t e = dn_lane(); e < E; e += DN_WARP)
        sum += probability_E[e] = expf(probability_E[e] - peak);
    sum = dn_warp_sum(sum);
    for (uint32_t e = dn_lane(); e < E; e += DN_WARP)
        probability_E[e] /= sum;
}

/* Finds the first of the largest scores, none of which is NaN, and marks it as taken. */
DN_DEVICE uint32_t take_best(float *scores, uint32_t count)
{
    unsigned long long best = 0;
    for (uint32_t i = dn_lane(); i < count; i += DN_WARP) {
        uint32_t bits = __float_as_uint(scores[i] + 0.0F);
        unsigned long long rank = bits >> 31 ? ~bits : bits | 1U << 31;
        best = max(best, rank << 32 | ~i);
    }
    uint32_t index = ~static_cast<uint32_t>(dn_warp_max(best));
    if (index % DN_WARP == dn_lane())
        scores[index] = -INFINITY;
    return index;
}

DN_DEVICE void drop_weak_clusters(const dn_routing &routing, float *score_E, float *cluster_scores)
{
    uint32_t clusters = static_cast<uint32_t>(routing.clusters);
    uint32_t size = static_cast<uint32_t>(routing.experts) / clusters;
    for (uint32_t cluster = dn_lane(); cluster < clusters; cluster += DN_WARP) {
        float first = -INFINITY, second = -INFINITY;
        for (uint32_t e = cluster * size; e < (cluster + 1) * size; e++) {
            second = score_E[e] > first ? first : fmaxf(second, score_E[e]);
            first = fmaxf(first, score_E[e]);
        }
        cluster_scores[cluster] =
            fmaxf(routing.cluster_leaders == 2 ? first + second : first, -FLT_MAX);
    }
    for (uint32_t i = 0; i < routing.chosen_clusters; i++)
        take_best(cluster_scores, clusters);
    __syncwarp();
    for (uint32_t e = dn_lane(); e < clusters * size; e += DN_WARP)
        if (cluster_scores[e / size] != -INFINITY)
            score_E[e] = -INFINITY;
}

/* Writes the token's weights too, if `weighs`. */
DN_DEVICE void route(const dn_route_arguments &a, uint32_t token, uint32_t *expert_X, bool weighs)
{
    const dn_routing &routing = a.routing;
    uint32_t E = static_cast<uint32_t>(routing.experts), X = static_cast<uint32_t>(routing.chosen);
    float *probability_E = dn_shared<float>() + dn_warp() * dn_route_words(&routing);
    float *score_E = probability_E + E;
    to_probabilities(routing, a.logit_TE + token * E, probability_E);
    for (uint32_t e = dn_lane(); e < E; e += DN_WARP) {
        float score = probability_E[e] + (a.correction_E ? a.correction_E[e] : 0);
        score_E[e] = score > -FLT_MAX ? score : -FLT_MAX;
    }
    __syncwarp();
    if (routing.chosen_clusters < routing.clusters)
        drop_weak_clusters(routing, score_E, score_E + E);

    float sum = 0;
    for (uint32_t x = 0; x < X; x++) {
        uint32_t expert = take_best(score_E, E);
        sum += probability_E[expert];
        if (x % DN_WARP == dn_lane())
            expert_X[x] = expert;
    }
    for (uint32_t x = dn_lane(); weighs && x < X; x += DN_WARP) {
        float weight = probability_E[expert_X[x]];
        weight = (routing.normalize ? weight / (sum + 1e-20F) : weight) * routing.scale;
        a.weight_TX[token * X + x] = a.scale_E ? weight * a.scale_E[expert_X[x]] : weight;
    }
}

DN_KERNEL(dn_route_tokens, dn_route_arguments, DN_SORT_WARPS *DN_WARP, 2)
{
    dn_take_turn();
    uint32_t token = blockIdx.x * (blockDim.x / DN_WARP) + dn_warp();
    if (token < dn_token_count(a.tokens))
        route(a, token, a.expert_TX + token * a.routing.chosen, true);
}

/* Lists the expert's tiles and gives its pairs their places, in the order of the tokens. */
DN_DEVICE void place_pairs(const dn_route_arguments &a, uint32_t member, const uint32_t *counts,
                           const uint32_t *expert_TX, uint32_t pairs)
{
    uint32_t place = 0, first_tile = 0, count = counts[member];
    for (uint32_t e = dn_lane(); e < member; e += DN_WARP) {
        place += counts[e];
        first_tile += (counts[e] + a.tile_tokens - 1) / a.tile_tokens;
    }
    place = dn_warp_sum(place), first_tile = dn_warp_sum(first_tile);
    uint32_t tiles = member + 1 < a.held ? (count + a.tile_tokens - 1) / a.tile_tokens
                                         : a.tile_count - first_tile;
    for (uint32_t i = dn_lane(); i < tiles; i += DN_WARP) {
        uint32_t before = min(i * a.tile_tokens, count);
        a.tiles[first_tile + i] = {place + before, min(count - before, a.tile_tokens), member, 0};
    }
    for (uint32_t pair = dn_lane(), end = place + count; place < end; pair += DN_WARP) {
        bool is_own = pair < pairs && expert_TX[pair] == a.first_held + member;
        uint32_t owners = dn_ballot(is_own);
        if (is_own) {
            uint32_t own = place + __popc(owners & ((1U << dn_lane()) - 1));
            a.place_TX[pair] = own;
            a.pair_of_place[own] = pair;
            a.token_of_place[own] = pair / static_cast<uint32_t>(a.routing.chosen);
        }
        place += __popc(owners);
    }
}

/* Every block counts all pairs, and each of its warps then places one expert's. */
DN_KERNEL(dn_sort_pairs, dn_route_arguments, DN_SORT_WARPS *DN_WARP, 2)
{
    uint32_t *counts = dn_shared<uint32_t>() + DN_SORT_WARPS * dn_route_words(&a.routing);
    for (uint32_t e = threadIdx.x; e < a.held; e += blockDim.x)
        counts[e] = 0;
    dn_take_turn();
    uint32_t tokens = dn_token_count(a.tokens), X = static_cast<uint32_t>(a.routing.chosen);
    uint32_t *expert_TX = a.routes ? counts + a.held : a.expert_TX;
    if (a.routes && dn_warp() < tokens)
        route(a, dn_warp(), expert_TX + dn_warp() * X, blockIdx.x == 0);
    __syncthreads();
    for (uint32_t pair = threadIdx.x; pair < tokens * X; pair += blockDim.x) {
        uint32_t member = expert_TX[pair] - a.first_held;
        if (member < a.held)
            atomicAdd(counts + member, 1U);
        else if (blockIdx.x == 0)
            a.place_TX[pair] = UINT32_MAX;
    }
    __syncthreads();
    uint32_t member = blockIdx.x * DN_SORT_WARPS + dn_warp();
    if (member < a.held)
        place_pairs(a, member, counts, expert_TX, tokens * X);
}

DN_KERNEL(dn_combine_experts, dn_combine_arguments, DN_ROW_THREADS, 1)
{
    constexpr int LOADS = 8;
    dn_take_turn();
    uint32_t token = blockIdx.x;
    if (token >= dn_token_count(a.tokens))
        return;
    float share = a.shared_logit_T ? 1 / (1 + expf(-a.shared_logit_T[token])) : 1;
    dn_walk_row(token, a.columns, a.next, [&](uint32_t column, int valid) {
        float4 old = dn_load_quad(dn_value_at(a.output, token, column), a.adds ? valid : 0);
        float4 sum = {0, 0, 0, 0}, shared = sum;
        if (a.shared.at)
            shared = dn_load_quad(dn_value_at(a.shared, token, column), valid);
        /* Sorted rows are whole quads, so that no branch parts their loads. */
        for (uint32_t first = 0; first < a.chosen && valid > 0; first += LOADS) {
            float4 rows[LOADS];
            float weights[LOADS];
            DN_UNROLL
            for (uint32_t i = 0; i < LOADS; i++) {
                uint32_t pair = token * a.chosen + min(first + i, a.chosen - 1),
                         place = a.place_TX[pair];
                bool is_held = first + i < a.chosen && place != UINT32_MAX;
                weights[i] = is_held && a.weight_TX ? a.weight_TX[pair] : 1;
                rows[i] = is_held ? dn_load<float4>(dn_value_at(a.sorted, place, column))
                                  : float4{0, 0, 0, 0};
            }
            DN_UNROLL
            for (uint32_t i = 0; i < LOADS; i++)
                sum = dn_quad_fma(rows[i], weights[i], sum);
        }
        sum = dn_trim_quad(dn_quad_sum(old, dn_quad_fma(shared, share, sum)), valid);
        dn_store_quad(a.output, token, column, sum, valid);
        return sum;
    });
}
