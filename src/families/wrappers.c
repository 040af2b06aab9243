#include "families/wrappers.h"

#include <stdio.h>

#define BESIDE "language_model.model."
#define INSIDE "model.language_model."
#define TEXT_MODEL "model.text_model."
#define PLAIN "model."

const dn_wrapper dn_wrappers[] = {
    {"gemma3", "Gemma3ForConditionalGeneration", "gemma3_text", BESIDE},
    {"gemma4", "Gemma4ForConditionalGeneration", "gemma4_text", INSIDE},
    {"gemma4_unified", "Gemma4UnifiedForConditionalGeneration", "gemma4_unified_text", INSIDE},
    {"idefics3", "Idefics3ForConditionalGeneration", "llama", TEXT_MODEL},
    {"kimi_k25", "KimiK25ForConditionalGeneration, Kimi_K25ForConditionalGeneration", "kimi_k2",
     BESIDE},
    {"llama4", "Llama4ForConditionalGeneration", "llama4_text", BESIDE},
    {"llava", "LlavaForConditionalGeneration, LlavaLlamaForCausalLM", "llama", BESIDE},
    {"mistral3", "Mistral3ForConditionalGeneration", "mistral", BESIDE},
    {"mllama", "MllamaForConditionalGeneration", "mllama_text_model", BESIDE},
    {"phi3_v", "Phi3VForCausalLM", "phi3", PLAIN},
    {"qwen2_5_vl", "Qwen2_5_VLForConditionalGeneration", "qwen2_5_vl_text", PLAIN},
    {"qwen2_vl", "Qwen2VLForConditionalGeneration", "qwen2_vl_text", PLAIN},
    {"qwen3_5", "Qwen3_5ForConditionalGeneration", "qwen3_5_text", INSIDE},
    {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe_text", INSIDE},
    {"qwen3_vl", "Qwen3VLForConditionalGeneration", "qwen3_vl_text", INSIDE},
    {"qwen3_vl_moe", "Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe_text", INSIDE},
    {"smolvlm", "SmolVLMForConditionalGeneration", "llama", TEXT_MODEL},
};
const size_t dn_wrapper_count = DN_COUNT(dn_wrappers);

const dn_wrapper *dn_find_wrapper(const char *model_type)
{
    for (size_t i = 0; i < dn_wrapper_count; i++)
        if (strcmp(model_type, dn_wrappers[i].model_type) == 0)
            return &dn_wrappers[i];
    return NULL;
}

static bool has_module(const dn_tensors *tensors, const char *prefix, const char *module)
{
    dn_tensor_name name;
    snprintf(name.text, sizeof name.text, "%s%s.weight", prefix, module);
    return dn_find_weight(tensors, name.text) != NULL;
}

/* transformers changes the prefix when it saves a model again, and also keeps a wrapper's for a
 * text model that was taken out of it. */
void dn_find_decoder(dn_blueprint *blueprint, const dn_wrapper *wrapper)
{
    static const char *const prefixes[] = {PLAIN, INSIDE, BESIDE, TEXT_MODEL,
                                           "model.language_model.model."};
    const dn_tensors *tensors = blueprint->tensors;
    const char *decoder = wrapper ? wrapper->decoder : PLAIN;
    for (size_t i = 0; i < DN_COUNT(prefixes) && !has_module(tensors, decoder, "embed_tokens"); i++)
        if (has_module(tensors, prefixes[i], "embed_tokens"))
            decoder = prefixes[i];
    bool beside = has_module(tensors, "language_model.", "lm_head") ||
                  (strcmp(decoder, BESIDE) == 0 && !has_module(tensors, "", "lm_head"));
    blueprint->is_wrapped = wrapper || strcmp(decoder, PLAIN) != 0;
    blueprint->is_bare = blueprint->is_headless && has_module(tensors, "", "embed_tokens");
    snprintf(blueprint->decoder, sizeof blueprint->decoder, "%s", decoder);
    snprintf(blueprint->head, sizeof blueprint->head, "%slm_head", beside ? "language_model." : "");
}

bool dn_is_of_a_tower(const char *name)
{
    static const char *const words[] = {"vision", "visual",    "image",
                                        "audio",  "projector", "connector"};
    if (strncmp(name, PLAIN, strlen(PLAIN)) == 0)
        name += strlen(PLAIN);
    for (size_t i = 0; i < DN_COUNT(words); i++)
        if (memmem(name, strcspn(name, "."), words[i], strlen(words[i])))
            return true;
    return false;
}
