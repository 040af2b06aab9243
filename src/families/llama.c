/* Llama, and Mistral and Mixtral, which add a sliding window and experts to it. */
#include "families/family.h"

static void bind_dense_layers(dn_blueprint *blueprint, bool attention_bias, bool mlp_bias)
{
    size_t F = dn_read_size(blueprint, "intermediate_size", 0);
    dn_layer *layer;
    for (size_t i = 0; (layer = dn_begin_layer(blueprint, i)); i++) {
        dn_bind_attention(blueprint, layer, attention_bias, attention_bias);
        dn_bind_mlp(blueprint, &layer->mlp, "mlp", F, mlp_bias);
    }
}

void dn_describe_llama(dn_blueprint *blueprint)
{
    dn_read_decoder(blueprint, (dn_family_defaults){0});
    bind_dense_layers(blueprint, dn_field_bool(&blueprint->config, "attention_bias", false),
                      dn_field_bool(&blueprint->config, "mlp_bias", false));
}

void dn_describe_mistral(dn_blueprint *blueprint)
{
    dn_read_decoder(blueprint, (dn_family_defaults){0});
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 4096), 0, 1);
    bind_dense_layers(blueprint, false, false);
}

void dn_describe_mixtral(dn_blueprint *blueprint)
{
    static const char *const projections[] = {"w1", "w3", "w2"};
    dn_read_decoder(blueprint, (dn_family_defaults){.norm_epsilon = 1e-5, .rope_base = 1e6});
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 0), 0, 1);
    dn_read_routing(blueprint, "num_local_experts");
    size_t F = dn_read_size(blueprint, "intermediate_size", 0);
    dn_layer *layer;
    for (size_t i = 0; (layer = dn_begin_layer(blueprint, i)); i++) {
        dn_bind_attention(blueprint, layer, false, false);
        /* transformers 5 renames the block when it saves the experts fused. */
        const char *block = dn_is_stored(blueprint, "mlp.gate.weight") ? "mlp" : "block_sparse_moe";
        dn_bind_experts(blueprint, layer, block, projections, F);
    }
}
