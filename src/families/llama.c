/* Llama, and Mistral and Mixtral, which add a sliding window and experts to it. */
#include "families/family.h"

static void add_dense_layers(dn_blueprint *blueprint, bool attention_bias, bool mlp_bias)
{
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_add_attention(blueprint, attention_bias, attention_bias);
        dn_add_mlp(blueprint, mlp_bias);
    }
}

void dn_describe_llama(dn_blueprint *blueprint)
{
    dn_read_decoder(blueprint, (dn_family_defaults){0});
    add_dense_layers(blueprint, dn_field_bool(&blueprint->config, "attention_bias", false),
                     dn_field_bool(&blueprint->config, "mlp_bias", false));
}

void dn_describe_mistral(dn_blueprint *blueprint)
{
    dn_read_decoder(blueprint, (dn_family_defaults){0});
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 4096), 0, 1);
    add_dense_layers(blueprint, false, false);
}

void dn_describe_mixtral(dn_blueprint *blueprint)
{
    static const char *const projections[] = {"w1", "w3", "w2"};
    dn_read_decoder(blueprint, (dn_family_defaults){.norm_epsilon = 1e-5, .rope_base = 1e6});
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 0), 0, 1);
    dn_read_routing(blueprint, "num_local_experts");
    size_t F = dn_read_size(blueprint, "intermediate_size", 0);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_add_attention(blueprint, false, false);
        /* transformers 5 renames the module when it saves the experts fused. */
        const char *module =
            dn_is_stored(blueprint, "mlp.gate.weight") ? "mlp" : "block_sparse_moe";
        dn_add_experts(blueprint, module, projections, F);
    }
}
