/* Accounts for every tensor of a checkpoint: used, knowingly skipped, or an error. */
#include "families/weights.h"

#include "base/log.h"

#include <stdio.h>
#include <stdlib.h>

static const char ONLY_FLOATS_OR_MXFP4[] = "these experts are supported only as floats or mxfp4";

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool holds_floats(const dn_tensor *tensor)
{
    return dn_is_listed("F32, BF16, F16", tensor->dtype);
}

static dunlin_status match_floats(const dn_tensors *tensors, dn_slot *slot, dunlin_error *error)
{
    const dn_tensor *tensor = dn_tensors_find(tensors, slot->name);
    if (!tensor)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the checkpoint has no tensor %s, which config.json calls for", slot->name);
    const char *path = tensors->files[tensor->file].path;
    if (!dn_shape_equal(&tensor->shape, &slot->shape))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s: tensor %s has shape %s, but config.json calls for %s", path, slot->name,
                       dn_shape_describe(&tensor->shape).text,
                       dn_shape_describe(&slot->shape).text);
    slot->tensor = tensor;
    slot->type = strcmp(tensor->dtype, "F32") == 0   ? DN_F32
                 : strcmp(tensor->dtype, "F16") == 0 ? DN_F16
                                                     : DN_BF16;
    if (holds_floats(tensor))
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED, "%s: tensor %s is %s, not BF16, F16 or F32",
                   path, slot->name, tensor->dtype);
}

static dunlin_status find_scheme(const dn_quantization *quantization, const dn_slot *slot,
                                 bool known_quantised, const dn_scheme **scheme,
                                 dunlin_error *error)
{
    bool is_embedding =
        slot->part == DN_PART_EMBEDDING && strcmp(slot->name, "lm_head.weight") != 0;
    DN_TRY(dn_scheme_for(quantization, dn_module_path(slot->name).text,
                         is_embedding ? "Embedding" : "Linear", known_quantised, scheme, error));
    /* ModelOpt lists every module that it leaves alone, so its config is enough to go by. */
    if (slot->input_major && *scheme && dn_quantization_is(quantization, "modelopt"))
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED, "%s is quantised by modelopt, but %s",
                       slot->name, ONLY_FLOATS_OR_MXFP4);
    /* Which way round other formats would store input-major experts is not published. */
    if (slot->input_major && !dn_quantization_is(quantization, "mxfp4"))
        *scheme = NULL;
    return DUNLIN_OK;
}

dunlin_status dn_weights_assume(dn_blueprint *blueprint, const dn_quantization *quantization,
                                dunlin_error *error)
{
    for (size_t i = 0; quantization->method && i < blueprint->slot_count; i++) {
        dn_slot *slot = &blueprint->slots[i];
        const dn_scheme *scheme = NULL;
        if (slot->matrix && !slot->is_router)
            DN_TRY(find_scheme(quantization, slot, false, &scheme, error));
        if (scheme)
            DN_TRY(dn_stored_open(NULL, scheme, slot->site, &slot->stored, error));
    }
    return DUNLIN_OK;
}

/* The tensors decide whether a module is quantised, and the config must then say how. */
static dunlin_status match_slot(const dn_tensors *tensors, const dn_quantization *quantization,
                                dn_slot *slot, dunlin_error *error)
{
    if (!slot->matrix || !quantization->method)
        return match_floats(tensors, slot, error);
    const dn_tensor *weight = dn_find_weight(tensors, slot->name);
    if (weight && strcmp(weight->name, slot->name) == 0 && holds_floats(weight))
        return match_floats(tensors, slot, error);
    const dn_scheme *scheme;
    DN_TRY(find_scheme(quantization, slot, weight != NULL, &scheme, error));
    if (scheme)
        return dn_stored_open(tensors, scheme, slot->site, &slot->stored, error);
    if (!weight)
        return match_floats(tensors, slot, error);
    return dn_fail_tensor(tensors, weight, error, "is quantised (%s), but %s", weight->dtype,
                          slot->input_major
                              ? ONLY_FLOATS_OR_MXFP4
                              : "quantization_config ignores its module or does not target it");
}

/* GPTQ's writers add a bias of zeros to modules that have none. */
static bool is_spare_bias(const dn_tensors *tensors, const dn_tensor *tensor)
{
    const char *ending = strrchr(tensor->name, '.');
    if (!ending || strcmp(ending, ".bias") != 0 || !holds_floats(tensor))
        return false;
    dn_tensor_name codes;
    snprintf(codes.text, sizeof codes.text, "%.*s.qweight", (int)(ending - tensor->name),
             tensor->name);
    static const uint8_t zeros[4096];
    uint8_t piece[sizeof zeros];
    bool spare = dn_tensors_find(tensors, codes.text) != NULL;
    for (size_t done = 0; spare && done < tensor->bytes; done += sizeof piece) {
        size_t bytes = dn_min(sizeof piece, tensor->bytes - done);
        spare = dn_tensor_read(tensors, tensor, done, bytes, piece, NULL) == DUNLIN_OK &&
                memcmp(piece, zeros, bytes) == 0;
    }
    return spare;
}

