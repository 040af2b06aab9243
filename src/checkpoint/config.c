#include "checkpoint/config.h"

#include "base/file.h"
#include "base/numbers.h"
#include "checkpoint/gguf.h"
#include "checkpoint/hub.h"
#include "checkpoint/safetensors.h"

/* RoPE has two spellings, and an override in one must not lose to the config's other. */
static void drop_overridden_rope(json_object *config, json_object *overrides)
{
    if (dn_json_get(overrides, "rope_parameters"))
        json_object_object_del(config, "rope_scaling");
    json_object *parameters = dn_json_get(config, "rope_parameters");
    if (dn_json_get(parameters, "full_attention"))
        parameters = dn_json_get(parameters, "full_attention");
    if (!json_object_is_type(parameters, json_type_object))
        return;
    if (dn_json_get(overrides, "rope_theta"))
        json_object_object_del(parameters, "rope_theta");
    if (json_object_object_get_ex(overrides, "rope_scaling", NULL)) {
        json_object_object_del(parameters, "rope_type");
        json_object_object_del(parameters, "type");
    }
}

static dunlin_status copy_member(json_object *to, const char *key, json_object *value,
                                 dunlin_error *error)
{
    return value ? dn_json_set(to, key, json_object_get(value), error) : DUNLIN_OK;
}

static bool append_ids(json_object *list, json_object *ids)
{
    bool is_list = json_object_is_type(ids, json_type_array);
    for (size_t i = 0; i < (is_list ? dn_json_length(ids) : 1); i++) {
        json_object *id = json_object_get(is_list ? json_object_array_get_idx(ids, i) : ids);
        if (json_object_array_add(list, id) != 0) {
            json_object_put(id);
            return false;
        }
    }
    return true;
}

static dunlin_status join_end_tokens(json_object *text, json_object *outer, dunlin_error *error)
{
    static const char key[] = "eos_token_id";
    json_object *own = dn_json_get(text, key), *more = dn_json_get(outer, key);
    if (!own || !more)
        return copy_member(text, key, more, error);
    json_object *all = json_object_new_array();
    if (all && !(append_ids(all, more) && append_ids(all, own))) {
        json_object_put(all);
        all = NULL;
    }
    return dn_json_set(text, key, all, error);
}

static dunlin_status inherit(json_object *text, json_object *outer, dunlin_error *error)
{
    static const char *const keys[] = {
        "quantization_config", "compression_config", "dtype",          "torch_dtype",
        "architectures",       "vision_config",      "image_token_id", "image_token_index",
        "boi_token_id",        "boi_token_index",    "eoi_token_id",   "eoi_token_index",
        "scale_factor",        "mm_tokens_per_image"};
    static const char tie[] = "tie_word_embeddings";
    for (size_t i = 0; i < DN_COUNT(keys); i++)
        DN_TRY(copy_member(text, keys[i], dn_json_get(outer, keys[i]), error));
    DN_TRY(copy_member(text, DN_WRAPPER_KEY, dn_json_get(outer, "model_type"), error));
    /* Where the two disagree one is its class's default, and only the tensors can tell which. */
    json_object *own = dn_json_get(text, tie), *other = dn_json_get(outer, tie);
    if (own && other && !json_object_equal(own, other))
        json_object_object_del(text, tie);
    else
        DN_TRY(copy_member(text, tie, other, error));
    return join_end_tokens(text, outer, error);
}

/* A text model that was taken out of its wrapper may keep a stale text_config. */
static bool is_wrapper(const json_object *config)
{
    return json_object_is_type(dn_json_get(config, "text_config"), json_type_object) &&
           !(dn_json_get(config, "num_hidden_layers") &&
             strstr(dn_json_shown(dn_json_get(config, "architectures")), "ForCausalLM"));
}

static dunlin_status override(json_object *config, json_object *overrides, dunlin_error *error)
{
    drop_overridden_rope(config, overrides);
    return dn_json_merge(config, overrides, error);
}

dunlin_status dn_config_prepare(dn_config *config, json_object *overrides, dunlin_error *error)
{
    json_object *outer = config->json, *nested = dn_json_get(overrides, "text_config");
    if (is_wrapper(outer)) {
        config->json = json_object_get(dn_json_get(outer, "text_config"));
        dunlin_status status = inherit(config->json, outer, error);
        json_object_put(outer);
        DN_TRY(status);
    }
    config->stored_layers = json_object_get_uint64(dn_json_get(config->json, "num_hidden_layers"));
    DN_TRY(override(config->json, overrides, error));
    if (nested && !json_object_is_type(nested, json_type_object))
        return dn_fail_field(error, "hf_overrides", "hf_overrides' text_config must be an object");
    return override(config->json, nested, error);
}

dunlin_status dn_config_load(const char *folder, json_object *overrides, dn_config *config,
                             dunlin_error *error)
{
    *config = (dn_config){0};
    DN_TRY(dn_load_settings(folder, "config.json", &config->json, error));
    if (!config->json) {
        if (dn_file_exists(folder, DN_ADAPTER_CONFIG))
            return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED, DN_NOT_A_MODEL, folder);
        /* What the folder holds instead, such as pickle files, is the more useful message. */
        dn_tensors tensors = {0};
        dunlin_status status = dn_tensors_open(folder, &tensors, error);
        dn_tensors_close(&tensors);
        if (status == DUNLIN_OK)
            return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "%s has no config.json", folder);
        dn_error_prefix(error, "no config.json");
        return status;
    }
    return dn_config_prepare(config, overrides, error);
}

dunlin_status dn_generation_config_load(const char *folder, json_object *overrides,
                                        json_object **config, dunlin_error *error)
{
    *config = NULL;
    if (folder)
        DN_TRY(dn_load_settings(folder, "generation_config.json", config, error));
    if (!*config)
        *config = json_object_new_object();
    return *config ? dn_json_merge(*config, overrides, error) : dn_fail_memory(error);
}
