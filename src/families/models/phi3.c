/* Phi-3, 3.5 and 4-mini: Llama with fused projections, partial rotation and LongRoPE. */
#include "families/models/models.h"

void dn_describe_phi3(dn_blueprint *blueprint)
{
    dn_read_decoder(blueprint, (dn_family_defaults){.norm_epsilon = 1e-5,
                                                    .partial_rotary = true,
                                                    .yarn_means_longrope = true});
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 0), 0, 1);
    const dn_layer_sizes *sizes = &blueprint->sizes;
    size_t D = blueprint->model.width, F = dn_read_size(blueprint, "intermediate_size", 0);
    size_t NH = sizes->heads * sizes->head_dim, KH = sizes->kv_heads * sizes->head_dim;
    dn_module qkv = {"self_attn.qkv_proj.weight", NULL, DN_TO_HEADS, 0, NH + 2 * KH, D};
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_add_attention_norm(blueprint);
        dn_attention_block *block = dn_add_bare_attention(blueprint);
        block->query = dn_bind_cut(blueprint, qkv, (dn_cut){.rows = NH});
        block->key = dn_bind_cut(blueprint, qkv, (dn_cut){.first_row = NH, .rows = KH});
        block->value = dn_bind_cut(blueprint, qkv, (dn_cut){.first_row = NH + KH, .rows = KH});
        block->output = dn_bind_linear(blueprint, "self_attn.o_proj", DN_FROM_HEADS, D, NH, false);
        dn_mlp *mlp = dn_add_bare_mlp(blueprint);
        *mlp = dn_bind_fused_mlp(blueprint, "mlp.gate_up_proj.weight", "mlp.down_proj.weight", F);
    }
}
