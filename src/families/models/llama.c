/* Llama and its near relatives: SmolLM3 leaves RoPE out of some layers, and Mistral and Mixtral
 * add a sliding window and experts. */
#include "families/models/models.h"

static void add_dense_layers(dn_blueprint *blueprint, bool attention_bias, bool mlp_bias)
{
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_add_attention(blueprint, attention_bias, attention_bias);
        dn_add_mlp(blueprint, mlp_bias);
    }
}

void dn_describe_llama(dn_blueprint *blueprint)
{
    /* A wrapper's text_config leaves out what equals these. */
    static const dn_default defaults[] = {{"vocab_size", 32000},        {"hidden_size", 4096},
                                          {"intermediate_size", 11008}, {"num_hidden_layers", 32},
                                          {"num_attention_heads", 32},  {NULL}};
    blueprint->defaults = blueprint->is_wrapped ? defaults : NULL;
    dn_read_decoder(blueprint, (dn_family_defaults){0});
    dn_require_layer_types(blueprint, DN_FULL_LAYERS);
    add_dense_layers(blueprint, dn_read_flag(blueprint, "attention_bias", false),
                     dn_read_flag(blueprint, "mlp_bias", false));
}

void dn_describe_smollm3(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"num_key_value_heads", 4},
                                          {"max_position_embeddings", 32768},
                                          {"rope_theta", 2e6},
                                          {"tie_word_embeddings", 1},
                                          {NULL}};
    blueprint->defaults = defaults;
    dn_read_decoder(blueprint, (dn_family_defaults){0});
    bool bias = dn_read_flag(blueprint, "attention_bias", false);
    size_t window = dn_read_flag(blueprint, "use_sliding_window", false)
                        ? dn_read_count(blueprint, "sliding_window", 0)
                        : 0;
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_attention_block *block = dn_add_attention(blueprint, bias, bias);
        bool has_rope = dn_layer_has_rope(blueprint);
        if (!has_rope)
            block->rope = dn_no_rope(blueprint);
        block->window = dn_layer_window(blueprint, window, window && !has_rope);
        dn_add_mlp(blueprint, dn_read_flag(blueprint, "mlp_bias", false));
    }
}

/* Llama 3.2 Vision. Without an image, its layers of cross-attention do nothing. */
void dn_describe_mllama(dn_blueprint *blueprint)
{
    enum { IMAGE_TOKENS = 8 };
    static const char key[] = "cross_attention_layers";
    dn_model *model = &blueprint->model;
    dn_field_require(&blueprint->config, key);
    dn_read_decoder(blueprint, (dn_family_defaults){.norm_epsilon = 1e-5, .rope_base = 5e5});
    if (dn_drawing(blueprint))
        blueprint->sources[model->embedding].site.rows += IMAGE_TOKENS;
    dn_read_listed_layers(blueprint, key);
    dn_require_layer_types(blueprint, DN_FULL_LAYERS);
    size_t kept = 0;
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        if (blueprint->listed[i]) {
            dn_skip_tensors(blueprint, "", "it attends to images");
            continue;
        }
        blueprint->layer = kept++;
        dn_add_attention(blueprint, false, false);
        dn_add_mlp(blueprint, false);
    }
    if (!kept)
        dn_fields_fail(&blueprint->config, key, "%s leaves no layer for text", key);
    if (dn_drawing(blueprint))
        model->layer_count = kept;
}

void dn_describe_mistral(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"vocab_size", 32000},
                                          {"hidden_size", 4096},
                                          {"intermediate_size", 14336},
                                          {"num_hidden_layers", 32},
                                          {"num_attention_heads", 32},
                                          {"num_key_value_heads", 8},
                                          {"max_position_embeddings", 131072},
                                          {NULL}};
    blueprint->defaults = blueprint->is_wrapped ? defaults : NULL;
    dn_read_decoder(blueprint, (dn_family_defaults){0});
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 4096), 0, 1);
    add_dense_layers(blueprint, false, false);
}

void dn_describe_ministral3(dn_blueprint *blueprint)
{
    /* Without either key transformers assumes a YaRN, which a plain RoPE must not stand in for. */
    if (!dn_json_get(blueprint->config.object, "rope_scaling"))
        dn_field_require(&blueprint->config, "rope_parameters");
    dn_read_decoder(blueprint, (dn_family_defaults){
                                   .head_dim = 128, .norm_epsilon = 1e-5, .grows_queries = true});
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 0), 0, 1);
    dn_query_growth growth = dn_read_query_growth(blueprint);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_add_attention(blueprint, false, false)->growth = growth;
        dn_add_mlp(blueprint, false);
    }
}

void dn_describe_mixtral(dn_blueprint *blueprint)
{
    dn_read_decoder(blueprint, (dn_family_defaults){.norm_epsilon = 1e-5, .rope_base = 1e6});
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 0), 0, 1);
    dn_read_routing(blueprint, "num_local_experts");
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        const char *module;
        dn_add_attention(blueprint, false, false);
        dn_add_mixtral_experts(blueprint, &module);
    }
}
