/* Qwen2 and 2.5, Qwen3 and Qwen3-MoE, and the text of their VL models. */
#include "families/models/models.h"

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

static void describe_qwen2(dn_blueprint *blueprint, const dn_default *defaults)
{
    blueprint->defaults = defaults;
    read_qwen(blueprint, 0, dn_read_count(blueprint, "max_window_layers", 28));
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_add_attention(blueprint, true, false);
        dn_add_mlp(blueprint, false);
    }
}

void dn_describe_qwen2(dn_blueprint *blueprint)
{
    /* A wrapper's text_config leaves out what equals these. */
    static const dn_default defaults[] = {{"vocab_size", 151936},
                                          {"hidden_size", 4096},
                                          {"intermediate_size", 22016},
                                          {"num_hidden_layers", 32},
                                          {"num_attention_heads", 32},
                                          {"max_position_embeddings", 32768},
                                          {NULL}};
    describe_qwen2(blueprint, blueprint->is_wrapped ? defaults : NULL);
}

void dn_describe_qwen2_vl(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {
        {"num_key_value_heads", 8}, {"max_position_embeddings", 32768}, {"rms_norm_eps", 1e-5},
        {"rope_theta", 1e6},        {"max_window_layers", 80},          {NULL}};
    describe_qwen2(blueprint, defaults);
}

/* Qwen2, with a prediction layer of its own design. */
void dn_describe_mimo(dn_blueprint *blueprint)
{
    dn_describe_qwen2(blueprint);
    dn_set_prefix(blueprint, "");
    dn_skip_tensors(blueprint, "mtp_layers.", "a multi-token-prediction layer, which is not run");
}

void dn_describe_qwen3(dn_blueprint *blueprint)
{
    read_qwen(blueprint, 128, dn_read_count(blueprint, "max_window_layers", 28));
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        add_qwen3_attention(blueprint);
        dn_add_mlp(blueprint, false);
    }
}

void dn_describe_qwen3_moe(dn_blueprint *blueprint)
{
    read_qwen(blueprint, 0, 0);
    dn_read_qwen_routing(blueprint);
    blueprint->sizes.routing.normalize = dn_read_flag(blueprint, "norm_topk_prob", false);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        add_qwen3_attention(blueprint);
        dn_add_qwen_feed_forward(blueprint);
    }
}

static const dn_default QWEN3_VL[] = {
    {"max_position_embeddings", 128000}, {"rope_theta", 5e5}, {"norm_topk_prob", 1}, {NULL}};

void dn_describe_qwen3_vl(dn_blueprint *blueprint)
{
    blueprint->defaults = QWEN3_VL;
    dn_describe_qwen3(blueprint);
}

void dn_describe_qwen3_vl_moe(dn_blueprint *blueprint)
{
    blueprint->defaults = QWEN3_VL;
    dn_require_value(blueprint, "norm_topk_prob", "true");
    dn_describe_qwen3_moe(blueprint);
}
