/* GLM-4.5 to 4.7: ordinary attention with partial rotation, then DeepSeek-V3's experts. */
#include "families/models/models.h"

static const dn_default DEFAULTS[] = {{"num_key_value_heads", 8},
                                      {"max_position_embeddings", 131072},
                                      {"rms_norm_eps", 1e-5},
                                      {"partial_rotary_factor", 0.5},
                                      {"n_group", 1},
                                      {"topk_group", 1},
                                      {"routed_scaling_factor", 1},
                                      {"first_k_dense_replace", 1},
                                      {NULL}};

static void add_layer(dn_blueprint *blueprint, dn_deepseek_experts experts)
{
    bool bias = dn_read_flag(blueprint, "attention_bias", false);
    dn_attention_block *block = dn_add_attention(blueprint, bias, false);
    if (dn_read_flag(blueprint, "use_qk_norm", false))
        dn_bind_head_norms(blueprint, block);
    dn_add_deepseek_feed_forward(blueprint, experts);
}

void dn_describe_glm4_moe(dn_blueprint *blueprint)
{
    dn_family_defaults partial = {.partial_rotary = true};
    blueprint->defaults = DEFAULTS;
    if (blueprint->target)
        dn_read_sizes(blueprint, partial, 1);
    else
        dn_read_decoder(blueprint, partial);
    dn_deepseek_experts experts = dn_read_deepseek_experts(blueprint, true);
    if (blueprint->target) {
        if (dn_begin_prediction(blueprint, &dn_deepseek_prediction))
            add_layer(blueprint, experts);
        return;
    }
    dn_require_layer_types(blueprint, DN_FULL_LAYERS);
    dn_skip_prediction(blueprint, &dn_deepseek_prediction);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++)
        add_layer(blueprint, experts);
}
