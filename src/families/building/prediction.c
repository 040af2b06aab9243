/* The multi-token-prediction layer that some checkpoints have beside their decoder. */
#include "families/family.h"

#include <stdio.h>

const dn_prediction_names dn_deepseek_prediction = {
    .layer = "",
    .embedding_norm = "enorm.weight",
    .state_norm = "hnorm.weight",
    .projection = "eh_proj.weight",
    .final_norm = "shared_head.norm.weight",
    .count_key = "num_nextn_predict_layers",
};

static void go_to(dn_blueprint *blueprint, const dn_prediction_names *names, size_t index)
{
    if (names->start) {
        snprintf(blueprint->prefix, sizeof blueprint->prefix, "%s", names->start);
        return;
    }
    char layer[32];
    snprintf(layer, sizeof layer, "layers.%zu.", blueprint->stored_layers + index);
    dn_set_prefix(blueprint, layer);
}

/* By the tensors and not by the config, whose count re-saved checkpoints keep without the layer:
 * an ordinary layer past the config's last is then refused, not skipped. */
void dn_skip_prediction(dn_blueprint *blueprint, const dn_prediction_names *names)
{
    if (!names->start && blueprint->drawn_layers > blueprint->stored_layers)
        return;
    for (size_t i = 0; i == 0 || !names->start; i++) {
        go_to(blueprint, names, i);
        if (!dn_is_stored(blueprint, names->projection))
            return;
        dn_skip_tensors(blueprint, "",
                        "the multi-token-prediction layer, which only a drafter runs");
    }
}

bool dn_begin_prediction(dn_blueprint *blueprint, const dn_prediction_names *names)
{
    dn_model *model = &blueprint->model;
    size_t D = model->width;
    go_to(blueprint, names, 0);
    if (blueprint->tensors ? !dn_is_stored(blueprint, names->projection)
                           : dn_read_count(blueprint, names->count_key, 1) == 0)
        dn_fields_fail(&blueprint->config, "method",
                       "mtp needs a multi-token-prediction layer (%s%s), which this %s checkpoint "
                       "lacks",
                       blueprint->prefix, names->projection, blueprint->model_type);
    if (!dn_drawing(blueprint))
        return false;
    memcpy(blueprint->own_tensors, blueprint->prefix, sizeof blueprint->own_tensors);
    model->borrows_embedding = model->borrows_head = true;
    dn_skip_tensors(blueprint, "embed_tokens.", "a copy of the target's");
    dn_skip_tensors(blueprint, "shared_head.head.", "a copy of the target's");

    /* It reads what the target's head does. */
    blueprint->part = DN_PART_MLP;
    dn_set_prefix(blueprint, "");
    model->features = (dn_features){.tap_count = 1,
                                    .tap_layers = {blueprint->target->layer_count},
                                    .tap_width = D,
                                    .all_taps_norm = dn_bind_norm(blueprint, "norm.weight", D),
                                    .feeds_back_normed = true};
    go_to(blueprint, names, 0);
    dn_module projection = {names->projection, NULL, DN_UNCUT(DN_WEIGHT_JOIN), 0, D, 2 * D};
    dn_join_block *join = &dn_add_block(blueprint, DN_JOIN_BLOCK)->join;
    join->embedding_norm = dn_bind_norm(blueprint, names->embedding_norm, D);
    join->state_norm = dn_bind_norm(blueprint, names->state_norm, D);
    join->projection = dn_bind_cut(blueprint, projection, (dn_cut){.rows = D});
    dn_bind_final_norm(blueprint, names->final_norm);
    size_t length = strlen(blueprint->prefix);
    snprintf(blueprint->prefix + length, sizeof blueprint->prefix - length, "%s", names->layer);
    return true;
}
