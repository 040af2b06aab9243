/* Accounts for every tensor of a checkpoint: used, knowingly skipped, or an error. */
#include "families/weights.h"

#include "base/log.h"
#include "families/wrappers.h"

#include <stdio.h>
#include <stdlib.h>

static const char FORMATS_OF_STACKS[] =
    "these experts are supported only as floats, fp8, modelopt or mxfp4";

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool holds_floats(const dn_tensor *tensor)
{
    return dn_is_listed("F32, BF16, F16", tensor->dtype);
}

static dn_float_type float_type(const char *dtype)
{
    return strcmp(dtype, "F32") == 0 ? DN_F32 : strcmp(dtype, "F16") == 0 ? DN_F16 : DN_BF16;
}

dunlin_status dn_find_floats(const dn_tensors *tensors, const char *name, dn_shape shape,
                             const dn_tensor **found, dn_float_type *type, dunlin_error *error)
{
    const dn_tensor *tensor = dn_tensors_find(tensors, name);
    if (!tensor)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the checkpoint has no tensor %s, which config.json calls for", name);
    const char *path = tensors->files[tensor->file].path;
    if (!dn_shape_equal(&tensor->shape, &shape))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s: tensor %s has shape %s, but config.json calls for %s", path, name,
                       dn_shape_describe(&tensor->shape).text, dn_shape_describe(&shape).text);
    *found = tensor;
    *type = float_type(tensor->dtype);
    if (holds_floats(tensor))
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED, "%s: tensor %s is %s, not BF16, F16 or F32",
                   path, name, tensor->dtype);
}

/* Whether `type` is one of GGUF's that this weight can have. */
static bool take_blocks(dn_weight_source *source, const char *type)
{
    if (!dn_source_is_vector(source) && !source->cut.transposed)
        source->blocks = dn_block_format_named(type);
    source->input_major &= !source->blocks;
    return source->blocks != NULL;
}

/* Or GGUF's blocks, which have the shape that their floats would. */
static dunlin_status match_floats(const dn_tensors *tensors, dn_weight_source *source,
                                  dunlin_error *error)
{
    const dn_tensor *found = dn_tensors_find(tensors, source->site.weight);
    source->tensors = tensors;
    if (found) {
        source->input_major &= !found->is_output_major;
        source->adjustment.offset -= found->shift;
        source->adjustment.takes_log = found->is_minus_exp;
    }
    dn_shape shape = dn_float_shape(source);
    if (found && dn_shape_equal(&found->shape, &shape) && take_blocks(source, found->dtype)) {
        source->tensor = found;
        return DUNLIN_OK;
    }
    return dn_find_floats(tensors, source->site.weight, shape, &source->tensor, &source->type,
                          error);
}

static dunlin_status find_scheme(const dn_blueprint *blueprint, const dn_quantization *quantization,
                                 const dn_weight *weight, bool known_quantised,
                                 const dn_scheme **scheme, dunlin_error *error)
{
    dn_tensor_name path = dn_module_path(weight->name), alone, loaded;
    const char *decoder = dn_decoder_prefix(blueprint);
    bool is_head = strcmp(path.text, blueprint->head) == 0;
    dn_module_names names = {
        weight->role == DN_WEIGHT_EMBEDDING && !is_head ? "Embedding" : "Linear", {path.text}, 1};
    /* Its names in the text model alone, and in the wrapper once transformers has loaded that. */
    if (is_head) {
        names.paths[names.count++] = "lm_head";
    } else if (blueprint->is_wrapped && starts_with(path.text, decoder)) {
        const char *rest = path.text + strlen(decoder);
        snprintf(alone.text, sizeof alone.text, "model.%.400s", rest);
        snprintf(loaded.text, sizeof loaded.text, "model.language_model.%.400s", rest);
        if (strcmp(alone.text, path.text) != 0)
            names.paths[names.count++] = alone.text;
        if (strcmp(loaded.text, path.text) != 0)
            names.paths[names.count++] = loaded.text;
    }
    DN_TRY(dn_scheme_for(quantization, &names, known_quantised, scheme, error));
    if (*scheme && weight->source->input_major)
        *scheme = (*scheme)->for_input_major;
    return DUNLIN_OK;
}

dunlin_status dn_weights_assume(dn_blueprint *blueprint, const dn_quantization *quantization,
                                dunlin_error *error)
{
    for (size_t id = 1; quantization->method && id < blueprint->model.weight_count; id++) {
        const dn_weight *weight = &blueprint->model.weights[id];
        dn_weight_source *source = &blueprint->sources[id];
        const dn_scheme *scheme = NULL;
        const char *type = dn_json_text(quantization->block_types, weight->name);
        if (type && !take_blocks(source, type))
            source->type = float_type(type);
        if (!quantization->block_types && !dn_is_vector(weight) && weight->role != DN_WEIGHT_ROUTER)
            DN_TRY(find_scheme(blueprint, quantization, weight, false, &scheme, error));
        if (scheme)
            DN_TRY(dn_stored_open(NULL, scheme, source->site, &source->stored, error));
    }
    return DUNLIN_OK;
}

void dn_weights_presume_bf16(dn_blueprint *blueprint)
{
    for (size_t id = 1; id < blueprint->model.weight_count; id++)
        if (!blueprint->sources[id].constants)
            blueprint->sources[id].type = DN_BF16;
}

