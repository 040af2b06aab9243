/* A model as data: layers of tagged blocks, and a table of weights without their values.
 *
 * A tensor's name ends with its axes, outermost first:
 *   T query tokens, S key/value tokens, D model width, F feed-forward width, V vocabulary,
 *   N query heads, K key/value heads, H head width, R latent width, E experts,
 *   X experts chosen per token, C channels of a convolution. */
#ifndef DUNLIN_MODEL_MODEL_H
#define DUNLIN_MODEL_MODEL_H

#include "model/pieces.h"

typedef enum {
    DN_WEIGHT_EMBEDDING,
    DN_WEIGHT_HEAD,
    DN_WEIGHT_NORM,
    DN_WEIGHT_BIAS,           /* and every other vector that is not a norm's */
    DN_WEIGHT_INTO_ATTENTION, /* makes queries, keys, values, their gates or latents */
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

/* Each input of a product is clamped to the first two, and each output to the others. */
typedef struct {
    float least_input, most_input, least_output, most_output;
} dn_bounds;

typedef struct {
    /* Of the source: all of it, or in a shard the rank's part, which may be no rows. A matrix has a
     * row for each output, and a vector is one column. */
    dn_range rows, columns;
    dn_weight_role role;
    dn_shard_axis axis;
    const struct dn_weight_source *source; /* for quant/weight.h */
    const char *name;                      /* of its tensor, for messages */
    dn_part part;
    const dn_bounds *bounds; /* only in an encoder's layers, or NULL. `plan` may not read them */
} dn_weight;

static inline bool dn_is_vector(const dn_weight *weight)
{
    return weight->role == DN_WEIGHT_NORM || weight->role == DN_WEIGHT_BIAS;
}

enum { DN_ROPE_AXES = 3 };

typedef struct {
    const char *kind;
    size_t dims; /* how many of a head's values are rotated; may be none */
    bool interleaved;
    float amplitude;
    /* [table][dims / 2]. LongRoPE has a second table for sequences longer than `short_length`. */
    float *frequencies;
    size_t short_length; /* 0: one table */
    /* [dims / 2]: which of a token's coordinates each frequency multiplies. NULL: its position. All
     * of a model's RoPEs have these, or none. */
    uint8_t *axes;
} dn_rope;

static inline size_t dn_rope_table(const dn_rope *rope, size_t sequence_length)
{
    return rope->short_length && sequence_length > rope->short_length;
}

/* RMS normalisation, or with a bias a LayerNorm, which takes the mean off first. Only an indexer,
 * and an encoder's norm blocks, final norm and mergers, have those. */
typedef struct {
    dn_weight_id weight; /* 0: none */
    float epsilon;
    dn_weight_id bias;
} dn_norm;

/* After its norm and RoPE, the query at position p is multiplied by
 * 1 + rate * ln(1 + floor((p + lead) / period)). */
typedef struct {
    float rate; /* 0: none */
    uint32_t lead, period;
} dn_query_growth;

/* Which keys a query sees besides the earlier ones. model/step.h has the exact rule. */
typedef enum {
    DN_SEES_EARLIER,
    DN_SEES_AHEAD,   /* as far as its span says */
    DN_SEES_OWN_SPAN /* all of that, and nothing else. Only in an encoder */
} dn_sight;

/* Multi-head and grouped-query attention. RoPE turns a head's first values. */
typedef struct {
    size_t heads, kv_heads, head_dim;
    size_t window; /* 0: none */
    bool
        chunked; /* a query's keys start at the last multiple of the window, which does not slide */
    dn_sight sight;
    size_t rope; /* among the model's */
    float scale;
    dn_query_growth growth;
    dn_linear query, key, value, output;
    dn_linear gate; /* may be none. The heads' outputs are multiplied by its sigmoid */
    dn_norm query_norm, key_norm, value_norm; /* of each head, before RoPE */
    /* If so, the first two are instead each one norm over all heads of the whole model, with a
     * weight for each value. A shard still has the whole key matrix and both whole weights, and
     * sums its queries' squares over the slices. */
    bool norms_span_heads;
    size_t whole_heads, whole_kv_heads, first_head, first_kv_head; /* set in a shard */
    /* If so, it has no key or value, writes nothing, and reads the cache of an earlier layer of the
     * same shape, window and pipeline stage. */
    bool borrows_cache;
    size_t cache_layer;
    dn_weight_id sinks_N;
    const float *key_scale_K, *value_scale_K; /* what an FP8 cache divides by; NULL: 1 */
} dn_attention_block;

/* Sparse attention: all heads of a query see only the `chosen` keys with the highest
 *     sum over index heads of weight * relu(index query . index key),
 * or all while there are no more. Of equal scores the earlier key wins. The cache holds the one
 * index key of each token beside its latent, in BF16 or with an F32 cache in F32. Every slice has
 * the whole indexer. */
typedef struct {
    size_t chosen; /* 0: attention is dense */
    bool reuses;   /* the choice of the nearest earlier layer, in its stage, that makes one */
    size_t heads, head_dim;
    size_t rope;            /* turns a head's first values */
    dn_linear query;        /* of the normalised low-rank query */
    dn_linear key, weights; /* of the block's input */
    dn_norm key_norm;       /* a LayerNorm */
} dn_indexer;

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
    dn_indexer indexer;
} dn_latent_block;

