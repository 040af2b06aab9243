/* Phi-3, 3.5 and 4-mini: Llama with fused projections, partial rotation and LongRoPE. */
#include "families/family.h"

void dn_describe_phi3(dn_blueprint *blueprint)
{
    dn_read_decoder(blueprint, (dn_family_defaults){.norm_epsilon = 1e-5,
                                                    .partial_rotary = true,
                                                    .yarn_means_longrope = true});
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 0), 0, 1);
    const dn_model *model = &blueprint->model;
    size_t D = model->width, F = dn_read_size(blueprint, "intermediate_size", 0);
    size_t NH = model->heads * model->head_dim, KH = model->kv_heads * model->head_dim;
    dn_module qkv = {"self_attn.qkv_proj.weight", .rows = NH + 2 * KH, .columns = D};
    dn_module gate_up = {"mlp.gate_up_proj.weight", .rows = 2 * F, .columns = D};
    dn_layer *layer;
    for (size_t i = 0; (layer = dn_begin_layer(blueprint, i)); i++) {
        dn_bind_cut(blueprint, &layer->heads.query, qkv, (dn_cut){.rows = NH});
        dn_bind_cut(blueprint, &layer->heads.key, qkv, (dn_cut){.first_row = NH, .rows = KH});
        dn_bind_cut(blueprint, &layer->heads.value, qkv,
                    (dn_cut){.first_row = NH + KH, .rows = KH});
        dn_bind_linear(blueprint, &layer->output, "self_attn.o_proj", D, NH, false);
        blueprint->part = DN_PART_MLP;
        dn_bind_cut(blueprint, &layer->mlp.gate, gate_up, (dn_cut){.rows = F});
        dn_bind_cut(blueprint, &layer->mlp.up, gate_up, (dn_cut){.first_row = F, .rows = F});
        dn_bind_linear(blueprint, &layer->mlp.down, "mlp.down_proj", D, F, false);
    }
}
