/* DeepSeek-V2 to V3.2 and R1, Kimi-K2, GLM-4.7-Flash and GLM-5: latent attention, which the newest
 * make sparse, then routed and shared experts. */
#include "families/models/models.h"

typedef enum { V2, V3, SPARSE } generation;

static const char SPARSE_LAYERS[] = "indexed_attention, deepseek_sparse_attention, " DN_FULL_LAYERS;

static bool reuses_choice(dn_blueprint *blueprint)
{
    static const char pattern_key[] = "index_topk_pattern";
    dn_fields *config = &blueprint->config;
    size_t layer = blueprint->layer;
    size_t period = dn_max(dn_read_count(blueprint, "index_topk_freq", 1), 1);
    size_t offset = dn_read_count(blueprint, "index_skip_topk_offset", 2);
    bool reuses = layer >= offset && (layer + 1 - offset) % period != 0;
    const char *letters = dn_json_text(config->object, pattern_key);
    if (!letters)
        reuses = dn_layer_is(blueprint, pattern_key, "shared", "full", reuses);
    else if (strspn(letters, "FS") < blueprint->model.layer_count)
        dn_fields_fail(config, pattern_key, "%s must have an F or an S for each layer",
                       pattern_key);
    else
        reuses = letters[layer] == 'S';
    reuses = dn_layer_is(blueprint, "indexer_types", "shared", "full", reuses);
    if (reuses && layer == 0)
        dn_fields_fail(config, "indexer_types",
                       "indexer_types shares the first layer's indexer, but none comes before it");
    return reuses;
}

static void describe(dn_blueprint *blueprint, generation kind)
{
    if (kind != SPARSE && dn_json_get(blueprint->config.object, "index_topk"))
        dn_refuse(blueprint, "index_topk",
                  "index_topk asks for sparse attention, which %s lacks; the model_type for it is "
                  "deepseek_v32",
                  blueprint->model_type);
    dn_latent_block shape;
    if (blueprint->target)
        dn_read_sizes(blueprint, dn_read_latent(blueprint, &shape), 1);
    else
        dn_read_decoder(blueprint, dn_read_latent(blueprint, &shape));
    blueprint->model.ropes[0].interleaved = dn_read_flag(blueprint, "rope_interleave", true);
    if (kind == SPARSE)
        dn_read_indexer(blueprint, &shape);
    dn_deepseek_experts experts = dn_read_deepseek_experts(blueprint, kind != V2);
    if (blueprint->target) {
        if (dn_begin_prediction(blueprint, &dn_deepseek_prediction)) {
            dn_add_latent_attention(blueprint, &shape);
            dn_add_deepseek_feed_forward(blueprint, experts);
        }
        return;
    }
    dn_require_layer_types(blueprint, kind == SPARSE ? SPARSE_LAYERS : DN_FULL_LAYERS);
    dn_skip_prediction(blueprint, &dn_deepseek_prediction);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        shape.indexer.reuses = kind == SPARSE && reuses_choice(blueprint);
        dn_add_latent_attention(blueprint, &shape);
        dn_add_deepseek_feed_forward(blueprint, experts);
    }
}

void dn_describe_deepseek_v2(dn_blueprint *blueprint)
{
    describe(blueprint, V2);
}

void dn_describe_deepseek_v3(dn_blueprint *blueprint)
{
    describe(blueprint, V3);
}

void dn_describe_deepseek_v32(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"max_position_embeddings", 163840},
                                          {"index_n_heads", 64},
                                          {"n_group", 8},
                                          {"topk_group", 4},
                                          {NULL}};
    blueprint->defaults = defaults;
    describe(blueprint, SPARSE);
}

void dn_describe_glm4_moe_lite(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"max_position_embeddings", 202752},
                                          {"rms_norm_eps", 1e-5},
                                          {"q_lora_rank", 768},
                                          {"qk_nope_head_dim", 192},
                                          {"v_head_dim", 256},
                                          {"n_group", 1},
                                          {"topk_group", 1},
                                          {"routed_scaling_factor", 1.8},
                                          {"first_k_dense_replace", 1},
                                          {NULL}};
    blueprint->defaults = defaults;
    describe(blueprint, V3);
}

void dn_describe_glm_moe_dsa(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"max_position_embeddings", 202752},
                                          {"rms_norm_eps", 1e-5},
                                          {"q_lora_rank", 2048},
                                          {"qk_nope_head_dim", 192},
                                          {"v_head_dim", 256},
                                          {"n_group", 1},
                                          {"topk_group", 1},
                                          {"index_n_heads", 32},
                                          {"indexer_rope_interleave", 1},
                                          {NULL}};
    blueprint->defaults = defaults;
    describe(blueprint, SPARSE);
}
