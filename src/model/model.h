/* A model as data: layers of tagged blocks, and a table of weights without their values.
 *
 * A tensor's name ends with its axes, outermost first:
 *   T query tokens, S key/value tokens, D model width, F feed-forward width, V vocabulary,
 *   N query heads, K key/value heads, H head width, R latent width, E experts,
 *   X experts chosen per token. */
#ifndef DUNLIN_MODEL_MODEL_H
#define DUNLIN_MODEL_MODEL_H

#include "base/numbers.h"

/* An index into the model's table. Entry 0 has no rows, and stands for none. */
typedef uint32_t dn_weight_id;

typedef enum {
    DN_WEIGHT_EMBEDDING,
    DN_WEIGHT_HEAD,
    DN_WEIGHT_NORM,
    DN_WEIGHT_BIAS,           /* also sinks, and a router's correction */
    DN_WEIGHT_INTO_ATTENTION, /* makes queries, keys, values or latents */
    DN_WEIGHT_LATENT_UP,      /* of one head; never quantised */
    DN_WEIGHT_OUTPUT,
    DN_WEIGHT_GATE_UP,
    DN_WEIGHT_DOWN,
    DN_WEIGHT_ROUTER, /* never quantised, and always fed F32 */
    DN_WEIGHT_JOIN    /* a draft's, over its target's states */
} dn_weight_role;

/* What a weight counts towards in reports. Routers and shared experts are of the MLP. */
typedef enum {
    DN_PART_EMBEDDING,
    DN_PART_ATTENTION,
    DN_PART_MLP,
    DN_PART_EXPERTS,
    DN_PART_HEAD,
    DN_PARTS
} dn_part;

extern const char *const dn_part_names[DN_PARTS];

/* What tensor parallelism cuts. Products of cut columns are summed over the slices. A bias has the
 * axis of its matrix. */
typedef enum { DN_SHARD_NOTHING, DN_SHARD_ROWS, DN_SHARD_COLUMNS } dn_shard_axis;

typedef struct {
    /* Of the source: all of it, or in a shard the rank's part, which may be no rows. A matrix has a
     * row for each output, and a vector is one column. */
    dn_range rows, columns;
    dn_weight_role role;
    dn_shard_axis axis;
    const struct dn_weight_source *source; /* for quant/weight.h */
    const char *name;                      /* of its tensor, for messages */
    dn_part part;
} dn_weight;

static inline bool dn_is_vector(const dn_weight *weight)
{
    return weight->role == DN_WEIGHT_NORM || weight->role == DN_WEIGHT_BIAS;
}

typedef struct {
    dn_weight_id matrix, bias;
} dn_linear;

typedef enum {
    DN_SILU,
    DN_GELU,
    DN_GELU_TANH,
    DN_GELU_QUICK,
    DN_RELU,
    DN_CLAMPED_SWIGLU
} dn_activation_kind;

typedef struct {
    dn_activation_kind kind;
    float limit; /* of DN_CLAMPED_SWIGLU */
} dn_activation;

typedef struct {
    const char *kind;
    size_t dims; /* how many of a head's values are rotated */
    bool interleaved;
    float amplitude;
    /* [table][dims / 2]. LongRoPE has a second table for sequences longer than `short_length`. */
    float *frequencies;
    size_t short_length; /* 0: one table */
} dn_rope;

static inline size_t dn_rope_table(const dn_rope *rope, size_t sequence_length)
{
    return rope->short_length && sequence_length > rope->short_length;
}

/* RMS normalisation. */
typedef struct {
    dn_weight_id weight; /* 0: none */
    float epsilon;
} dn_norm;

/* Multi-head and grouped-query attention. RoPE turns a head's first values. */
typedef struct {
    size_t heads, kv_heads, head_dim;
    size_t window; /* 0: none */
    size_t rope;   /* among the model's */
    float scale;
    dn_linear query, key, value, output;
    dn_norm query_norm, key_norm; /* of each head, before RoPE */
    dn_weight_id sinks_N;
    const float *key_scale_K, *value_scale_K; /* what an FP8 cache divides by; NULL: 1 */
} dn_attention_block;

/* Multi-head latent attention. The cache holds a normalised latent and then one RoPE key for each
 * token. A query head is `plain_dim` values and then those that RoPE turns. */
