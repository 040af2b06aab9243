/* Llama 4: attention within chunks, between layers without RoPE that see everything, and experts
 * whose share scales their input. */
#include "families/models/models.h"

static const char CHUNK_KEY[] = "attention_chunk_size";
static const dn_default DEFAULTS[] = {{"vocab_size", 202048},
                                      {"hidden_size", 5120},
                                      {"intermediate_size", 8192},
                                      {"intermediate_size_mlp", 16384},
                                      {"num_hidden_layers", 48},
                                      {"num_attention_heads", 40},
                                      {"num_key_value_heads", 8},
                                      {"head_dim", 128},
                                      {"max_position_embeddings", 131072},
                                      {"rms_norm_eps", 1e-5},
                                      {"rope_theta", 5e5},
                                      {"num_local_experts", 16},
                                      {"num_experts_per_tok", 1},
                                      {NULL}};

static dn_query_growth read_growth(dn_blueprint *blueprint)
{
    /* Meta's configs have a 4 for true. */
    json_object *tuning = dn_json_get(blueprint->config.object, "attn_temperature_tuning");
    if (tuning && !json_object_get_boolean(tuning))
        return (dn_query_growth){0};
    float rate = (float)dn_field_number(&blueprint->config, "attn_scale", 0.1, 0, 1e6);
    return (dn_query_growth){rate, 1, (uint32_t)dn_read_size(blueprint, "floor_scale", 8192)};
}

/* Only a null means that there are no chunks. */
static size_t read_chunk(dn_blueprint *blueprint)
{
    return dn_is_null(blueprint, CHUNK_KEY) ? 0 : dn_read_size(blueprint, CHUNK_KEY, 8192);
}

static void add_attention(dn_blueprint *blueprint)
{
    bool bias = dn_read_flag(blueprint, "attention_bias", false);
    bool has_rope = dn_layer_has_rope(blueprint);
    dn_attention_block *block = dn_add_attention(blueprint, bias, bias);
    size_t chunk = read_chunk(blueprint);
    block->chunked = dn_layer_is(blueprint, "layer_types", "chunked_attention", "full_attention",
                                 has_rope && chunk);
    block->window = block->chunked ? chunk : 0;
    if (block->chunked && !chunk)
        dn_fields_fail(&blueprint->config, CHUNK_KEY,
                       "layer_types has chunked_attention, but %s is null", CHUNK_KEY);
    if (!has_rope) {
        block->rope = dn_no_rope(blueprint);
        block->growth = read_growth(blueprint);
    } else if (dn_read_flag(blueprint, "use_qk_norm", true)) {
        /* It comes after RoPE, but without a weight the order makes no difference. */
        block->query_norm = dn_weightless_norm(blueprint, "self_attn.q_norm", block->head_dim);
        block->key_norm = dn_weightless_norm(blueprint, "self_attn.k_norm", block->head_dim);
    }
}

static bool is_sparse(dn_blueprint *blueprint, size_t layer)
{
    if (dn_field_array(&blueprint->config, "moe_layers"))
        return blueprint->listed[layer];
    return (layer + 1) % dn_read_size(blueprint, "interleave_moe_layer_step", 1) == 0;
}

static void add_experts(dn_blueprint *blueprint)
{
    size_t F = dn_read_size(blueprint, "intermediate_size", 0);
    dn_experts_block *block = dn_add_bare_experts(blueprint, "feed_forward.router", false);
    block->scales_input = true;
    dn_bind_experts(blueprint, block, "feed_forward.experts", NULL, F);
    block->shared = dn_bind_mlp(blueprint, "feed_forward.shared_expert", F, false);
}

void dn_describe_llama4(dn_blueprint *blueprint)
{
    blueprint->defaults = DEFAULTS;
    dn_read_decoder(blueprint, (dn_family_defaults){0});
    blueprint->model.ropes[0].interleaved = true;
    dn_read_routing(blueprint, "num_local_experts");
    dn_read_listed_layers(blueprint, "moe_layers");
    blueprint->sizes.routing.sigmoid = true;
    blueprint->sizes.routing.normalize = false;
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        add_attention(blueprint);
        if (is_sparse(blueprint, i)) {
            add_experts(blueprint);
            continue;
        }
        dn_mlp *mlp = dn_add_bare_mlp(blueprint);
        *mlp = dn_bind_mlp(blueprint, "feed_forward",
                           dn_read_size(blueprint, "intermediate_size_mlp", 0), false);
    }
}
