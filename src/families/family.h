/* What a family's file is written with. After a failure these do nothing and give harmless values,
 * so a family reads top to bottom without checks. */
#ifndef DUNLIN_FAMILIES_FAMILY_H
#define DUNLIN_FAMILIES_FAMILY_H

#include "families/blueprint.h"

enum { DN_MAX_SIZE = 1 << 24, DN_MAX_LAYERS = 1 << 16 };

/* Reading the config (building/sizes.c, rope_config.c). */

static inline bool dn_drawing(const dn_blueprint *blueprint)
{
    return blueprint->config.status == DUNLIN_OK;
}

/* Fails as something that is well formed but not built. */
#define dn_refuse(blueprint, key, ...)                                                             \
    do {                                                                                           \
        if (dn_drawing(blueprint)) {                                                               \
            dn_error_set((blueprint)->config.error, DUNLIN_ERROR_UNSUPPORTED, key, __VA_ARGS__);   \
            (blueprint)->config.status = DUNLIN_ERROR_UNSUPPORTED;                                 \
        }                                                                                          \
    } while (0)

/* Refuses the key unless it is absent, null or one of `values`, which is "a, b". */
void dn_require_value(dn_blueprint *blueprint, const char *key, const char *values);

/* Rather than absent, for the keys where that differs. */
bool dn_is_null(const dn_blueprint *blueprint, const char *key);

/* For all of these the blueprint's defaults come before the fallback. */
double dn_default_for(const dn_blueprint *blueprint, const char *key, double fallback);
bool dn_read_flag(dn_blueprint *blueprint, const char *key, bool fallback);
/* Above 0. */
double dn_read_factor(dn_blueprint *blueprint, const char *key, double fallback);
/* At least 1. A `fallback` of 0 makes the key required. */
size_t dn_read_size(dn_blueprint *blueprint, const char *key, size_t fallback);
/* 0 or more. A null is 0, and an absent key is `if_absent`. */
size_t dn_read_count(dn_blueprint *blueprint, const char *key, size_t if_absent);
/* A size with the lower limit of heads and experts, which each take memory in the blueprint. */
size_t dn_read_units(dn_blueprint *blueprint, const char *key);
dn_activation_kind dn_read_activation(dn_blueprint *blueprint, const char *key,
                                      const char *fallback);

/* The current layer's entry in a list of one for each layer, or NULL without the list. */
json_object *dn_layer_entry(dn_blueprint *blueprint, const char *key);
/* Whether that entry is among `yes` rather than `no`, both "a, b". */
bool dn_layer_is(dn_blueprint *blueprint, const char *key, const char *yes, const char *no,
                 bool fallback);
/* Fills the blueprint's `listed` from a list of layers' numbers. */
void dn_read_listed_layers(dn_blueprint *blueprint, const char *key);
/* For a family whose layers all attend alike: refuses `layer_types` other than these. */
void dn_require_layer_types(dn_blueprint *blueprint, const char *types);
#define DN_FULL_LAYERS "full_attention, attention"

/* What a family assumes where the config is silent. Zeros mean Llama's. */
typedef struct {
    size_t head_dim;
    double norm_epsilon, rope_base;
    size_t latent_rope_dims; /* set for latent attention, where `head_dim` is not the config's */
    bool partial_rotary, yarn_means_longrope;
    bool ropes_by_layer_type; /* which the family reads itself */
    bool grows_queries;       /* by RoPE's llama_4_scaling_beta */
} dn_family_defaults;

void dn_read_float_type(dn_blueprint *blueprint);
/* The sizes, norm, activation and RoPE that all families share, and room for the layers. */
void dn_read_sizes(dn_blueprint *blueprint, dn_family_defaults defaults, size_t layers);
/* Those for a whole model, whose ends it binds. */
void dn_read_decoder(dn_blueprint *blueprint, dn_family_defaults defaults);
void dn_read_rope(dn_blueprint *blueprint, dn_family_defaults defaults);
/* Adds the RoPE of one of `layer_types`, and returns its number. Older configs have its base under
 * `base_key`, and a rope_scaling for full layers. */
size_t dn_read_rope_of_type(dn_blueprint *blueprint, const char *layer_type, const char *base_key,
                            size_t head_dim);
/* The number of the RoPE that turns nothing. */
size_t dn_no_rope(dn_blueprint *blueprint);
/* The number of a RoPE with the first one's frequencies. */
size_t dn_rope_paired(dn_blueprint *blueprint, bool interleaved);
/* By no_rope_layers or its interval, for the current layer. */
bool dn_layer_has_rope(dn_blueprint *blueprint);
dn_query_growth dn_read_query_growth(dn_blueprint *blueprint);
/* The current layer's: `window` if `layer_types` says so, or without that list `usually`. */
size_t dn_layer_window(dn_blueprint *blueprint, size_t window, bool usually);
/* Makes layers windowed as `layer_types` says, or without it from `first_layer` on, every
 * `period`. A window of 0 is none. */
