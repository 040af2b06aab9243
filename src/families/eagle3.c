/* EAGLE-3 drafts, in the original layout and in that of the speculators library. */
#include "families/catalog.h"
#include "families/family.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_LAYERS = 64 };
static const char TAPS_KEY[] = "eagle_aux_hidden_state_layer_ids";

bool dn_is_eagle_config(const json_object *config)
{
    json_object *names = dn_json_get(config, "architectures");
    return dn_json_get(config, "speculators_model_type") ||
           dn_json_get(config, "draft_vocab_size") ||
           (names && strcasestr(dn_json_shown(names), "eagle"));
}

static bool is_off(json_object *value)
{
    if (json_object_is_type(value, json_type_array))
        return json_object_array_length(value) == 0;
    return !json_object_is_type(value, json_type_object) && !json_object_get_boolean(value);
}

/* A feature that was ignored would only lower acceptance, and nobody would notice. */
static void refuse_other_features(dn_blueprint *blueprint, const json_object *object,
                                  const char *known)
{
    json_object_iter entry;
    json_object_object_foreachC(object, entry)
    {
        if (!dn_is_listed(known, entry.key) && entry.key[0] != '_' && !is_off(entry.val))
            dn_refuse(blueprint, entry.key, "the draft feature %.60s is not supported", entry.key);
    }
}

static void check_eagle_config(dn_blueprint *blueprint, const json_object *eagle)
{
    static const char *const needed[] = {"use_aux_hidden_state", "use_last_layernorm",
                                         "use_input_layernorm_in_first_layer"};
    refuse_other_features(blueprint, eagle,
                          "eagle_aux_hidden_state_layer_ids, use_aux_hidden_state, "
                          "use_last_layernorm, use_input_layernorm_in_first_layer, "
                          "next_layer_regular, parallel_draft_step");
    for (size_t i = 0; i < DN_COUNT(needed); i++)
        if (dn_json_get(eagle, needed[i]) && is_off(dn_json_get(eagle, needed[i])))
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
    const char *kind = dn_field_string(config, "speculators_model_type", NULL);
    if (!kind)
        return config->object;
    if (strcmp(kind, "eagle3") != 0)
        dn_refuse(blueprint, "speculators_model_type",
                  "speculators_model_type is \"%.40s\", but only eagle3 is supported", kind);
    refuse_other_features(
        blueprint, config->object,
        "architectures, auto_map, model_type, dtype, torch_dtype, transformers_version, "
        "speculators_model_type, speculators_version, speculators_config, quantization_config, "
        "transformer_layer_config, has_no_defaults_at_init, base_model_ep_plan, "
        "tie_word_embeddings, embed_requires_grad, draft_vocab_size, target_hidden_size, "
        "eagle_config, eagle_aux_hidden_state_layer_ids, norm_before_residual, norm_before_fc, "
        "fc_norm, norm_output");
    dn_field_require(config, "transformer_layer_config");
    return dn_field_object(config, "transformer_layer_config");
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
    if (!ids || is_off(ids)) {
        if (L < 3)
            dn_fields_fail(config, TAPS_KEY,
                           "the usual %s need a target of 3 layers or more, but this one has %zu",
                           TAPS_KEY, L);
        *features = (dn_features){.tap_count = 3, .tap_layers = {2, L / 2, L - 3}};
        return;
    }
    features->tap_count = dn_json_length(ids);
    bool valid = features->tap_count > 0 && features->tap_count <= DN_MAX_TAPS;
    /* Those that start at 1 in eagle_config number the layers' outputs, as SGLang reads them. */
    size_t shift = valid && nested && json_object_get_int64(json_object_array_get_idx(ids, 0)) == 1;
    for (size_t i = 0; valid && i < features->tap_count; i++) {
        json_object *id = json_object_array_get_idx(ids, i);
        size_t layer = (size_t)json_object_get_int64(id);
        valid = json_object_is_type(id, json_type_int) && layer <= L - shift;
        features->tap_layers[i] = layer + shift;
    }
    if (valid)
        return;
    features->tap_count = 0;
    dn_fields_fail(config, TAPS_KEY, "%s must list 1 to %d of the target's %zu layers, not %.80s",
                   TAPS_KEY, DN_MAX_TAPS, L, dn_json_shown(ids));
}

