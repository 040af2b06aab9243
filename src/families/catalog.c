#include "families/catalog.h"

#include "families/models/models.h"
#include "families/wrappers.h"

#include <stdlib.h>
#include <strings.h>

static const struct dn_family {
    const char *model_type, *architecture;
    void (*describe)(dn_blueprint *blueprint);
    bool predicts; /* its checkpoints may have a multi-token-prediction layer */
    bool reads_per_layer_config;
    bool is_encoder;
} FAMILIES[] = {
    {"llama", "LlamaForCausalLM", dn_describe_llama},
    {"xverse", "XverseForCausalLM", dn_describe_llama},
    {"smollm3", "SmolLM3ForCausalLM", dn_describe_smollm3},
    {"mllama_text_model", "MllamaForCausalLM", dn_describe_mllama},
    {"llama4_text", "Llama4ForCausalLM", dn_describe_llama4},
    {"mistral", "MistralForCausalLM", dn_describe_mistral},
    {"ministral", "MinistralForCausalLM", dn_describe_mistral},
    {"ministral3", "Ministral3ForCausalLM", dn_describe_ministral3},
    {"mixtral", "MixtralForCausalLM", dn_describe_mixtral},
    {"qwen2", "Qwen2ForCausalLM", dn_describe_qwen2},
    {"qwen2_vl_text", "Qwen2ForCausalLM", dn_describe_qwen2_vl},
    {"qwen2_5_vl_text", "Qwen2ForCausalLM", dn_describe_qwen2_vl},
    {"mimo", "MiMoForCausalLM", dn_describe_mimo},
    {"qwen3", "Qwen3ForCausalLM", dn_describe_qwen3},
    {"qwen3_moe", "Qwen3MoeForCausalLM", dn_describe_qwen3_moe},
    {"qwen3_vl_text", "Qwen3ForCausalLM", dn_describe_qwen3_vl},
    {"qwen3_vl_moe_text", "Qwen3MoeForCausalLM", dn_describe_qwen3_vl_moe},
    {"qwen3_next", "Qwen3NextForCausalLM", dn_describe_qwen3_next, true},
    {"qwen3_5_text", "Qwen3_5ForCausalLM", dn_describe_qwen3_5, true},
    {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", dn_describe_qwen3_5_moe, true},
    {"phi3", "Phi3ForCausalLM", dn_describe_phi3},
    {"deepseek_v2", "DeepseekV2ForCausalLM", dn_describe_deepseek_v2, true},
    {"deepseek_v3", "DeepseekV3ForCausalLM", dn_describe_deepseek_v3, true},
    {"deepseek_v32", "DeepseekV32ForCausalLM", dn_describe_deepseek_v32, true},
    {"kimi_k2", "DeepseekV3ForCausalLM", dn_describe_deepseek_v3, true},
    {"glm4_moe", "Glm4MoeForCausalLM", dn_describe_glm4_moe, true},
    {"glm4_moe_lite", "Glm4MoeLiteForCausalLM", dn_describe_glm4_moe_lite, true},
    {"glm_moe_dsa", "GlmMoeDsaForCausalLM", dn_describe_glm_moe_dsa, true},
    {"gpt_oss", "GptOssForCausalLM", dn_describe_gpt_oss},
    {"gemma", "GemmaForCausalLM", dn_describe_gemma},
    {"gemma3_text", "Gemma3ForCausalLM", dn_describe_gemma3},
    {"gemma4_text", "Gemma4ForCausalLM", dn_describe_gemma4, .reads_per_layer_config = true},
    {"gemma4_unified_text", "Gemma4UnifiedForCausalLM", dn_describe_gemma4_unified,
     .reads_per_layer_config = true},
    {"granite", "GraniteForCausalLM", dn_describe_granite},
    {"granitemoe", "GraniteMoeForCausalLM", dn_describe_granitemoe},
    {"granitemoehybrid", "GraniteMoeHybridForCausalLM", dn_describe_granitemoehybrid},
    {"minicpm3", "MiniCPM3ForCausalLM", dn_describe_minicpm3},
    {"minimax_m2", "MiniMaxM2ForCausalLM", dn_describe_minimax_m2},
    {"bert", "BertForMaskedLM", dn_describe_bert, .is_encoder = true},
    {"roberta", "RobertaForMaskedLM", dn_describe_roberta, .is_encoder = true},
    {"xlm-roberta", "XLMRobertaForMaskedLM", dn_describe_roberta, .is_encoder = true},
    {"camembert", "CamembertForMaskedLM", dn_describe_roberta, .is_encoder = true},
};

/* Keys that change the arithmetic in ways that no family has, and the values that do not. */
static const char *const UNBUILT_KEYS[][2] = {
    {"is_causal", "true"},
    {"use_bidirectional_attention", "false, vision"},
    {"attn_logit_softcapping", ""},
    {"llama_4_scaling", ""},
    {"clip_qkv", ""},
    {"alibi", "false"},
};

enum { NEAREST = 4, NAME_BYTES = 64 };

/* From 0 to 1, by the most letters that both have in the same order. */
static double likeness(const char *word, const char *name)
{
    size_t rows = dn_min(strlen(word), NAME_BYTES), columns = dn_min(strlen(name), NAME_BYTES);
    uint8_t common[NAME_BYTES + 1][NAME_BYTES + 1] = {{0}};
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < columns; j++)
            common[i + 1][j + 1] = strncasecmp(word + i, name + j, 1) == 0
                                       ? (uint8_t)(common[i][j] + 1)
                                       : (uint8_t)dn_max(common[i][j + 1], common[i + 1][j]);
    return 2.0 * common[rows][columns] / (double)(rows + columns);
}