/* A gated delta net, which keeps an F32 state S [key_dim][value_dim] for each value head instead of
 * keys and values. Value head n goes with key head n / (value_heads / key_heads).
 *
 * Queries, keys and values each pass a causal convolution, channel by channel, and then SiLU. A
 * head of queries or keys is divided by sqrt(its sum of squares + 1e-6), and queries by
 * sqrt(key_dim).
 *
 *     S *= exp(-exp(log_rate) * softplus(decay + its bias))
 *     S += k (sigmoid(strength) * (v - S^T k))^T
 *     head's output = norm(S^T q) * silu(gate) */
typedef struct {
    size_t key_heads, value_heads, key_dim, value_dim;
    size_t taps; /* of the convolution */
    dn_linear query, key, value, gate, decay, strength, output;
    dn_weight_id query_taps, key_taps, value_taps; /* vectors of [channel][tap], oldest tap first */
    dn_weight_id log_rate_N;
    dn_norm norm;
} dn_delta_block;

static inline size_t dn_delta_channels(const dn_delta_block *block)
{
    return 2 * block->key_heads * block->key_dim + block->value_heads * block->value_dim;
}

/* down(activation(gate x) * up x), or without a gate down(activation(up x)). Experts have one. */
typedef struct {
    dn_linear gate, up, down;
} dn_mlp;

typedef struct {
    dn_activation activation;
    dn_mlp weights;
} dn_mlp_block;

typedef struct {
    dn_activation activation;
    dn_routing routing;
    dn_linear router;
    dn_weight_id correction_E; /* added to scores for choosing only */
    dn_range held;             /* all, or in a shard those of the rank */
    dn_mlp *experts_E;         /* by their numbers in the whole model */
    dn_mlp shared;             /* may be none */
    dn_linear shared_gate; /* may be none. One row, like a router's: its sigmoid scales `shared` */
    dn_norm router_norm;   /* if there is one, the router reads the stream through it */
    dn_weight_id scale_E;  /* may be none. Multiplies an expert's share, after `normalize` */
    bool scales_input;     /* a share multiplies the expert's input instead of its output */
} dn_experts_block;

/* Gives each layer something more of the token. With e the row that entered the first layer,
 *     z = (norm(projection e) + table_scale * table[token]) * sqrt(1/2),
 * and the output is down(activation(gate x) * z). It reads the stream itself, without a norm block.
 * Every slice has all of it, so its output is not summed, and there is only one pipeline stage. */
typedef struct {
    dn_weight_id table; /* an embedding */
    float table_scale;
    dn_linear projection, gate, down;
    dn_norm norm;
    dn_activation activation;
} dn_token_input_block;

/* Starts a draft. It normalises a token's embedding and the row's state (see dn_features), and puts
 * them side by side. With a projection, that of the pair becomes the stream. Without, the pair is
 * the next block's input, and the state becomes the stream. */
typedef struct {
    dn_norm embedding_norm, state_norm;
    dn_linear projection;
    bool norm_before_residual; /* the stream is the normalised state */
} dn_join_block;

/* What happens to a block's output, once it is summed over ranks, before the stream gets it. In
 * this order, and all zeros mean nothing. */
typedef struct {
    dn_norm norm;
    bool is_held;     /* the stream gets nothing now. The layer's next output takes it along */
    dn_norm sum_norm; /* of this output plus the held one, which is added only if there is this */
    float scale;      /* 0: 1 */
} dn_branch;

static inline bool dn_is_plain_branch(const dn_branch *branch)
{
    return !branch->norm.weight && !branch->is_held && !branch->sum_norm.weight &&
           branch->scale == 0;
}

/* A norm reads the residual stream and makes the next block's input. A scale multiplies the stream
 * by a weight of one value. An addend adds the next part of an embedded token's row (see
 * dn_embedding_width). The others, but for a join, add their output to the stream. */
typedef enum {
    DN_NORM_BLOCK,
    DN_JOIN_BLOCK,
    DN_ATTENTION_BLOCK,
    DN_LATENT_BLOCK,
    DN_MLP_BLOCK,
    DN_EXPERTS_BLOCK,
    DN_DELTA_BLOCK,
    DN_TOKEN_INPUT_BLOCK,
    DN_SCALE_BLOCK,
    DN_ADDEND_BLOCK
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
        dn_delta_block delta;
        dn_token_input_block token_input;
        dn_weight_id scale;
        size_t addend; /* from 1 */
    };
    dn_branch branch;
} dn_model_block;

