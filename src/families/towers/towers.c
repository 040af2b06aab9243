#include "families/towers/towers.h"

#include "base/words.h"
#include "families/towers/parts.h"

typedef struct {
    const char *model_types;
    void (*draw)(dn_tower_drawing *tower);
    void (*attach)(dn_blueprint *decoder, const dn_model *tower); /* NULL: it needs nothing */
} tower_family;

static const tower_family FAMILIES[] = {
    {"idefics3, smolvlm", dn_draw_idefics3_tower},
    {"qwen2_vl", dn_draw_qwen2_tower, dn_attach_qwen2_tower},
    {"qwen2_5_vl", dn_draw_qwen2_5_tower, dn_attach_qwen2_tower},
    {"qwen3_vl, qwen3_vl_moe", dn_draw_qwen3_tower, dn_attach_qwen3_tower},
    {"qwen3_5, qwen3_5_moe", dn_draw_qwen3_5_tower, dn_attach_qwen3_5_tower},
    {"gemma3", dn_draw_gemma3_tower, dn_attach_gemma3_tower},
    {"gemma4", dn_draw_gemma4_tower, dn_attach_gemma4_tower},
};

static const tower_family *family_of(const dn_blueprint *decoder)
{
    for (size_t i = 0; i < DN_COUNT(FAMILIES); i++)
        if (dn_is_listed(FAMILIES[i].model_types, decoder->model_type))
            return &FAMILIES[i];
    return NULL;
}

dunlin_status dn_require_tower(const dn_blueprint *decoder, dunlin_error *error)
{
    if (!dn_json_get(decoder->config.object, "vision_config"))
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "its config.json has no vision_config");
    if (!family_of(decoder))
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "Dunlin runs only the text model of %s",
                       decoder->model_type);
    return DUNLIN_OK;
}

dunlin_status dn_blueprint_draw_tower(dn_blueprint *tower, const dn_blueprint *decoder,
                                      dn_image_intake *intake, dunlin_error *error)
{
    *tower = (dn_blueprint){
        .model = {.max_positions = INT32_MAX, .encoding.is_encoder = true},
        .model_type = decoder->model_type,
        .config_type = decoder->config_type,
        .config = {.object = decoder->config.object, .error = error},
        .tensors = decoder->tensors,
    };
    *intake = (dn_image_intake){.patching.frames = 1};
    tower->config.object = dn_field_object(&tower->config, "vision_config");
    family_of(decoder)->draw(&(dn_tower_drawing){tower, decoder, intake});
    if (!dn_drawing(tower))
        dn_error_prefix(error, "config.json: vision_config");
    return dn_end_drawing(tower);
}

dunlin_status dn_blueprint_attach_tower(dn_blueprint *decoder, const dn_blueprint *tower,
                                        dn_image_intake *intake, dunlin_error *error)
{
    const tower_family *family = family_of(decoder);
    const dn_model *model = &decoder->model;
    decoder->config.error = error;
    if (family->attach)
        family->attach(decoder, &tower->model);
    for (size_t i = 0; i < model->layer_count; i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[i]);
        intake->sees_ahead |=
            block && block->kind == DN_ATTENTION_BLOCK && block->attention.sight == DN_SEES_AHEAD;
    }
    dunlin_status status = decoder->config.status;
    decoder->config.status = DUNLIN_OK;
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "config.json");
    return status;
}
