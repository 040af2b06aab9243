/* A model as data: the sizes and packed weights that the decoder executes.
 *
 * A tensor's name ends with its axes, outermost first:
 * T query tokens, S key/value tokens, D model width, F feed-forward width, V vocabulary,
 * N query heads, K key/value heads, H head width, R latent width, E experts,
 * X experts chosen per token. */
#ifndef DUNLIN_LAYERS_MODEL_H
#define DUNLIN_LAYERS_MODEL_H

#include "layers/rope.h"
#include "quant/matrix.h"

typedef struct {
    dn_matrix matrix;
    const float *bias; /* NULL: none */
} dn_linear;

typedef struct {
    dn_linear gate, up, down;
} dn_mlp;

typedef struct {
    dn_linear query, key, value;
    const float *query_norm_H, *key_norm_H; /* NULL: none */
    const float *sinks_N;                   /* NULL: none */
} dn_head_weights;

typedef struct {
    dn_linear query_down; /* unused without a query rank */
    const float *query_norm;
    dn_linear query, latent; /* the second gives the latent, then the RoPE key */
    const float *latent_norm_R;
    /* Absorbed, a key matrix takes a query to the latent; expanded, a latent to a key. */
    dn_linear *key_up_N, *value_up_N;
} dn_latent_weights;

typedef struct {
    const float *attention_norm_D, *mlp_norm_D;
    bool windowed;
    dn_head_weights heads;    /* without a latent */
    dn_latent_weights latent; /* with one */
    dn_linear output;
    const float *key_scale_K, *value_scale_K; /* of an FP8 cache; NULL: 1 */

    dn_mlp mlp;        /* dense, or the shared expert beside routed ones; no rows: none */
    dn_mlp *experts_E; /* NULL: dense */
    dn_linear router;
    const float *correction_E; /* added to scores for choosing only; NULL: none */
} dn_layer;

typedef struct {
    size_t rank; /* 0: ordinary attention */
    size_t query_rank, plain_dim, value_dim;
    bool expanded;
} dn_latent_shape;

typedef struct {
    size_t experts, chosen;
    size_t groups, chosen_groups; /* 1 and 1: no grouping */
    size_t group_leaders;         /* a group's score is the sum of its best 1 or 2 */
    bool sigmoid, normalize;
    float scale;
} dn_routing;

typedef struct {
    size_t vocab, width, heads, kv_heads;
    size_t head_dim; /* of queries and keys */
    size_t max_positions, window;
    float norm_epsilon, attention_scale;
    dn_activation activation;
    dn_rope rope;
    dn_latent_shape latent;
    dn_routing routing;

    dn_linear embedding, own_head;
    bool tied;
    const float *final_norm_D;
    dn_layer *layers;
    size_t layer_count;
} dn_model;

static inline const dn_linear *dn_model_head(const dn_model *model)
{
    return model->tied ? &model->embedding : &model->own_head;
}

#endif