static const char *reason_to_skip_scale(const dn_quantization *quantization, const char *name)
{
    static const char attention_scales[] =
        "k_scale, v_scale, kv_scale, q_scale, prob_scale, k_zero_point, v_zero_point, "
        "q_zero_point, output_scale, output_zero_point";
    static const char calibration[] =
        "weight_scale, weight_zero_point, weight_g_idx, weight_global_scale, input_scale, "
        "input_zero_point, input_global_scale";
    const char *dot = strrchr(name, '.'), *ending = dot ? dot + 1 : "";
    if (strstr(name, ".self_attn.") && dn_is_listed(attention_scales, ending))
        return "no weight; an FP8 KV cache takes the scales of keys and values";
    if (quantization->has_spare_scales && dn_is_listed(calibration, ending))
        return "its module is stored as floats";
    return NULL;
}

static const char *reason_for_a_draft_to_skip(const dn_blueprint *blueprint, const char *name)
{
    name += strlen(blueprint->own_tensors);
    if (blueprint->borrows_head &&
        (starts_with(name, "embed_tokens.") || starts_with(name, "shared_head.head.")))
        return "a copy of the target's";
    return dn_is_listed("d2t, t2d", name) ? "no weight; d2t maps the draft's vocabulary" : NULL;
}

static const char *reason_to_skip(const dn_blueprint *blueprint,
                                  const dn_quantization *quantization, const dn_tensor *tensor)
{
    static const char layers[] = "model.layers.";
    const char *name = tensor->name, *reason = reason_to_skip_scale(quantization, name);
    if (reason)
        return reason;
    if (is_spare_bias(blueprint->tensors, tensor))
        return "a bias of zeros";
    if (strstr(name, "rotary_emb.inv_freq"))
        return "RoPE's frequencies come from the config";
    if (blueprint->model.tied && strcmp(name, "lm_head.weight") == 0)
        return "the same as the embedding";
    if (blueprint->target)
        return reason_for_a_draft_to_skip(blueprint, name);
    if (!starts_with(name, layers))
        return NULL;
    size_t layer = strtoull(name + sizeof layers - 1, NULL, 10);
    if (layer < blueprint->model.layer_count)
        return NULL;
    if (layer < blueprint->stored_layers)
        return "its layer is cut off by hf_overrides";
    if (layer - blueprint->stored_layers < blueprint->prediction_layers)
        return "the multi-token-prediction layer, which only a drafter runs";
    return NULL;
}

/* `users` has, for each tensor, the first slot that takes from it. */
static dunlin_status account_for_tensors(const dn_blueprint *blueprint,
                                         const dn_quantization *quantization, const dn_slot **users,
                                         dunlin_error *error)
{
    const dn_tensors *tensors = blueprint->tensors;
    for (size_t i = 0; i < tensors->count; i++) {
        const dn_tensor *tensor = &tensors->tensors[i];
        const dn_slot *user = users[i];
        if (!starts_with(tensor->name, blueprint->own_tensors))
            continue;
        const char *place =
            user ? dn_part_names[user->part] : reason_to_skip(blueprint, quantization, tensor);
        if (!place)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "%s: unexpected tensor %s: a %s model with this config.json has no use "
                           "for it",
                           tensors->files[tensor->file].path, tensor->name, blueprint->model_type);
        dn_log(DUNLIN_LOG_DEBUG, "%s %s %s, %zu bytes: %s %s", tensor->name,
               dn_shape_describe(&tensor->shape).text, tensor->dtype, tensor->bytes,
               !user          ? "skipped:"
               : user->matrix ? "packed into panels for the"
                              : "kept as floats for the",
               place);
    }
    return DUNLIN_OK;
}

dunlin_status dn_weights_match(dn_blueprint *blueprint, const dn_quantization *quantization,
                               dunlin_error *error)
{
    const dn_tensors *tensors = blueprint->tensors;
    for (size_t i = 0; i < blueprint->slot_count; i++)
        DN_TRY(match_slot(tensors, quantization, &blueprint->slots[i], error));
    const dn_slot **users = calloc(tensors->count, sizeof *users);
    if (!users)
        return dn_fail_memory(error);
    for (size_t i = blueprint->slot_count; i-- > 0;) {
        const dn_slot *slot = &blueprint->slots[i];
        if (slot->tensor)
            users[slot->tensor - tensors->tensors] = slot;
        for (dn_role role = 0; slot->stored && role < DN_ROLES; role++)
            if (slot->stored->used[role])
                users[slot->stored->used[role] - tensors->tensors] = slot;
    }
    dunlin_status status = account_for_tensors(blueprint, quantization, users, error);
    free(users);
    return status;
}
