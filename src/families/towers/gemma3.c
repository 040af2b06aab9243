/* Gemma 3: SigLIP, averaged over squares of patches. In the decoder an image sees all of itself. */
#include "families/towers/parts.h"

#include <math.h>

static void read_tokens(const dn_tower_drawing *tower)
{
    dn_image_intake *intake = tower->intake;
    intake->processor = DN_GEMMA3_PROCESSOR;
    intake->token = dn_read_token(tower, "image_token_index", 262144);
    intake->placeholder = intake->opening = dn_read_token(tower, "boi_token_index", 255999);
    intake->closing = dn_read_token(tower, "eoi_token_index", 256000);

    static const char key[] = "mm_tokens_per_image";
    size_t tokens = dn_read_outer(tower, key, 256, 1, DN_MAX_SIZE);
    size_t side = (size_t)sqrt((double)tokens), grid = intake->patching.grid;
    if (side * side != tokens || grid % side)
        dn_fields_fail(&tower->blueprint->config, key,
                       "%s (%zu) must be the square of a divisor of the %zu patches on a side", key,
                       tokens, grid);
    intake->patching.merge = (uint32_t)(grid / side);
}

void dn_draw_gemma3_tower(dn_tower_drawing *tower)
{
    static const dn_default defaults[] = {
        {"hidden_size", 768}, {"num_hidden_layers", 12}, {"num_attention_heads", 12}, {NULL}};
    static const char *const starts[] = {"vision_tower.vision_model.", "vision_tower.",
                                         "model.vision_tower.vision_model.", "model.vision_tower.",
                                         NULL};
    static const char *const projectors[] = {"multi_modal_projector.",
                                             "model.multi_modal_projector.", NULL};
    dn_blueprint *blueprint = tower->blueprint;
    blueprint->defaults = defaults;
    dn_require_value(blueprint, "model_type", "siglip_vision_model");
    dn_norm last_norm = dn_draw_siglip(tower, starts);
    read_tokens(tower);

    size_t D = blueprint->model.width, outputs = tower->decoder->model.width;
    dn_module projection = {
        "mm_input_projection_weight", NULL, DN_UNCUT(DN_WEIGHT_DOWN), .rows = outputs, .columns = D,
        .input_major = true};
    dn_merger *merger = dn_add_merger(tower, blueprint->model.layer_count);
    merger->row_norm = last_norm;
    merger->averages = true;
    dn_find_start(blueprint, projectors, projection.weight);
    blueprint->sizes.norm_offset = 1;
    merger->norm = dn_bind_norm(blueprint, "mm_soft_emb_norm.weight", D);
    merger->down = dn_bind_cut(blueprint, projection, (dn_cut){.rows = outputs});
}

void dn_attach_gemma3_tower(dn_blueprint *decoder, const dn_model *tower)
{
    (void)tower;
    dn_let_layers_see_ahead(decoder, false);
}
