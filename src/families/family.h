/* What a family's file is written with. After a failure these do nothing and give harmless values,
 * so a family reads top to bottom without checks. */
#ifndef DUNLIN_FAMILIES_FAMILY_H
#define DUNLIN_FAMILIES_FAMILY_H

#include "families/blueprint.h"

enum { DN_MAX_SIZE = 1 << 24, DN_MAX_LAYERS = 1 << 16 };

void dn_describe_llama(dn_blueprint *blueprint);
void dn_describe_mistral(dn_blueprint *blueprint);
void dn_describe_mixtral(dn_blueprint *blueprint);
void dn_describe_qwen2(dn_blueprint *blueprint);
void dn_describe_qwen3(dn_blueprint *blueprint);
void dn_describe_qwen3_moe(dn_blueprint *blueprint);
void dn_describe_phi3(dn_blueprint *blueprint);
void dn_describe_deepseek_v2(dn_blueprint *blueprint);
void dn_describe_deepseek_v3(dn_blueprint *blueprint);
void dn_describe_gpt_oss(dn_blueprint *blueprint);
/* The multi-token-prediction layer of a DeepSeek checkpoint, as a model of its own. */
void dn_describe_prediction(dn_blueprint *blueprint, bool v3);

/* Reading the config (sizes.c, rope_config.c). */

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

/* At least 1. A `fallback` of 0 makes the key required. */
size_t dn_read_size(dn_blueprint *blueprint, const char *key, size_t fallback);
/* 0 or more. A null is 0, and an absent key is `if_absent`. */
size_t dn_read_count(dn_blueprint *blueprint, const char *key, size_t if_absent);

/* What a family assumes where the config is silent. Zeros mean Llama's. */
typedef struct {
    size_t head_dim;
    double norm_epsilon, rope_base;
    size_t latent_rope_dims; /* set for latent attention, where `head_dim` is not the config's */
    bool partial_rotary, yarn_means_longrope;
} dn_family_defaults;

void dn_read_float_type(dn_blueprint *blueprint);
/* The sizes, norm, activation and RoPE that all families share, and room for the layers. */
void dn_read_sizes(dn_blueprint *blueprint, dn_family_defaults defaults, size_t layers);
/* Those for a whole model, whose ends it binds. */
void dn_read_decoder(dn_blueprint *blueprint, dn_family_defaults defaults);
void dn_read_rope(dn_blueprint *blueprint, dn_family_defaults defaults);
/* Makes layers windowed as `layer_types` says, or without it from `first_layer` on, every
 * `period`. A window of 0 is none. */
void dn_read_windows(dn_blueprint *blueprint, size_t window, size_t first_layer, size_t period);
/* The number of experts and how many a token chooses, with a plain normalised softmax. */
void dn_read_routing(dn_blueprint *blueprint, const char *experts_key);

/* Naming weights (binding.c). Names follow the current layer's prefix. */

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
} dn_module;

/* A `row_step` of 0 is 1. */
dn_linear dn_bind_cut(dn_blueprint *blueprint, dn_module module, dn_cut cut);
/* `name`.weight and, with `bias`, `name`.bias. */
dn_linear dn_bind_linear(dn_blueprint *blueprint, const char *name, dn_purpose purpose, size_t rows,
                         size_t columns, bool bias);
dn_weight_id dn_bind_vector(dn_blueprint *blueprint, const char *name, dn_purpose purpose,
                            size_t length);
/* With the config's epsilon. */
dn_norm dn_bind_norm(dn_blueprint *blueprint, const char *name, size_t length);
bool dn_is_stored(const dn_blueprint *blueprint, const char *name);
/* Zeroed, or NULL after a failure. dn_blueprint_free knows the arrays that use this. */
void *dn_blueprint_array(dn_blueprint *blueprint, size_t count, size_t item_bytes);
/* Makes the model ready to use, and returns the first failure. */
dunlin_status dn_end_drawing(dn_blueprint *blueprint);

/* The usual blocks (blocks.c). Each is added to the end of the current layer. A *bare* one has its
 * shapes, and leaves its projections to be bound. */

/* Binds the embedding, the final norm and the head. */
void dn_bind_ends(dn_blueprint *blueprint);
/* The embedding or the head. */
dn_weight_id dn_bind_end(dn_blueprint *blueprint, const char *name, dn_weight_role role,
                         size_t rows);
void dn_bind_final_norm(dn_blueprint *blueprint, const char *name);

/* Makes it the current one, and sets the prefix. False past the last, or after a failure. */
bool dn_begin_layer(dn_blueprint *blueprint, size_t index);
dn_model_block *dn_add_block(dn_blueprint *blueprint, dn_block_kind kind);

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
/* Binds the router, and makes room for the experts. */
dn_experts_block *dn_add_bare_experts(dn_blueprint *blueprint, const char *router, bool bias);
/* The router and experts under `module`, stored one by one with the projections' `names` (gate, up,
 * down; NULL for the usual ones), or fused. */
dn_experts_block *dn_add_experts(dn_blueprint *blueprint, const char *module,
                                 const char *const *names, size_t width);

dn_mlp dn_bind_mlp(dn_blueprint *blueprint, const char *name, size_t width, bool bias);

#endif
