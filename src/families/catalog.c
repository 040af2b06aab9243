#include "families/catalog.h"

#include "families/family.h"

#include <strings.h>

static const struct {
    const char *model_type, *architecture;
    void (*describe)(dn_blueprint *blueprint);
} FAMILIES[] = {
    {"llama", "LlamaForCausalLM", dn_describe_llama},
    {"mistral", "MistralForCausalLM", dn_describe_mistral},
    {"mixtral", "MixtralForCausalLM", dn_describe_mixtral},
    {"qwen2", "Qwen2ForCausalLM", dn_describe_qwen2},
    {"qwen3", "Qwen3ForCausalLM", dn_describe_qwen3},
    {"qwen3_moe", "Qwen3MoeForCausalLM", dn_describe_qwen3_moe},
    {"phi3", "Phi3ForCausalLM", dn_describe_phi3},
    {"deepseek_v2", "DeepseekV2ForCausalLM", dn_describe_deepseek_v2},
    {"deepseek_v3", "DeepseekV3ForCausalLM", dn_describe_deepseek_v3},
    {"kimi_k2", "DeepseekV3ForCausalLM", dn_describe_deepseek_v3},
    {"gpt_oss", "GptOssForCausalLM", dn_describe_gpt_oss},
};

static void refuse_family(dn_blueprint *blueprint, const char *key, const char *found)
{
    dn_buffer known = {0};
    for (size_t i = 0; i < DN_COUNT(FAMILIES); i++)
        dn_buffer_printf(&known, "%s%s", i ? ", " : "", FAMILIES[i].model_type);
    dn_refuse(blueprint, key, "%s \"%.80s\" is not supported; Dunlin runs the causal models of %s",
              key, found, known.data ? known.data : "other types");
    dn_buffer_free(&known);
}

/* A relative of a family, such as a classifier or a draft, often keeps the family's model_type. */
static void check_architecture(dn_blueprint *blueprint)
{
    json_object *list = dn_field_array(&blueprint->config, "architectures");
    const char *name = list ? json_object_get_string(json_object_array_get_idx(list, 0)) : NULL;
    for (size_t i = 0; name && i < DN_COUNT(FAMILIES); i++)
        if (strcasecmp(name, FAMILIES[i].architecture) == 0)
            return;
    if (name)
        refuse_family(blueprint, "architectures", name);
}

dunlin_status dn_blueprint_draw(dn_blueprint *blueprint, const dn_config *config,
                                const dn_tensors *tensors, bool expand_latents, dunlin_error *error)
{
    *blueprint = (dn_blueprint){
        .expands_latents = expand_latents,
        .stored_layers = config->stored_layers,
        .config = {.object = config->json, .error = error},
        .tensors = tensors,
    };
    dn_field_require(&blueprint->config, "model_type");
    const char *model_type = dn_field_string(&blueprint->config, "model_type", "");
    size_t family = 0;
    while (family < DN_COUNT(FAMILIES) && strcmp(model_type, FAMILIES[family].model_type) != 0)
        family++;
    if (family == DN_COUNT(FAMILIES)) {
        refuse_family(blueprint, "model_type", model_type);
    } else {
        blueprint->model_type = FAMILIES[family].model_type;
        check_architecture(blueprint);
        dn_read_float_type(blueprint);
        FAMILIES[family].describe(blueprint);
    }
    if (blueprint->config.status != DUNLIN_OK)
        dn_error_prefix(error, "config.json");
    return dn_end_drawing(blueprint);
}

dunlin_status dn_blueprint_draw_prediction(dn_blueprint *blueprint, const dn_config *config,
                                           const dn_tensors *tensors, const dn_blueprint *target,
                                           dunlin_error *error)
{
    *blueprint = (dn_blueprint){
        .model_type = target->model_type,
        .stored_layers = config->stored_layers,
        .config_type = target->config_type,
        .target = &target->model,
        .config = {.object = config->json, .error = error},
        .tensors = tensors,
    };
    bool stored = tensors ? target->prediction_layers > 0
                          : dn_read_count(blueprint, "num_nextn_predict_layers", 1) > 0;
    if (!target->sizes.latent_rank || !stored)
        return dn_fail_field(error, "method",
                             "mtp needs DeepSeek-V3's multi-token-prediction layer "
                             "(model.layers.%zu.eh_proj), which this %s checkpoint lacks",
                             config->stored_layers, target->model_type);
    dn_describe_prediction(blueprint, strcmp(target->model_type, "deepseek_v2") != 0);
    return dn_end_drawing(blueprint);
}
