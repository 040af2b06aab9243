#include "api/plan/origin.h"

#include "base/file.h"
#include "checkpoint/fingerprint.h"

#include <stdlib.h>

static dunlin_status extend(dn_page_key *key, dn_buffer *facts, dunlin_status status,
                            dunlin_error *error)
{
    if (status == DUNLIN_OK && facts->failed)
        status = dn_fail_memory(error);
    *key = dn_page_key_extend(key, facts->data, facts->length);
    dn_buffer_free(facts);
    return status;
}

static dunlin_status add_checkpoint(dn_weight_origin *origin, const dn_checkpoint *checkpoint,
                                    dunlin_error *error)
{
    char real[PATH_MAX];
    origin->folder = dn_source_folder(checkpoint->source);
    if (!realpath(origin->folder, real))
        return dn_fail_errno(error, "find", origin->folder);
    origin->place = dn_page_key_extend(&origin->place, real, strlen(real));
    origin->has_state = checkpoint->tensors.file_count > 0;
    if (!origin->has_state)
        return DUNLIN_OK;
    /* The config as it was read, since its file may have been overwritten by now. */
    dn_buffer facts = {0};
    dn_json_append(&facts, checkpoint->config.json);
    dunlin_status status = dn_list_stamps(origin->folder, &checkpoint->tensors, &facts, error);
    return extend(&origin->state, &facts, status, error);
}

static dunlin_status find_origins(dn_model_setup models[DN_MODELS], const dn_checkpoint *target,
                                  const dn_checkpoint *draft, const dn_options *options,
                                  dunlin_error *error)
{
    dn_weight_origin origin = {.writes = options->weight_cache == DN_WEIGHT_CACHE_ON};
    dn_buffer facts = {0};
    dn_buffer_printf(&facts, "%d %d ", options->expand_latents, target->config.is_headless);
    if (options->hf_overrides && json_object_object_length(options->hf_overrides) > 0)
        dn_json_append(&facts, options->hf_overrides);
    DN_TRY(extend(&origin.place, &facts, DUNLIN_OK, error));
    DN_TRY(add_checkpoint(&origin, target, error));
    models[DN_TARGET].origin = origin;
    if (!models[DN_DRAFT].model)
        return DUNLIN_OK;
    uint64_t method = options->speculation.method;
    origin.place = dn_page_key_extend(&origin.place, &method, sizeof method);
    if (draft->source)
        DN_TRY(add_checkpoint(&origin, draft, error));
    models[DN_DRAFT].origin = origin;
    return DUNLIN_OK;
}

dunlin_status dn_set_origins(dn_model_setup models[DN_MODELS], const dn_checkpoint *target,
                             const dn_checkpoint *draft, const dn_options *options,
                             dunlin_error *error)
{
    if (options->dummy || options->weight_cache == DN_WEIGHT_CACHE_OFF)
        return DUNLIN_OK;
    dunlin_status status = find_origins(models, target, draft, options, error);
    /* Weights that cannot be told apart are read from their checkpoint. */
    bool matters = status == DUNLIN_ERROR_MEMORY || options->weight_cache == DN_WEIGHT_CACHE_ON;
    return matters ? status : DUNLIN_OK;
}
