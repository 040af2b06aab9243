/* A model as data: the sizes and packed weights that the decoder executes.
 *
 * A tensor's name ends with its axes, outermost first:
 * T query tokens, S key/value tokens, D model width, F feed-forward width, V vocabulary,
 * N query heads, K key/value heads, H head width, R latent width, E experts,
 * X experts chosen per token. */
#ifndef DUNLIN_EXECUTOR_CPU_MODEL_H
#define DUNLIN_EXECUTOR_CPU_MODEL_H

#include "executor/cpu/packing/matrix.h"
#include "executor/cpu/rope.h"
#include "parallel/mesh.h"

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

enum { DN_MAX_TAPS = 8 };

/* How a draft reads its target's residual stream. A position's taps become one *state*, which is
 * joined with the embedding of the next token. */
typedef struct {
    size_t tap_count;               /* 0: the model reads tokens only */
    size_t tap_layers[DN_MAX_TAPS]; /* that the stream is entering; the count is after the last */
    size_t tap_width;
    const float *tap_norms[DN_MAX_TAPS], *all_taps_norm; /* NULL: none */
    dn_linear mix;                                       /* no rows: the one tap is the state */

    const float *embedding_norm_D, *state_norm_D;
    dn_linear projection; /* of the joined pair; no rows: the first attention takes the pair */
    bool norm_before_residual;
    bool feeds_back_normed; /* its own output is the next state after the final norm */
} dn_features;

/* What one rank holds. Other layers have no weights there, and a layer's heads and experts are
 * only the rank's own, counted from 0. */
typedef struct {
    dn_mesh mesh;
    dn_range layers, vocab, experts;
} dn_shard;

/* The experts of this rank's counterpart in `group`. Without whole ones, it has a slice of each. */
static inline dn_range dn_experts_held(const dn_mesh *mesh, size_t experts, size_t group)
{
    return mesh->whole_experts ? dn_share(experts, mesh->replicas * mesh->slices,
                                          group * mesh->slices + mesh->slice)
                               : (dn_range){0, experts};
}

typedef struct {
    dn_shard shard;
    size_t vocab, width;
    size_t heads, kv_heads; /* of the shard */
    size_t head_dim;        /* of queries and keys */
    size_t max_positions, window;
    float norm_epsilon, attention_scale;
    dn_activation activation;
    dn_rope rope;
    dn_latent_shape latent;
    dn_routing routing;
    dn_features features;
    int32_t *token_V; /* the token that each row of the head stands for; NULL: its number */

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