static void refuse_type(dn_blueprint *blueprint, const char *key, const char *found)
{
    const char *nearest[NEAREST] = {0};
    double scores[NEAREST] = {0};
    for (size_t i = 0; i < DN_COUNT(FAMILIES) + dn_wrapper_count; i++) {
        const char *name = i < DN_COUNT(FAMILIES) ? FAMILIES[i].model_type
                                                  : dn_wrappers[i - DN_COUNT(FAMILIES)].model_type;
        /* A wrapper stands for its text model. */
        double score = strstr(name, "_text") ? -1 : likeness(found, name);
        size_t place = NEAREST;
        for (; place > 0 && (!nearest[place - 1] || scores[place - 1] < score); place--)
            if (place < NEAREST) {
                nearest[place] = nearest[place - 1];
                scores[place] = scores[place - 1];
            }
        if (place < NEAREST) {
            nearest[place] = name;
            scores[place] = score;
        }
    }
    dn_refuse(blueprint, key,
              "%s \"%.80s\" is not supported; the nearest that run are %s, %s, %s and %s", key,
              found, nearest[0], nearest[1], nearest[2], nearest[3]);
}

const char *dn_architecture_of(const json_object *config)
{
    json_object *list = dn_json_get(config, "architectures");
    json_object *first = dn_json_length(list) ? json_object_array_get_idx(list, 0) : NULL;
    return json_object_is_type(first, json_type_string) ? json_object_get_string(first) : "";
}

/* A family's class without a head, or with a classifier's. */
static bool is_headless_class(const char *name)
{
    static const char endings[] = "Model, TextModel, ForSequenceClassification, "
                                  "ForTokenClassification, ForPreTraining";
    for (size_t i = 0; i < DN_COUNT(FAMILIES); i++) {
        const char *own = FAMILIES[i].architecture;
        size_t stem = (size_t)(strstr(own, "For") - own);
        if (strncasecmp(name, own, stem) == 0 && dn_is_listed(endings, name + stem))
            return true;
    }
    return false;
}

bool dn_config_cannot_generate(const json_object *config)
{
    const char *type = dn_json_text(config, "model_type");
    for (size_t i = 0; type && i < DN_COUNT(FAMILIES); i++)
        if (FAMILIES[i].is_encoder && strcmp(type, FAMILIES[i].model_type) == 0)
            return true;
    return is_headless_class(dn_architecture_of(config));
}

