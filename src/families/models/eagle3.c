/* EAGLE-3 drafts, in the original layout and in that of the speculators library. */
#include "families/building/drafts.h"
#include "families/catalog.h"

#include <stdio.h>

static const char TAPS_KEY[] = "eagle_aux_hidden_state_layer_ids";

bool dn_is_eagle_config(const json_object *config)
{
    json_object *names = dn_json_get(config, "architectures");
    return dn_json_get(config, "speculators_model_type") ||
           dn_json_get(config, "draft_vocab_size") ||
           (names && strcasestr(dn_json_shown(names), "eagle"));
}

static void check_eagle_config(dn_blueprint *blueprint, const json_object *eagle)
{
    static const char *const needed[] = {"use_aux_hidden_state", "use_last_layernorm",
                                         "use_input_layernorm_in_first_layer"};
    dn_refuse_draft_features(blueprint, eagle,
                             "eagle_aux_hidden_state_layer_ids, use_aux_hidden_state, "
                             "use_last_layernorm, use_input_layernorm_in_first_layer, "
                             "next_layer_regular, parallel_draft_step");
    for (size_t i = 0; i < DN_COUNT(needed); i++)
        if (dn_json_get(eagle, needed[i]) && dn_is_off(dn_json_get(eagle, needed[i])))
            dn_refuse(blueprint, needed[i], "a draft without %s is not supported", needed[i]);
    if (json_object_get_int64(dn_json_get(eagle, "parallel_draft_step")) > 1)
        dn_refuse(blueprint, "parallel_draft_step", "parallel_draft_step must be 1");
}

/* The part of the config that describes the draft's layers. */
static const json_object *check_layout(dn_blueprint *blueprint)
{
    dn_fields *config = &blueprint->config;
    const json_object *eagle = dn_field_object(config, "eagle_config");
    if (eagle)
        check_eagle_config(blueprint, eagle);
    if (dn_field_bool(config, "parallel_drafting", false))
        dn_refuse(blueprint, "parallel_drafting", "parallel_drafting is not supported");
    return dn_read_draft_layout(
        blueprint, "eagle3",
        "eagle_config, eagle_aux_hidden_state_layer_ids, norm_before_residual, norm_before_fc, "
        "fc_norm, norm_output");
}

static void read_taps(dn_blueprint *blueprint)
{
    dn_fields *config = &blueprint->config;
    dn_features *features = &blueprint->model.features;
    size_t L = blueprint->target->layer_count;
    json_object *ids = dn_field_array(config, TAPS_KEY);
    bool nested = !ids;
    if (nested)
        ids = dn_json_get(dn_json_get(config->object, "eagle_config"), TAPS_KEY);
    if (!ids || dn_is_off(ids)) {
        if (L < 3)
            dn_fields_fail(config, TAPS_KEY,
                           "the usual %s need a target of 3 layers or more, but this one has %zu",
                           TAPS_KEY, L);
        *features = (dn_features){.tap_count = 3, .tap_layers = {2, L / 2, L - 3}};
        return;
    }
    /* Those that start at 1 in eagle_config number the layers' outputs, as SGLang reads them. */
    dn_read_taps(blueprint, TAPS_KEY, ids,
                 nested && dn_json_length(ids) &&
                     json_object_get_int64(json_object_array_get_idx(ids, 0)) == 1);
}

/* Takes the place of the first layer's norm, whose weight it has for the embedding. */
static void add_join(dn_blueprint *blueprint, bool norm_before_residual)
{
    size_t D = blueprint->model.width;
    blueprint->part = DN_PART_ATTENTION;
    dn_join_block *join = &dn_add_block(blueprint, DN_JOIN_BLOCK)->join;
    join->embedding_norm = dn_bind_norm(blueprint, "input_layernorm.weight", D);
    join->state_norm = dn_bind_norm(blueprint, "hidden_norm.weight", D);
    join->norm_before_residual = norm_before_residual;
}

static void add_layers(dn_blueprint *blueprint, bool norm_before_residual)
{
    dn_fields *config = &blueprint->config;
    static const char *const types[] = {"llama", "qwen3"};
    bool head_norms = dn_field_choice(config, "model_type", 0, types, DN_COUNT(types));
    bool bias = dn_field_bool(config, "attention_bias", false);
    size_t D = blueprint->model.width;
    bool original = dn_is_stored(blueprint, "midlayer.hidden_norm.weight");
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        snprintf(blueprint->prefix, sizeof blueprint->prefix, "layers.%zu.", i);
        if (i == 0 && original)
            snprintf(blueprint->prefix, sizeof blueprint->prefix, "midlayer.");
        if (i == 0)
            add_join(blueprint, norm_before_residual);
        else
            dn_add_attention_norm(blueprint);
        dn_attention_block *block = dn_add_bare_attention(blueprint);
        dn_bind_attention(blueprint, block, i == 0 ? 2 * D : D, bias, bias);
        if (head_norms)
            dn_bind_head_norms(blueprint, block);
        dn_add_mlp(blueprint, dn_field_bool(config, "mlp_bias", false));
    }
    blueprint->prefix[0] = '\0';
}

static void bind_features(dn_blueprint *blueprint)
{
    dn_fields *config = &blueprint->config;
    dn_features *features = &blueprint->model.features;
    size_t D = blueprint->model.width;
    const char *key =
        dn_json_get(config->object, "target_hidden_size") ? "target_hidden_size" : "hidden_size";
    features->tap_width = dn_read_size(blueprint, "target_hidden_size", D);
    dn_check_draft_fit(blueprint, key, features->tap_width, blueprint->target->width);
    features->feeds_back_normed = dn_field_bool(config, "norm_output", false);
    size_t columns = features->tap_count * features->tap_width;
    features->mix = dn_bind_linear(blueprint, "fc", DN_UNCUT(DN_WEIGHT_JOIN), D, columns, false);
    if (dn_field_bool(config, "norm_before_fc", false))
        features->all_taps_norm = dn_bind_norm(blueprint, "input_norm.weight", columns);
    for (size_t i = 0; i < features->tap_count && dn_field_bool(config, "fc_norm", false); i++) {
        char name[48];
        snprintf(name, sizeof name, "fc_norm.%zu.weight", i);
        features->tap_norms[i] = dn_bind_norm(blueprint, name, features->tap_width);
    }
}

dunlin_status dn_blueprint_draw_eagle3(dn_blueprint *blueprint, const dn_config *config,
                                       const dn_tensors *tensors, const dn_model *target,
                                       dunlin_error *error)
{
    dn_begin_draft(blueprint, "eagle3", config, tensors, target, error);
    dn_fields *fields = &blueprint->config;
    const json_object *layer_config = check_layout(blueprint);
    read_taps(blueprint);
    bool norm_before_residual = dn_field_bool(fields, "norm_before_residual", false);

    fields->object = layer_config;
    dn_read_sizes(blueprint, (dn_family_defaults){0},
                  (size_t)dn_field_integer(fields, "num_hidden_layers", 1, 1, DN_MAX_DRAFT_LAYERS));
    dn_check_draft_fit(blueprint, "vocab_size", blueprint->model.vocab, target->vocab);
    if (dn_field_array(fields, "layer_types") && dn_drawing(blueprint))
        dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 0), 0, 1);
    add_layers(blueprint, norm_before_residual);

    fields->object = config->json;
    bind_features(blueprint);
    dn_bind_draft_ends(blueprint, true);
    return dn_end_draft(blueprint);
}
