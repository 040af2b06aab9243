/* What the host gives the kernels that route tokens to experts, and that sum their outputs. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_ROUTING_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_ROUTING_ARGUMENTS_H

#include "executor/cuda/products/row_arguments.h"

enum {
    DN_ROUTER_THREADS = 128,
    DN_ROUTER_EXPERTS = 8, /* of a block */
    DN_ROUTER_TOKENS = 4,
    DN_SORT_WARPS = 8
};

typedef struct {
    uint32_t experts; /* may be 0 */
    dn_norm_arguments norm;
    const float *router_ED, *bias_E;
    float *logit_TE;
} dn_router;

/* Blocks go along the tokens, and along the first router's experts and then the second's. */
typedef struct {
    dn_cuda_tokens tokens;
    dn_cuda_rows input;
    uint32_t columns;
    dn_router routers[2]; /* of the routed experts, and the shared ones' gate */
} dn_router_arguments;

/* A *pair* is a token and one of its choices. */
typedef struct {
    dn_cuda_tokens tokens;
    dn_routing routing;
    const float *logit_TE, *correction_E, *scale_E;
    uint32_t *expert_TX;
    float *weight_TX;

    /* Of the sort. */
    bool routes; /* each of its blocks first routes all tokens, which are at most DN_SORT_WARPS */
    uint32_t first_held, held;
    uint32_t tile_tokens, tile_count;
    dn_token_tile *tiles;
    uint32_t *token_of_place, *pair_of_place;
    uint32_t *place_TX; /* among the sorted pairs; UINT32_MAX if the expert is not held */
} dn_route_arguments;

DN_PORTABLE size_t dn_route_words(const dn_routing *routing)
{
    return 2 * routing->experts + routing->clusters;
}

/* Those words for each warp, then a count for each held expert, and then each warp's choices. */
DN_PORTABLE size_t dn_sort_shared_bytes(const dn_routing *routing)
{
    return (DN_SORT_WARPS * (dn_route_words(routing) + routing->chosen) + routing->experts) * 4;
}

DN_PORTABLE size_t dn_most_token_tiles(size_t pairs, size_t experts, size_t tile_tokens)
{
    return dn_min(pairs, pairs / tile_tokens + experts);
}

/* Of a block for each token, with shared memory as for dn_defer_arguments. */
typedef struct {
    dn_cuda_tokens tokens;
    dn_cuda_rows output;
    bool adds;
    uint32_t columns, chosen;
    dn_cuda_rows sorted, shared; /* the experts' outputs; `shared` may be NULL */
    const uint32_t *place_TX;
    const float *weight_TX;      /* NULL: 1 */
    const float *shared_logit_T; /* may be NULL. Its sigmoid scales `shared` */
    dn_deferred_norm next;
} dn_combine_arguments;

#endif