/* A relative of a family, such as a classifier or a draft, often keeps the family's model_type. */
static void check_architecture(dn_blueprint *blueprint, const dn_wrapper *wrapper)
{
    json_object *list = dn_field_array(&blueprint->config, "architectures");
    const char *name = list ? json_object_get_string(json_object_array_get_idx(list, 0)) : NULL;
    if (!blueprint->is_headless && dn_config_cannot_generate(blueprint->config.object))
        dn_refuse(blueprint, "architectures",
                  "architectures \"%.80s\" has no head to generate with; it can embed or classify",
                  name ? name : blueprint->model_type);
    if (!name || is_headless_class(name) || (wrapper && dn_is_listed(wrapper->architectures, name)))
        return;
    for (size_t i = 0; i < DN_COUNT(FAMILIES); i++)
        if (strcasecmp(name, FAMILIES[i].architecture) == 0)
            return;
    dn_refuse(blueprint, "architectures",
              "architectures \"%.80s\" is not supported; Dunlin runs the %s of %s, %s", name,
              blueprint->family->is_encoder ? "encoder and the classifiers" : "causal model",
              blueprint->model_type,
              wrapper ? wrapper->architectures : blueprint->family->architecture);
}

static void find_family(dn_blueprint *blueprint)
{
    dn_fields *config = &blueprint->config;
    const char *outer = dn_field_string(config, DN_WRAPPER_KEY, NULL);
    if (!outer)
        dn_field_require(config, "model_type");
    const char *model_type = dn_field_string(config, "model_type", "");
    const dn_wrapper *wrapper = dn_find_wrapper(outer ? outer : model_type);
    if (outer && !wrapper) {
        refuse_type(blueprint, "model_type", outer);
        return;
    }
    if (wrapper && (!*model_type || strcmp(model_type, wrapper->model_type) == 0))
        model_type = wrapper->text_type;
    for (size_t i = 0; i < DN_COUNT(FAMILIES); i++)
        if (strcmp(model_type, FAMILIES[i].model_type) == 0)
            blueprint->family = &FAMILIES[i];
    if (!blueprint->family) {
        refuse_type(blueprint, outer ? "text_config.model_type" : "model_type", model_type);
        return;
    }
    blueprint->model_type = wrapper ? wrapper->model_type : blueprint->family->model_type;
    check_architecture(blueprint, wrapper);
    dn_find_decoder(blueprint, wrapper);
}

static void refuse_unbuilt_keys(dn_blueprint *blueprint)
{
    static const char key[] = "per_layer_config";
    for (size_t i = 0; i < DN_COUNT(UNBUILT_KEYS); i++)
        dn_require_value(blueprint, UNBUILT_KEYS[i][0], UNBUILT_KEYS[i][1]);
    json_object *layers = dn_field_object(&blueprint->config, key);
    if (layers && json_object_object_length(layers) && !blueprint->family->reads_per_layer_config)
        dn_refuse(blueprint, key, "%s is not supported for %s", key, blueprint->model_type);
}

dunlin_status dn_blueprint_draw(dn_blueprint *blueprint, const dn_config *config,
                                const dn_tensors *tensors, bool expand_latents, dunlin_error *error)
{
    *blueprint = (dn_blueprint){
        .expands_latents = expand_latents,
        .is_headless = config->is_headless,
        .stored_layers = config->stored_layers,
        .config = {.object = config->json, .error = error},
        .tensors = tensors,
    };
    find_family(blueprint);
    if (blueprint->family) {
        refuse_unbuilt_keys(blueprint);
        dn_read_float_type(blueprint);
        blueprint->family->describe(blueprint);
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
        .stored_layers = target->stored_layers,
        .config_type = target->config_type,
        .target = &target->model,
        .config = {.object = config->json, .error = error},
        .tensors = tensors,
    };
    if (!target->family->predicts)
        return dn_fail_field(error, "method",
                             "mtp needs a multi-token-prediction layer, which Dunlin runs for "
                             "DeepSeek, GLM, Qwen3.5 and Qwen3-Next, but not for %s",
                             target->model_type);
    find_family(blueprint);
    target->family->describe(blueprint);
    return dn_end_drawing(blueprint);
}
