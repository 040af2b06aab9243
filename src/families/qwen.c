/* Qwen2 and 2.5, Qwen3 and Qwen3-MoE. */
#include "families/family.h"

static void read_qwen(dn_blueprint *blueprint, size_t head_dim, size_t first_windowed_layer)
{
    dn_read_decoder(blueprint, (dn_family_defaults){.head_dim = head_dim});
    bool sliding = dn_field_bool(&blueprint->config, "use_sliding_window", false);
    dn_read_windows(blueprint, sliding ? dn_read_count(blueprint, "sliding_window", 4096) : 0,
                    first_windowed_layer, 1);
    if (dn_json_get(blueprint->config.object, "dual_chunk_attention_config"))
        dn_refuse(blueprint, "dual_chunk_attention_config",
                  "dual_chunk_attention_config is not supported; override it with null to run "
                  "within the original context");
}

static void add_qwen3_attention(dn_blueprint *blueprint)
{
    bool bias = dn_field_bool(&blueprint->config, "attention_bias", false);
    dn_bind_head_norms(blueprint, dn_add_attention(blueprint, bias, bias));
}

void dn_describe_qwen2(dn_blueprint *blueprint)
{
    read_qwen(blueprint, 0, dn_read_count(blueprint, "max_window_layers", 28));
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_add_attention(blueprint, true, false);
        dn_add_mlp(blueprint, false);
    }
}

void dn_describe_qwen3(dn_blueprint *blueprint)
{
    read_qwen(blueprint, 128, dn_read_count(blueprint, "max_window_layers", 28));
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        add_qwen3_attention(blueprint);
        dn_add_mlp(blueprint, false);
    }
}

static bool lists(json_object *list, size_t index)
{
    for (size_t i = 0; i < dn_json_length(list); i++)
        if (json_object_get_int64(json_object_array_get_idx(list, i)) == (int64_t)index)
            return true;
    return false;
}

void dn_describe_qwen3_moe(dn_blueprint *blueprint)
{
    dn_fields *config = &blueprint->config;
    read_qwen(blueprint, 0, 0);
    bool renamed = !dn_json_get(config->object, "num_experts") &&
                   dn_json_get(config->object, "num_local_experts");
    dn_read_routing(blueprint, renamed ? "num_local_experts" : "num_experts");
    blueprint->sizes.routing.normalize = dn_field_bool(config, "norm_topk_prob", false);
    size_t F = dn_read_size(blueprint, "moe_intermediate_size", 0);
    size_t period = dn_read_size(blueprint, "decoder_sparse_step", 1);
    json_object *dense_layers = dn_field_array(config, "mlp_only_layers");
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        add_qwen3_attention(blueprint);
        if ((i + 1) % period == 0 && !lists(dense_layers, i))
            dn_add_experts(blueprint, "mlp", NULL, F);
        else
            dn_add_mlp(blueprint, false);
    }
}