void dn_read_windows(dn_blueprint *blueprint, size_t window, size_t first_layer, size_t period);
/* The number of experts and how many a token chooses, with a plain normalised softmax. */
void dn_read_routing(dn_blueprint *blueprint, const char *experts_key);
void dn_read_routing_by(dn_blueprint *blueprint, const char *experts_key, const char *chosen_key);

/* Naming weights (building/binding.c). Names follow the current layer's prefix. */

/* What a weight does, and what tensor parallelism cuts of it. */
typedef struct {
    dn_weight_role role;
    dn_shard_axis axis;
} dn_purpose;

#define DN_UNCUT(role) ((dn_purpose){role, DN_SHARD_NOTHING})
#define DN_BY_ROWS(role) ((dn_purpose){role, DN_SHARD_ROWS})
#define DN_TO_HEADS DN_BY_ROWS(DN_WEIGHT_INTO_ATTENTION)
#define DN_FROM_HEADS ((dn_purpose){DN_WEIGHT_OUTPUT, DN_SHARD_COLUMNS})
#define DN_TO_HIDDEN DN_BY_ROWS(DN_WEIGHT_GATE_UP)
#define DN_FROM_HIDDEN ((dn_purpose){DN_WEIGHT_DOWN, DN_SHARD_COLUMNS})

/* A stored linear module, or with `experts` a stack of them. */
typedef struct {
    const char *weight, *bias; /* tensor names; `bias` may be NULL */
    dn_purpose purpose;
    size_t experts, rows, columns;
    bool input_major; /* stored as [columns, rows] */
    size_t taps;      /* of a convolution, which is a vector of [channel][tap] */
    dn_adjustment adjustment;
    bool stays_float; /* too small to gain by quantising, and too delicate */
    bool is_repeat;   /* another weight has these values too */
    dn_shape shape;   /* as in dn_weight_source */
} dn_module;

/* A `row_step` of 0 is 1, a `run` of 0 has all the rows, and no `columns` are all. */
dn_linear dn_bind_cut(dn_blueprint *blueprint, dn_module module, dn_cut cut);
/* `name`.weight and, with `bias`, `name`.bias. */
dn_linear dn_bind_linear(dn_blueprint *blueprint, const char *name, dn_purpose purpose, size_t rows,
                         size_t columns, bool bias);
dn_weight_id dn_bind_vector(dn_blueprint *blueprint, const char *name, dn_purpose purpose,
                            size_t length);
/* With the config's epsilon, and the family's offset. */
dn_norm dn_bind_norm(dn_blueprint *blueprint, const char *name, size_t length);
dn_norm dn_bind_scaled_norm(dn_blueprint *blueprint, const char *name, size_t length, float factor);
/* It has no tensor, so the name is only for messages. */
dn_norm dn_weightless_norm(dn_blueprint *blueprint, const char *name, size_t length);
/* To the decoder's prefix and then `rest`. */
void dn_set_prefix(dn_blueprint *blueprint, const char *rest);
/* Leaves the tensors whose names start so unread. */
void dn_skip_tensors(dn_blueprint *blueprint, const char *start, const char *reason);
bool dn_is_stored(const dn_blueprint *blueprint, const char *name);
/* Zeroed, or NULL after a failure. dn_blueprint_free knows the arrays that use this. */
void *dn_blueprint_array(dn_blueprint *blueprint, size_t count, size_t item_bytes);
/* Makes the model ready to use, and returns the first failure. */
dunlin_status dn_end_drawing(dn_blueprint *blueprint);

/* The usual blocks (building/blocks.c). Each is added to the end of the current layer. A *bare* one
 * has its shapes, and leaves its projections to be bound. */

/* Binds the embedding, the final norm and the head, and leaves the decoder's prefix. */
void dn_bind_ends(dn_blueprint *blueprint);
/* For a model without a head, whose pooler reads what it needs of them. It clears the prefix. */
void dn_skip_heads(dn_blueprint *blueprint);
/* The embedding or the head. */
dn_weight_id dn_bind_end(dn_blueprint *blueprint, const char *name, dn_weight_role role,
                         size_t rows);
void dn_bind_final_norm(dn_blueprint *blueprint, const char *name);
/* Through the final norm's weights. */
void dn_scale_logits(dn_blueprint *blueprint, double factor);