typedef struct {
    size_t heads, rank, query_rank, plain_dim, value_dim;
    size_t rope;
    float scale;
    /* If so, a key matrix takes a latent to a key; if not, a query to the latent's space. */
    bool expanded;
    dn_linear query_down; /* none without a query rank */
    dn_norm query_norm, latent_norm;
    dn_linear query, latent, output;
    dn_weight_id *key_up_N, *value_up_N;
    const float *key_scale; /* one, of an FP8 cache; NULL: 1 */
} dn_latent_block;

/* down(activation(gate x) * up x) */
typedef struct {
    dn_linear gate, up, down;
} dn_mlp;

typedef struct {
    dn_activation activation;
    dn_mlp weights;
} dn_mlp_block;

typedef struct {
    size_t experts, chosen;
    size_t clusters, chosen_clusters; /* a config's n_group and topk_group; 1 and 1: none */
    size_t cluster_leaders;           /* a cluster's score is the sum of its best 1 or 2 */
    bool sigmoid, normalize;
    float scale;
} dn_routing;

typedef struct {
    dn_activation activation;
    dn_routing routing;
    dn_linear router;
    dn_weight_id correction_E; /* added to scores for choosing only */
    dn_range held;             /* all, or in a shard those of the rank */
    dn_mlp *experts_E;         /* by their numbers in the whole model */
    dn_mlp shared;             /* may be none */
} dn_experts_block;

/* Starts a draft. It normalises a token's embedding and the row's state (see dn_features), and puts
 * them side by side. With a projection, that of the pair becomes the stream. Without, the pair is
 * the next block's input, and the state becomes the stream. */
typedef struct {
    dn_norm embedding_norm, state_norm;
    dn_linear projection;
    bool norm_before_residual; /* the stream is the normalised state */
} dn_join_block;

/* A norm reads the residual stream and makes the next block's input. Attention, latent attention,
 * an MLP and experts add their output to the stream. */
typedef enum {
    DN_NORM_BLOCK,
    DN_JOIN_BLOCK,
    DN_ATTENTION_BLOCK,
    DN_LATENT_BLOCK,
    DN_MLP_BLOCK,
    DN_EXPERTS_BLOCK
} dn_block_kind;

typedef struct {
    dn_block_kind kind;
    union {
        dn_norm norm;
        dn_join_block join;
        dn_attention_block attention;
        dn_latent_block latent;
        dn_mlp_block mlp;
        dn_experts_block experts;
    };
} dn_model_block;

enum { DN_MAX_BLOCKS = 6, DN_MAX_ROPES = 2, DN_MAX_TAPS = 8 };

/* At most one block of a layer uses the KV cache. */
typedef struct {
    dn_model_block blocks[DN_MAX_BLOCKS];
    size_t block_count;
} dn_layer;

/* The layer's attention or latent attention, or NULL. */
const dn_model_block *dn_cached_block(const dn_layer *layer);

/* How a draft reads its target's residual stream. A position's taps lie side by side, are
 * normalised together and then each alone, and are mixed into one *state*. */
typedef struct {
    size_t tap_count;               /* 0: the model reads tokens only */
    size_t tap_layers[DN_MAX_TAPS]; /* that the stream is entering; the count is after the last */
    size_t tap_width;
    dn_norm all_taps_norm, tap_norms[DN_MAX_TAPS];
    dn_linear mix;          /* none: the one tap is the state */
    bool feeds_back_normed; /* its own output is the next state after the final norm */
} dn_features;

typedef struct {
    size_t vocab, width, max_positions;
    dn_weight *weights;
    size_t weight_count;
    dn_layer *layers;
    size_t layer_count;
    dn_rope ropes[DN_MAX_ROPES]; /* all change their table at the first one's length */
    size_t rope_count;

    dn_weight_id embedding, head; /* the same if they are tied */
    dn_norm final_norm;

    /* Of a draft. What it borrows is its target's, and is 0 above. */
    bool borrows_embedding, borrows_head;
    dn_features features;
    int32_t *token_V; /* the token that each row of the head stands for; NULL: its number */

    /* All, or in a shard those of the rank. A shard's blocks count only its own heads. */
    dn_range own_layers, own_vocab;
} dn_model;

/* In a shard, the rank's slice of it. 0 for none. */
static inline size_t dn_mlp_width(const dn_model *model, const dn_mlp *mlp)
{
    return model->weights[mlp->up.matrix].rows.count;
}

#endif
