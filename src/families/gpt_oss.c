/* gpt-oss: attention sinks, alternating windows, and biased experts whose gate and up rows
 * alternate. */
#include "families/family.h"

static void bind_experts(dn_blueprint *blueprint, dn_layer *layer, size_t F)
{
    size_t E = blueprint->model.routing.experts, D = blueprint->model.width;
    dn_module gate_up = {
        "mlp.experts.gate_up_proj", "mlp.experts.gate_up_proj_bias", E, 2 * F, D, true};
    dn_module down = {"mlp.experts.down_proj", "mlp.experts.down_proj_bias", E, D, F, true};
    if (!dn_bind_router(blueprint, layer, "mlp.router", true))
        return;
    for (size_t e = 0; e < E && dn_drawing(blueprint); e++) {
        dn_mlp *expert = &layer->experts_E[e];
        dn_bind_cut(blueprint, &expert->gate, gate_up, (dn_cut){e, 0, F, .row_step = 2});
        dn_bind_cut(blueprint, &expert->up, gate_up, (dn_cut){e, 1, F, .row_step = 2});
        dn_bind_cut(blueprint, &expert->down, down, (dn_cut){e, .rows = D});
    }
}

void dn_describe_gpt_oss(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    /* Without either key transformers assumes a YaRN, which a plain RoPE must not stand in for. */
    if (!json_object_object_get_ex(blueprint->config.object, "rope_scaling", NULL))
        dn_field_require(&blueprint->config, "rope_parameters");
    dn_read_decoder(
        blueprint, (dn_family_defaults){.head_dim = 64, .norm_epsilon = 1e-5, .rope_base = 150000});
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 128), 0, 2);
    /* A softmax over the chosen logits is the normalised softmax over all. */
    dn_read_routing(blueprint, "num_local_experts");
    model->activation = (dn_activation){
        DN_CLAMPED_SWIGLU, (float)dn_field_number(&blueprint->config, "swiglu_limit", 7, 0, 1e30)};
    bool bias = dn_field_bool(&blueprint->config, "attention_bias", true);
    size_t F = dn_read_size(blueprint, "intermediate_size", 0);
    dn_layer *layer;
    for (size_t i = 0; (layer = dn_begin_layer(blueprint, i)); i++) {
        dn_bind_attention(blueprint, layer, bias, bias);
        dn_bind_vector(blueprint, &layer->heads.sinks_N, "self_attn.sinks", model->heads);
        bind_experts(blueprint, layer, F);
    }
}
