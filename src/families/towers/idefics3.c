/* Idefics3 and SmolVLM: SigLIP, and one product over each square of patches. */
#include "families/towers/parts.h"

void dn_draw_idefics3_tower(dn_tower_drawing *tower)
{
    static const dn_default defaults[] = {{"hidden_size", 1152},
                                          {"num_hidden_layers", 12},
                                          {"num_attention_heads", 16},
                                          {"patch_size", 32},
                                          {NULL}};
    static const char *const starts[] = {"model.vision_model.", "vision_model.", NULL};
    static const char *const connectors[] = {"model.connector.", "connector.", NULL};
    dn_blueprint *blueprint = tower->blueprint;
    dn_image_intake *intake = tower->intake;
    blueprint->defaults = defaults;
    intake->processor = DN_IDEFICS3_PROCESSOR;
    intake->placeholder = intake->token = dn_read_token(tower, "image_token_id", 128257);
    dn_norm last_norm = dn_draw_siglip(tower, starts);

    size_t side = dn_read_outer(tower, "scale_factor", 2, 1, DN_MAX_MERGE_SIDE);
    if (intake->patching.grid % side)
        dn_fields_fail(&blueprint->config, "scale_factor",
                       "scale_factor (%zu) must divide the %u patches on a tile's side", side,
                       intake->patching.grid);
    intake->patching.merge = (uint32_t)side;
    dn_merger *merger = dn_add_merger(tower, blueprint->model.layer_count);
    merger->row_norm = last_norm;
    dn_find_start(blueprint, connectors, "modality_projection.proj.weight");
    merger->down =
        dn_bind_linear(blueprint, "modality_projection.proj", DN_UNCUT(DN_WEIGHT_DOWN),
                       tower->decoder->model.width, side * side * blueprint->model.width, false);
}
