/* Granite: Llama with four constant factors, and in some models experts or fused projections. */
#include "families/models/models.h"

static void read_granite(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    dn_read_decoder(blueprint, (dn_family_defaults){0});
    dn_require_layer_types(blueprint, DN_FULL_LAYERS);
    model->embedding_scale = (float)dn_read_factor(blueprint, "embedding_multiplier", 1);
    blueprint->sizes.attention_scale = (float)dn_read_factor(blueprint, "attention_multiplier", 1);
    blueprint->sizes.branch_scale = (float)dn_read_factor(blueprint, "residual_multiplier", 1);
    dn_scale_logits(blueprint, 1 / dn_read_factor(blueprint, "logits_scaling", 1));
}

static dn_attention_block *add_attention(dn_blueprint *blueprint)
{
    bool bias = dn_read_flag(blueprint, "attention_bias", false);
    return dn_add_attention(blueprint, bias, bias);
}

static dn_experts_block *add_experts(dn_blueprint *blueprint)
{
    size_t F = dn_read_size(blueprint, "intermediate_size", 0);
    /* transformers 5 has names of its own for them. */
    bool renamed = dn_is_stored(blueprint, "block_sparse_moe.router.weight");
    dn_experts_block *block = dn_add_bare_experts(
        blueprint, renamed ? "block_sparse_moe.router" : "block_sparse_moe.router.layer", false);
    if (renamed)
        dn_bind_experts(blueprint, block, "block_sparse_moe.experts", NULL, F);
    else
        dn_bind_stacked_experts(blueprint, block, "block_sparse_moe.input_linear.weight",
                                "block_sparse_moe.output_linear.weight", F);
    return block;
}

void dn_describe_granite(dn_blueprint *blueprint)
{
    read_granite(blueprint);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        add_attention(blueprint);
        dn_add_mlp(blueprint, dn_read_flag(blueprint, "mlp_bias", false));
    }
}

void dn_describe_granitemoe(dn_blueprint *blueprint)
{
    read_granite(blueprint);
    dn_read_routing(blueprint, "num_local_experts");
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        add_attention(blueprint);
        add_experts(blueprint);
    }
}

void dn_describe_granitemoehybrid(dn_blueprint *blueprint)
{
    dn_fields *config = &blueprint->config;
    /* Without the list, every layer is Mamba's. */
    dn_field_require(config, "layer_types");
    dn_require_value(blueprint, "position_embedding_type", "rope, nope");
    dn_require_value(blueprint, "normalization_function", "rmsnorm");
    read_granite(blueprint);
    bool has_rope = dn_is_listed("rope", dn_field_string(config, "position_embedding_type", ""));
    bool sparse = dn_read_count(blueprint, "num_local_experts", 8) > 0;
    if (sparse)
        dn_read_routing(blueprint, "num_local_experts");
    size_t F = dn_read_size(blueprint, "shared_intermediate_size", 1024);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_layer_is(blueprint, "layer_types", DN_FULL_LAYERS, "", true);
        dn_attention_block *block = add_attention(blueprint);
        if (!has_rope)
            block->rope = dn_no_rope(blueprint);
        dn_mlp *mlp = sparse ? &add_experts(blueprint)->shared : dn_add_bare_mlp(blueprint);
        *mlp = dn_bind_fused_mlp(blueprint, "shared_mlp.input_linear.weight",
                                 "shared_mlp.output_linear.weight", F);
    }
}
