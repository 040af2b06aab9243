#include "families/building/drafts.h"

#include <stdio.h>
#include <stdlib.h>

void dn_begin_draft(dn_blueprint *blueprint, const char *kind, const dn_config *config,
                    const dn_tensors *tensors, const dn_model *target, dunlin_error *error)
{
    *blueprint = (dn_blueprint){.model_type = kind,
                                .target = target,
                                .config = {.object = config->json, .error = error},
                                .tensors = tensors};
    dn_read_float_type(blueprint);
}

bool dn_is_off(json_object *value)
{
    if (json_object_is_type(value, json_type_array))
        return json_object_array_length(value) == 0;
    return !json_object_is_type(value, json_type_object) && !json_object_get_boolean(value);
}

/* A feature that was ignored would only lower acceptance, and nobody would notice. */
void dn_refuse_draft_features(dn_blueprint *blueprint, const json_object *object, const char *known)
{
    json_object_iter entry;
    json_object_object_foreachC(object, entry)
    {
        if (!dn_is_listed(known, entry.key) && entry.key[0] != '_' && !dn_is_off(entry.val))
            dn_refuse(blueprint, entry.key, "the draft feature %.60s is not supported", entry.key);
    }
}

const json_object *dn_read_draft_layout(dn_blueprint *blueprint, const char *kind,
                                        const char *known)
{
    dn_fields *config = &blueprint->config;
    const char *found = dn_field_string(config, "speculators_model_type", NULL);
    if (!found)
        return config->object;
    if (strcmp(found, kind) != 0)
        dn_refuse(blueprint, "speculators_model_type",
                  "speculators_model_type is \"%.40s\", but only eagle3 and dflash are supported",
                  found);
    char keys[1024];
    snprintf(
        keys, sizeof keys,
        "architectures, auto_map, model_type, dtype, torch_dtype, transformers_version, "
        "speculators_model_type, speculators_version, speculators_config, quantization_config, "
        "transformer_layer_config, has_no_defaults_at_init, base_model_ep_plan, "
        "tie_word_embeddings, embed_requires_grad, draft_vocab_size, target_hidden_size, %s",
        known);
    dn_refuse_draft_features(blueprint, config->object, keys);
    dn_field_require(config, "transformer_layer_config");
    return dn_field_object(config, "transformer_layer_config");
}

void dn_check_draft_fit(dn_blueprint *blueprint, const char *key, size_t found, size_t targets)
{
    if (found != targets)
        dn_fields_fail(&blueprint->config, key,
                       "%s is %zu, but the target's is %zu: the draft was made for another model",
                       key, found, targets);
}

void dn_read_taps(dn_blueprint *blueprint, const char *key, json_object *ids, bool are_outputs)
{
    dn_features *features = &blueprint->model.features;
    size_t L = blueprint->target->layer_count;
    features->tap_count = dn_json_length(ids);
    bool valid = features->tap_count > 0 && features->tap_count <= DN_MAX_TAPS;
    for (size_t i = 0; valid && i < features->tap_count; i++) {
        json_object *id = json_object_array_get_idx(ids, i);
        size_t layer = (size_t)json_object_get_int64(id);
        valid = json_object_is_type(id, json_type_int) && layer <= L - are_outputs;
        features->tap_layers[i] = layer + are_outputs;
    }
    if (valid)
        return;
    features->tap_count = 0;
    dn_fields_fail(&blueprint->config, key,
                   "%s must list 1 to %d of the target's %zu layers, not %.80s", key, DN_MAX_TAPS,
                   L, dn_json_shown(ids));
}

void dn_bind_draft_ends(dn_blueprint *blueprint, bool has_head)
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
        dn_check_draft_fit(blueprint, "draft_vocab_size", model->vocab, target->vocab);
    dn_bind_final_norm(blueprint, "norm.weight");
    model->borrows_head = !has_head;
    if (has_head)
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

dunlin_status dn_end_draft(dn_blueprint *blueprint)
{
    dn_fields *config = &blueprint->config;
    if (dn_end_drawing(blueprint) != DUNLIN_OK) {
        dn_error_prefix(config->error, "config.json");
        return config->status;
    }
    return blueprint->tensors ? read_tokens(blueprint, config->error) : DUNLIN_OK;
}
