#include "checkpoint/config.h"

#include "base/file.h"
#include "checkpoint/safetensors.h"

/* RoPE has two spellings, and an override in one must not lose to the config's other. */
static void drop_overridden_rope(json_object *config, json_object *overrides)
{
    if (dn_json_get(overrides, "rope_parameters"))
        json_object_object_del(config, "rope_scaling");
    json_object *parameters = dn_json_get(config, "rope_parameters");
    if (!json_object_is_type(parameters, json_type_object))
        return;
    if (dn_json_get(overrides, "rope_theta"))
        json_object_object_del(parameters, "rope_theta");
    if (json_object_object_get_ex(overrides, "rope_scaling", NULL)) {
        json_object_object_del(parameters, "rope_type");
        json_object_object_del(parameters, "type");
    }
}

dunlin_status dn_config_load(const char *folder, json_object *overrides, dn_config *config,
                             dunlin_error *error)
{
    *config = (dn_config){0};
    if (!dn_file_exists(folder, "config.json")) {
        /* What the folder holds instead, such as GGUF files, is the more useful message. */
        dn_tensors tensors = {0};
        dunlin_status status = dn_tensors_open(folder, &tensors, error);
        dn_tensors_close(&tensors);
        if (status == DUNLIN_OK)
            return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "%s has no config.json", folder);
        dn_error_prefix(error, "no config.json");
        return status;
    }
    DN_TRY(dn_json_load(folder, "config.json", &config->json, error));
    config->stored_layers = json_object_get_uint64(dn_json_get(config->json, "num_hidden_layers"));
    drop_overridden_rope(config->json, overrides);
    return dn_json_merge(config->json, overrides, error);
}

dunlin_status dn_generation_config_load(const char *folder, json_object *overrides,
                                        json_object **config, dunlin_error *error)
{
    *config = NULL;
    if (folder)
        DN_TRY(dn_json_load_optional(folder, "generation_config.json", config, error));
    if (!*config)
        *config = json_object_new_object();
    return *config ? dn_json_merge(*config, overrides, error) : dn_fail_memory(error);
}
