/* Gemma 1 and 3: a scaled embedding, and norms that add 1 to their weights. Gemma 3 also normalises
 * each block's output, and has two RoPEs. */
#include "families/models/gemma.h"

#include <math.h>

void dn_describe_gemma(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"head_dim", 256},
                                          {"num_key_value_heads", 16},
                                          {"max_position_embeddings", 8192},
                                          {"tie_word_embeddings", 1},
                                          {NULL}};
    blueprint->defaults = defaults;
    blueprint->sizes.norm_offset = 1;
    dn_read_decoder(blueprint, (dn_family_defaults){0});
    dn_require_layer_types(blueprint, DN_FULL_LAYERS);
    blueprint->model.embedding_scale = sqrtf((float)blueprint->model.width);
    /* The published configs say gelu, but the models were trained with its approximation. */
    dn_activation_kind kind = dn_read_activation(blueprint, "hidden_act", "gelu");
    blueprint->sizes.activation.kind = kind == DN_GELU ? DN_GELU_TANH : kind;
    bool bias = dn_read_flag(blueprint, "attention_bias", false);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_add_attention(blueprint, bias, bias);
        dn_add_mlp(blueprint, false);
    }
}

void dn_read_gemma(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    dn_fields *config = &blueprint->config;
    dn_read_decoder(blueprint, (dn_family_defaults){.ropes_by_layer_type = true});
    model->embedding_scale = sqrtf((float)model->width);
    model->logit_cap = (float)dn_field_number(config, "final_logit_softcapping", 0, 1e-9, 1e9);
    blueprint->sizes.activation.kind =
        dn_read_activation(blueprint, "hidden_activation", "gelu_pytorch_tanh");
    blueprint->mlp_norm = "pre_feedforward_layernorm.weight";
    size_t window = dn_read_count(blueprint, "sliding_window", 0);
    dn_read_windows(blueprint, window, 0, 1);
    size_t period = dn_read_size(blueprint, "sliding_window_pattern", 6);
    if (dn_json_get(config->object, "layer_types"))
        return;
    /* Taking the sliding layers for full ones would also give them the wrong RoPE. */
    if (!window && period > 1)
        dn_fields_fail(config, "sliding_window",
                       "sliding_window must be at least 1, since %s has sliding layers",
                       blueprint->model_type);
    for (size_t i = period - 1; i < model->layer_count && dn_drawing(blueprint); i += period)
        blueprint->windowed[i] = false;
}

void dn_describe_gemma3(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"vocab_size", 262208},
                                          {"num_hidden_layers", 26},
                                          {"max_position_embeddings", 131072},
                                          {"sliding_window", 4096},
                                          DN_GEMMA_DEFAULTS};
    blueprint->defaults = defaults;
    blueprint->sizes.norm_offset = 1;
    dn_read_gemma(blueprint);
    size_t D = blueprint->model.width, H = blueprint->sizes.head_dim;
    size_t full = dn_read_rope_of_type(blueprint, "full_attention", "rope_theta", H);
    size_t sliding =
        dn_read_rope_of_type(blueprint, "sliding_attention", "rope_local_base_freq", H);
    blueprint->sizes.attention_scale =
        (float)(1 / sqrt(dn_read_factor(blueprint, "query_pre_attn_scalar", 256)));
    bool bias = dn_read_flag(blueprint, "attention_bias", false);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_attention_block *block = dn_add_attention(blueprint, bias, bias);
        block->rope = block->window ? sliding : full;
        dn_bind_head_norms(blueprint, block);
        dn_last_branch(blueprint)->norm =
            dn_bind_norm(blueprint, "post_attention_layernorm.weight", D);
        dn_add_mlp(blueprint, false);
        dn_last_branch(blueprint)->norm =
            dn_bind_norm(blueprint, "post_feedforward_layernorm.weight", D);
    }
}