void dn_weights_randomize(dn_blueprint *blueprint, uint64_t seed)
{
    for (size_t id = 1; id < blueprint->model.weight_count; id++) {
        const dn_weight *weight = &blueprint->model.weights[id];
        dn_weight_source *source = &blueprint->sources[id];
        if (source->adjustment.is_constant)
            continue;
        source->seed = seed;
        for (const char *c = weight->name; *c; c++)
            source->seed = dn_mix(source->seed ^ (uint64_t)*c);
        dn_shape shape = dn_float_shape(source);
        dn_log(DUNLIN_LOG_DEBUG, "%s %s %s: random values for the %s", weight->name,
               dn_shape_describe(&shape).text,
               source->stored || source->blocks ? "quantised" : dn_float_name(source->type),
               dn_part_names[weight->part]);
    }
}

/* The tensors decide whether a module is quantised, and the config must then say how. */
static dunlin_status match_weight(const dn_blueprint *blueprint,
                                  const dn_quantization *quantization, const dn_weight *weight,
                                  dn_weight_source *source, dunlin_error *error)
{
    const dn_tensors *tensors = blueprint->tensors;
    if (source->adjustment.is_constant)
        return DUNLIN_OK;
    if (dn_is_vector(weight) || !quantization->method || quantization->block_types)
        return match_floats(tensors, source, error);
    const dn_tensor *found = dn_find_weight(tensors, weight->name);
    if (found && strcmp(found->name, weight->name) == 0 && holds_floats(found))
        return match_floats(tensors, source, error);
    const dn_scheme *scheme;
    DN_TRY(find_scheme(blueprint, quantization, weight, found != NULL, &scheme, error));
    if (scheme)
        return dn_stored_open(tensors, scheme, source->site, &source->stored, error);
    if (!found)
        return match_floats(tensors, source, error);
    return dn_fail_tensor(tensors, found, error, "is quantised (%s), but %s", found->dtype,
                          source->input_major
                              ? FORMATS_OF_STACKS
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

static bool is_cut_off(const dn_blueprint *blueprint, const char *name)
{
    const char *layers = blueprint->model.encoding.is_encoder ? "encoder.layer." : "layers.";
    const char *decoder = dn_decoder_prefix(blueprint);
    if (!starts_with(name, decoder) || !starts_with(name + strlen(decoder), layers))
        return false;
    size_t layer = strtoull(name + strlen(decoder) + strlen(layers), NULL, 10);
    return layer >= blueprint->drawn_layers && layer < blueprint->stored_layers;
}

static const char *reason_to_skip(const dn_blueprint *blueprint,
                                  const dn_quantization *quantization, const dn_tensor *tensor)
{
    const char *name = tensor->name, *reason = reason_to_skip_scale(quantization, name);
    if (reason)
        return reason;
    if (is_spare_bias(blueprint->tensors, tensor))
        return "a bias of zeros";
    if (strstr(name, "rotary_emb.inv_freq"))
        return "RoPE's frequencies come from the config";
    for (size_t i = 0; i < blueprint->idle_count; i++)
        if (starts_with(name, blueprint->idle[i].start))
            return blueprint->idle[i].reason;
    if (blueprint->target)
        return dn_is_listed("d2t, t2d", name) ? "no weight; d2t maps the draft's vocabulary" : NULL;
    if (blueprint->is_wrapped && dn_is_of_a_tower(name))
        return "it is for images or sound, and no part of the text model";
    return is_cut_off(blueprint, name) ? "its layer is cut off by hf_overrides" : NULL;
}

/* `users` has, for each tensor, the first weight that takes from it. */
static dunlin_status account_for_tensors(const dn_blueprint *blueprint,
                                         const dn_quantization *quantization,
                                         const dn_weight **users, dunlin_error *error)
{
    const dn_tensors *tensors = blueprint->tensors;
    for (size_t i = 0; i < tensors->count; i++) {
        const dn_tensor *tensor = &tensors->tensors[i];
        const dn_weight *user = users[i];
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
               !user                ? "skipped:"
               : dn_is_vector(user) ? "kept as floats for the"
                                    : "packed for the",
               place);
    }
    return DUNLIN_OK;
}

dunlin_status dn_weights_match(dn_blueprint *blueprint, const dn_quantization *quantization,
                               dunlin_error *error)
{
    const dn_tensors *tensors = blueprint->tensors;
    const dn_model *model = &blueprint->model;
    for (size_t id = 1; id < model->weight_count; id++)
        DN_TRY(match_weight(blueprint, quantization, &model->weights[id], &blueprint->sources[id],
                            error));
    const dn_weight **users = calloc(tensors->count, sizeof *users);
    if (!users)
        return dn_fail_memory(error);
    for (size_t id = model->weight_count - 1; id > 0; id--) {
        const dn_weight_source *source = &blueprint->sources[id];
        if (source->tensor)
            users[source->tensor - tensors->tensors] = &model->weights[id];
        for (dn_tensor_role role = 0; source->stored && role < DN_ROLES; role++)
            if (source->stored->used[role])
                users[source->stored->used[role] - tensors->tensors] = &model->weights[id];
    }
    dunlin_status status = account_for_tensors(blueprint, quantization, users, error);
    free(users);
    return status;
}
