/* SigLIP, the tower of Idefics3 and Gemma 3: square tiles of one size, with a learned place for
 * each patch. */
#include "families/towers/parts.h"

static void add_layer(dn_blueprint *blueprint)
{
    size_t D = blueprint->model.width;
    dn_add_tower_norm(blueprint, "layer_norm1", DN_PART_ATTENTION, true);
    dn_attention_block *block = dn_add_bare_attention(blueprint);
    block->sight = DN_SEES_OWN_SPAN;
    block->query = dn_bind_linear(blueprint, "self_attn.q_proj", DN_TO_HEADS, D, D, true);
    block->key = dn_bind_linear(blueprint, "self_attn.k_proj", DN_TO_HEADS, D, D, true);
    block->value = dn_bind_linear(blueprint, "self_attn.v_proj", DN_TO_HEADS, D, D, true);
    block->output = dn_bind_linear(blueprint, "self_attn.out_proj", DN_FROM_HEADS, D, D, true);
    dn_add_tower_norm(blueprint, "layer_norm2", DN_PART_MLP, true);
    dn_add_plain_mlp(blueprint, "mlp.fc1", "mlp.fc2",
                     dn_read_size(blueprint, "intermediate_size", 3072));
}

dn_norm dn_draw_siglip(dn_tower_drawing *tower, const char *const *starts)
{
    enum { LARGEST_TILE = 4096 };
    static const char *const keys[] = {"hidden_size", "num_hidden_layers", "num_attention_heads"};
    static const char patches[] = "embeddings.patch_embedding.weight";
    dn_blueprint *blueprint = tower->blueprint;
    dn_patching *patching = &tower->intake->patching;
    dn_read_tower_sizes(blueprint, keys);
    dn_no_rope(blueprint);
    blueprint->sizes.norm_epsilon =
        (float)dn_field_number(&blueprint->config, "layer_norm_eps", 1e-6, 0, 1);
    blueprint->sizes.activation.kind =
        dn_read_activation(blueprint, "hidden_act", "gelu_pytorch_tanh");
    patching->tile = dn_read_side(blueprint, "image_size", 224, LARGEST_TILE);
    patching->patch =
        dn_read_side(blueprint, "patch_size", 16, dn_min(DN_MAX_PATCH_SIDE, patching->tile));
    patching->places = DN_PLACE_IN_TILE;
    patching->grid = patching->tile / patching->patch;

    size_t D = blueprint->model.width, P = patching->patch, side = patching->grid;
    if (!side)
        dn_fields_fail(&blueprint->config, "image_size", "image_size is below patch_size");
    dn_find_tower(tower, starts, patches);
    dn_bind_patches(blueprint, patches, "embeddings.patch_embedding.bias",
                    (dn_shape){4, {D, 3, P, P}});
    dn_add_lookup(blueprint, dn_bind_linear(blueprint, "embeddings.position_embedding",
                                            DN_UNCUT(DN_WEIGHT_EMBEDDING), side * side, D, false)
                                 .matrix);
    for (size_t i = 0; dn_begin_tower_layer(tower, "encoder.layers", i); i++)
        add_layer(blueprint);
    dn_enter_tower(tower, "");
    dn_skip_tensors(blueprint, "head.", "it pools a whole image into one vector");
    dn_skip_tensors(blueprint, "embeddings.position_ids", "no weight");
    blueprint->part = DN_PART_HEAD;
    return dn_bind_tower_norm(blueprint, "post_layernorm", D, true);
}