enum { DN_MAX_BLOCKS = 8, DN_MAX_ROPES = 3, DN_MAX_TAPS = 8 };

/* At most one block of a layer uses the KV cache or keeps a state. */
typedef struct {
    dn_model_block blocks[DN_MAX_BLOCKS];
    size_t block_count;
} dn_layer;

/* The layer's attention or latent attention, or NULL. */
const dn_model_block *dn_cached_block(const dn_layer *layer);
/* The layer's delta net, or NULL. */
const dn_delta_block *dn_recurrent_block(const dn_layer *layer);

static inline bool dn_borrows_cache(const dn_model_block *block)
{
    return block->kind == DN_ATTENTION_BLOCK && block->attention.borrows_cache;
}

/* How a draft reads its target's residual stream. A position's taps lie side by side, are
 * normalised together and then each alone, and are mixed into one *state*. */
typedef struct {
    size_t tap_count;               /* 0: the model reads tokens only */
    size_t tap_layers[DN_MAX_TAPS]; /* that the stream is entering; the count is after the last */
    size_t tap_width;
    dn_norm all_taps_norm, tap_norms[DN_MAX_TAPS];
    dn_linear mix;          /* none: the one tap is the state */
    bool feeds_back_normed; /* its own output is the next state after the final norm */
    /* Not 0 for a draft that guesses up to this many rows in one pass. It has no join. Its cache is
     * filled by steps that are `context_only`, from states through `context_norm`. */
    size_t block_size;
    int32_t mask_token; /* stands for each token to be guessed */
    dn_norm context_norm;
} dn_features;

/* Makes a part of an image token's row from `merged` consecutive rows of a tower's stream. In this
 * order, and what is 0 is left out. */
typedef struct {
    size_t layer;            /* that the stream is entering; the count is after the last */
    dn_norm row_norm;        /* of each row */
    bool averages;           /* the rows, which otherwise lie side by side */
    dn_weight_id gain, lift; /* vectors, both or neither: x * gain + lift */
    dn_norm norm;
    dn_linear up;
    dn_activation activation; /* after `up` */
    dn_linear down;
} dn_merger;

enum { DN_MAX_LOOKUPS = 4, DN_MAX_MERGERS = 4 };

/* An encoder runs all of a text or an image in one step. So a layer's keys and values are dead
 * after it, and all layers have the same place in a page. It has only norms, attention and MLPs, no
 * head and no draft, and runs on one rank. A *tower* is an encoder of images. */
typedef struct {
    bool is_encoder;
    dn_linear patches; /* a tower's, for an embedding: takes a step's embedded row to the stream */
    /* Embeddings, of which each token names a row and a factor. Those are added to the stream in
     * order. One may stand here several times. */
    dn_weight_id lookups[DN_MAX_LOOKUPS];
    size_t lookup_count;
    bool norms_replace_stream; /* a norm block's output also becomes the stream, as in BERT */
    /* A tower's, for a final norm. Their outputs lie side by side, and are of one width. */
    dn_merger mergers[DN_MAX_MERGERS];
    size_t merger_count, merged;
} dn_encoding;

typedef struct {
    size_t vocab, width, max_positions;
    dn_weight *weights;
    size_t weight_count;
    dn_layer *layers;
    size_t layer_count;
    dn_rope ropes[DN_MAX_ROPES]; /* all change their table at the first one's length */
    size_t rope_count;

    dn_weight_id embedding, head; /* the same if they are tied. Without a head it gives states */
    dn_norm final_norm;
    float embedding_scale; /* of a token's row, but not of a caller's embedding; 0: 1 */
    float logit_cap;       /* c: a logit becomes c tanh(logit / c); 0: none */
    size_t addend_count;
    int32_t embedded_token; /* what token inputs look up for an embedded row */
    dn_encoding encoding;

    /* Of a draft. What it borrows is its target's, and is 0 above. */
    bool borrows_embedding, borrows_head;
    dn_features features;
    int32_t *token_V; /* the token that each row of the head stands for; NULL: its number */

    /* All, or in a shard those of the rank. A shard's blocks count only its own heads. */
    dn_range own_layers, own_vocab;
} dn_model;

bool dn_is_recurrent(const dn_model *model);

static inline bool dn_has_rope_axes(const dn_model *model)
{
    return model->ropes[0].axes != NULL;
}

/* Of an embedded token's row: a patch, or what enters the first layer and then each addend. */
size_t dn_embedding_width(const dn_model *model);
size_t dn_count_blocks(const dn_model *model, dn_range layers, dn_block_kind kind);
/* Of a row that a model without a head gives: the stream after the final norm, or the mergers'. */
size_t dn_state_width(const dn_model *model);

/* In a shard, the rank's slice of it. 0 for none. */
static inline size_t dn_mlp_width(const dn_model *model, const dn_mlp *mlp)
{
    return model->weights[mlp->up.matrix].rows.count;
}

#endif
