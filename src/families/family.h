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

/* A stored linear module, or with `experts` a stack of them. */
typedef struct {
    const char *weight, *bias; /* tensor names; `bias` may be NULL */
    size_t experts, rows, columns;
    bool input_major; /* stored as [columns, rows] */
    bool stays_float; /* is never kept quantised */
} dn_module;

void dn_bind_cut(dn_blueprint *blueprint, dn_linear *linear, dn_module module, dn_cut cut);
/* `name`.weight and, with `bias`, `name`.bias. */
void dn_bind_linear(dn_blueprint *blueprint, dn_linear *linear, const char *name, size_t rows,
                    size_t columns, bool bias);
void dn_bind_vector(dn_blueprint *blueprint, const float **vector, const char *name, size_t length);
bool dn_is_stored(const dn_blueprint *blueprint, const char *name);
/* Zeroed, or NULL after a failure. dn_blueprint_free knows the arrays that use this. */
void *dn_blueprint_array(dn_blueprint *blueprint, size_t count, size_t item_bytes);

/* The usual blocks (blocks.c). */

/* Binds the embedding, the final norm and the head. */
void dn_bind_ends(dn_blueprint *blueprint);
/* Sets the prefix and binds the two norms. NULL past the last layer, or after a failure. */
dn_layer *dn_begin_layer(dn_blueprint *blueprint, size_t index);
/* Binds them under the prefix that is set. */
void dn_bind_layer_norms(dn_blueprint *blueprint, dn_layer *layer);
/* Queries, keys and values are made from `inputs` values. */
void dn_bind_wide_attention(dn_blueprint *blueprint, dn_layer *layer, size_t inputs, bool qkv_bias,
                            bool output_bias);
void dn_bind_head_norms(dn_blueprint *blueprint, dn_layer *layer);
void dn_bind_attention(dn_blueprint *blueprint, dn_layer *layer, bool qkv_bias, bool output_bias);
void dn_bind_mlp(dn_blueprint *blueprint, dn_mlp *mlp, const char *name, size_t width, bool bias);
/* Binds the router and makes room for the experts. False after a failure. */
bool dn_bind_router(dn_blueprint *blueprint, dn_layer *layer, const char *name, bool bias);
/* The router and experts under `block`, stored one by one with the projections' `names` (gate, up,
 * down; NULL for the usual ones), or fused. */
void dn_bind_experts(dn_blueprint *blueprint, dn_layer *layer, const char *block,
                     const char *const *names, size_t width);

#endif