/* Makes it the current one, and sets the prefix. False past the last, or after a failure. */
bool dn_begin_layer(dn_blueprint *blueprint, size_t index);
dn_model_block *dn_add_block(dn_blueprint *blueprint, dn_block_kind kind);
/* Of the block that was added last. */
dn_branch *dn_last_branch(dn_blueprint *blueprint);
void dn_add_norm(dn_blueprint *blueprint, const char *name, dn_part part);

void dn_add_attention_norm(dn_blueprint *blueprint);
dn_attention_block *dn_add_bare_attention(dn_blueprint *blueprint);
/* Queries, keys and values are made from `inputs` values. */
void dn_bind_attention(dn_blueprint *blueprint, dn_attention_block *block, size_t inputs,
                       bool qkv_bias, bool output_bias);
/* Those three together. */
dn_attention_block *dn_add_attention(dn_blueprint *blueprint, bool qkv_bias, bool output_bias);
void dn_bind_head_norms(dn_blueprint *blueprint, dn_attention_block *block);

/* These add the norm before the block too. */
dn_mlp *dn_add_bare_mlp(dn_blueprint *blueprint);
void dn_add_mlp(dn_blueprint *blueprint, bool bias);
/* The norm before the block. */
dn_model_block *dn_add_feed_forward(dn_blueprint *blueprint, dn_block_kind kind);

/* `names` are the projections' (gate, up, down), or NULL for the usual ones. */
dn_mlp dn_bind_projections(dn_blueprint *blueprint, const char *name, const char *const *names,
                           size_t width, bool bias);
dn_mlp dn_bind_mlp(dn_blueprint *blueprint, const char *name, size_t width, bool bias);
/* From two tensors, of which the first has the gate's rows and then the others. */
dn_mlp dn_bind_fused_mlp(dn_blueprint *blueprint, const char *gate_up, const char *down,
                         size_t width);

/* Experts (building/experts.c). */

/* Binds the router, and makes room for the experts. */
dn_experts_block *dn_add_bare_experts(dn_blueprint *blueprint, const char *router, bool bias);
/* From two stacks like a fused MLP's, whichever way round they are stored. */
void dn_bind_stacked_experts(dn_blueprint *blueprint, dn_experts_block *block, const char *gate_up,
                             const char *down, size_t width);
/* Those under `module`, stored one by one with the projections' `names`, or stacked. */
void dn_bind_experts(dn_blueprint *blueprint, dn_experts_block *block, const char *module,
                     const char *const *names, size_t width);
/* `module`.gate and `module`.experts. */
dn_experts_block *dn_add_experts(dn_blueprint *blueprint, const char *module,
                                 const char *const *names, size_t width);
/* Mixtral's names, which others share. Returns the module's in *module. */
dn_experts_block *dn_add_mixtral_experts(dn_blueprint *blueprint, const char **module);
/* By the keys that Qwen's families share. */
void dn_read_qwen_routing(dn_blueprint *blueprint);
/* NULL if the current layer has a plain MLP, which it adds instead. */
dn_experts_block *dn_add_qwen_feed_forward(dn_blueprint *blueprint);

/* DeepSeek's router and shared experts, which GLM has too. */
typedef struct {
    bool corrected, mlp_bias;
    size_t expert_width, shared, first_sparse, period;
} dn_deepseek_experts;

dn_deepseek_experts dn_read_deepseek_experts(dn_blueprint *blueprint, bool v3);
void dn_add_deepseek_feed_forward(dn_blueprint *blueprint, dn_deepseek_experts plan);

/* Latent attention (building/latent.c). */

/* Fills in the sizes that all layers share, and returns what to read the other sizes with. */
dn_family_defaults dn_read_latent(dn_blueprint *blueprint, dn_latent_block *shape);
/* After those other sizes. */
void dn_read_indexer(dn_blueprint *blueprint, dn_latent_block *shape);
void dn_add_latent_attention(dn_blueprint *blueprint, const dn_latent_block *shape);

/* Multi-token prediction (building/prediction.c): a layer in the target's checkpoint, which is a
 * draft of its own. */

typedef struct {
    /* What all its tensors' names start with; NULL: it follows the decoder's last layer. */
    const char *start;
    const char *layer; /* these follow that start */
    const char *embedding_norm, *state_norm, *projection, *final_norm;
    const char *count_key;
} dn_prediction_names;

extern const dn_prediction_names dn_deepseek_prediction;

/* For the target, which leaves it unread. */
void dn_skip_prediction(dn_blueprint *blueprint, const dn_prediction_names *names);
/* After the sizes: all of the draft but its attention and feed-forward blocks, which come next.
 * False after a failure. */
bool dn_begin_prediction(dn_blueprint *blueprint, const dn_prediction_names *names);

#endif