static void check_fit(dn_blueprint *blueprint, const char *key, size_t found, size_t targets)
{
    if (found != targets)
        dn_fields_fail(&blueprint->config, key,
                       "%s is %zu, but the target's is %zu: the draft was made for another model",
                       key, found, targets);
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
    check_fit(blueprint, key, features->tap_width, blueprint->target->width);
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

static void bind_ends(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    const dn_model *target = blueprint->target;
    model->borrows_embedding =
        model->width == target->width && !dn_is_stored(blueprint, "embed_tokens.weight");
    if (!model->borrows_embedding)
        model->embedding =
            dn_bind_end(blueprint, "embed_tokens", DN_WEIGHT_EMBEDDING, target->vocab);
    model->vocab = dn_read_size(blueprint, "draft_vocab_size", target->vocab);
    if (model->vocab > target->vocab)
        check_fit(blueprint, "draft_vocab_size", model->vocab, target->vocab);
    dn_bind_final_norm(blueprint, "norm.weight");
    model->head = dn_bind_end(blueprint, "lm_head", DN_WEIGHT_HEAD, model->vocab);
}

/* d2t holds what to add to a row's number to get its token. */
static dunlin_status read_tokens(dn_blueprint *blueprint, dunlin_error *error)
{
    const dn_tensors *tensors = blueprint->tensors;
    dn_model *model = &blueprint->model;
    const dn_tensor *map = dn_tensors_find(tensors, "d2t");
    size_t target_vocab = blueprint->target->vocab;
    if (!map && model->vocab == target_vocab)
        return DUNLIN_OK;
    if (!map)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the checkpoint has no tensor d2t, which draft_vocab_size calls for");
    if (!dn_is_listed("I64, I32", map->dtype) ||
        !dn_shape_equal(&map->shape, &(dn_shape){1, {model->vocab}}))
        return dn_fail_tensor(tensors, map, error, "is %s %s, but must be I64 [%zu]", map->dtype,
                              dn_shape_describe(&map->shape).text, model->vocab);
    int64_t *offsets = malloc(model->vocab * sizeof *offsets);
    model->token_V = calloc(model->vocab, sizeof *model->token_V);
    dunlin_status status = offsets && model->token_V
                               ? dn_tensor_read(tensors, map, 0, map->bytes, offsets, error)
                               : dn_fail_memory(error);
    bool wide = strcmp(map->dtype, "I64") == 0;
    for (size_t row = 0; status == DUNLIN_OK && row < model->vocab; row++) {
        int64_t offset = wide ? offsets[row] : ((const int32_t *)offsets)[row];
        size_t token = row + (size_t)offset;
        if (token >= target_vocab)
            status =
                dn_fail_tensor(tensors, map, error,
                               "adds %lld to row %zu, which is outside the target's %zu tokens",
                               (long long)offset, row, target_vocab);
        model->token_V[row] = (int32_t)token;
    }
    free(offsets);
    return status;
}

dunlin_status dn_blueprint_draw_eagle3(dn_blueprint *blueprint, const dn_config *config,
                                       const dn_tensors *tensors, const dn_model *target,
                                       dunlin_error *error)
{
    *blueprint = (dn_blueprint){.model_type = "eagle3",
                                .target = target,
                                .config = {.object = config->json, .error = error},
                                .tensors = tensors};
    dn_fields *fields = &blueprint->config;
    dn_read_float_type(blueprint);
    const json_object *layer_config = check_layout(blueprint);
    read_taps(blueprint);
    bool norm_before_residual = dn_field_bool(fields, "norm_before_residual", false);

    fields->object = layer_config;
    dn_read_sizes(blueprint, (dn_family_defaults){0},
                  (size_t)dn_field_integer(fields, "num_hidden_layers", 1, 1, MOST_LAYERS));
    check_fit(blueprint, "vocab_size", blueprint->model.vocab, target->vocab);
    if (dn_field_array(fields, "layer_types") && dn_drawing(blueprint))
        dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 0), 0, 1);
    add_layers(blueprint, norm_before_residual);

    fields->object = config->json;
    bind_features(blueprint);
    bind_ends(blueprint);
    if (dn_end_drawing(blueprint) != DUNLIN_OK) {
        dn_error_prefix(error, "config.json");
        return fields->status;
    }
    return tensors ? read_tokens(blueprint, error) : DUNLIN_OK;
}
