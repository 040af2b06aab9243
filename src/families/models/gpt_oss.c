/* gpt-oss: attention sinks, alternating windows, and biased experts whose gate and up rows
 * alternate. */
#include "families/models/models.h"

static void add_experts(dn_blueprint *blueprint, size_t F)
{
    size_t E = blueprint->sizes.routing.experts, D = blueprint->model.width;
    dn_module gate_up = {"mlp.experts.gate_up_proj",
                         "mlp.experts.gate_up_proj_bias",
                         DN_TO_HIDDEN,
                         E,
                         2 * F,
                         D,
                         true};
    dn_module down = {
        "mlp.experts.down_proj", "mlp.experts.down_proj_bias", DN_FROM_HIDDEN, E, D, F, true};
    dn_experts_block *block = dn_add_bare_experts(blueprint, "mlp.router", true);
    for (size_t e = 0; e < E && dn_drawing(blueprint); e++) {
        dn_mlp *expert = &block->experts_E[e];
        expert->gate = dn_bind_cut(blueprint, gate_up, (dn_cut){e, 0, F, .row_step = 2});
        expert->up = dn_bind_cut(blueprint, gate_up, (dn_cut){e, 1, F, .row_step = 2});
        expert->down = dn_bind_cut(blueprint, down, (dn_cut){e, .rows = D});
    }
}

void dn_describe_gpt_oss(dn_blueprint *blueprint)
{
    /* Without either key transformers assumes a YaRN, which a plain RoPE must not stand in for. */
    if (!json_object_object_get_ex(blueprint->config.object, "rope_scaling", NULL))
        dn_field_require(&blueprint->config, "rope_parameters");
    dn_read_decoder(
        blueprint, (dn_family_defaults){.head_dim = 64, .norm_epsilon = 1e-5, .rope_base = 150000});
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 128), 0, 2);
    /* A softmax over the chosen logits is the normalised softmax over all. */
    dn_read_routing(blueprint, "num_local_experts");
    blueprint->sizes.activation = (dn_activation){
        DN_CLAMPED_SWIGLU, (float)dn_field_number(&blueprint->config, "swiglu_limit", 7, 0, 1e30)};
    bool bias = dn_field_bool(&blueprint->config, "attention_bias", true);
    size_t F = dn_read_size(blueprint, "intermediate_size", 0);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_attention_block *block = dn_add_attention(blueprint, bias, bias);
        block->sinks_N =
            dn_bind_vector(blueprint, "self_attn.sinks", DN_BY_ROWS(DN_WEIGHT_BIAS), block->heads);
        add_experts(blueprint, F);
    }
}
