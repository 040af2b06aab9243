/* Accounts for every tensor of a checkpoint: used, knowingly skipped, or an error. */
#include "models/weights.h"

#include "base/log.h"

#include <stdlib.h>

static dunlin_status match_slot(const dn_tensors *tensors, dn_slot *slot, dunlin_error *error)
{
    static const char *const dtypes[DN_FLOAT_TYPES] = {
        [DN_F32] = "F32", [DN_BF16] = "BF16", [DN_F16] = "F16"};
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
    for (slot->type = 0; slot->type < DN_FLOAT_TYPES; slot->type++)
        if (strcmp(tensor->dtype, dtypes[slot->type]) == 0)
            return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED, "%s: tensor %s is %s, not BF16, F16 or F32",
                   path, slot->name, tensor->dtype);
}

static const char *reason_to_skip(const dn_blueprint *blueprint, const char *name)
{
    static const char layers[] = "model.layers.";
    if (strstr(name, "rotary_emb.inv_freq"))
        return "RoPE's frequencies come from the config";
    if (blueprint->model.tied && strcmp(name, "lm_head.weight") == 0)
        return "the same as the embedding";
    if (strncmp(name, layers, sizeof layers - 1) != 0)
        return NULL;
    size_t layer = strtoull(name + sizeof layers - 1, NULL, 10);
    if (layer < blueprint->model.layer_count)
        return NULL;
    if (layer < blueprint->stored_layers)
        return "its layer is cut off by hf_overrides";
    if (layer - blueprint->stored_layers < blueprint->prediction_layers)
        return "the multi-token-prediction layer";
    return NULL;
}

/* `users` has, for each tensor, the first slot that takes from it. */
static dunlin_status account_for_tensors(const dn_blueprint *blueprint, const dn_slot **users,
                                         dunlin_error *error)
{
    const dn_tensors *tensors = blueprint->tensors;
    for (size_t i = 0; i < tensors->count; i++) {
        const dn_tensor *tensor = &tensors->tensors[i];
        const dn_slot *user = users[i];
        const char *place =
            user ? dn_part_names[user->part] : reason_to_skip(blueprint, tensor->name);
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

dunlin_status dn_weights_match(dn_blueprint *blueprint, dunlin_error *error)
{
    const dn_tensors *tensors = blueprint->tensors;
    for (size_t i = 0; i < blueprint->slot_count; i++)
        DN_TRY(match_slot(tensors, &blueprint->slots[i], error));
    const dn_slot **users = calloc(tensors->count, sizeof *users);
    if (!users)
        return dn_fail_memory(error);
    for (size_t i = blueprint->slot_count; i-- > 0;)
        users[blueprint->slots[i].tensor - tensors->tensors] = &blueprint->slots[i];
    dunlin_status status = account_for_tensors(blueprint, users, error);
    free(users);
    return status;
}
