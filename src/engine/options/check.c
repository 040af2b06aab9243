#include "engine/options/check.h"

#include "base/spelling.h"
#include "base/words.h"

#include <stdio.h>

#define BIT(type) (1U << json_type_##type)

static const struct {
    unsigned allowed;
    const char *description;
} TYPES[] = {
    [DN_A_BOOLEAN] = {BIT(boolean), "true or false"},
    [DN_AN_INTEGER] = {BIT(int) | BIT(double), "an integer"},
    [DN_A_COUNT] = {BIT(int) | BIT(double), "an integer"},
    [DN_A_NUMBER] = {BIT(int) | BIT(double), "a number"},
    [DN_A_STRING] = {BIT(string), "a string"},
    [DN_A_LIST] = {BIT(array), "a list"},
    [DN_A_LIST_OF_IDS] = {BIT(array), "a list"},
    [DN_A_LIST_OF_STRINGS] = {BIT(array), "a list"},
    [DN_AN_OBJECT] = {BIT(object), "an object"},
    [DN_A_STRING_OR_LIST] = {BIT(string) | BIT(array), "a string or a list"},
    [DN_A_STRING_OR_OBJECT] = {BIT(string) | BIT(object), "a string or an object"},
};

/* What vLLM, OpenAI, llama.cpp, Ollama, TGI, SGLang, transformers and their kin take to change an
 * answer. A setting that only tunes one of these, such as mirostat_tau, needs no row. */
typedef struct {
    const char *keys;
    const char *idle;    /* values that change nothing, besides empty ones */
    const char *instead; /* our option for it, whose value it may repeat */
    bool is_schema;      /* so that {} asks for any JSON */
} foreign_option;

static const char ADAPTERS[] = "a loaded adapter's name as model, or in the library as lora_name";
static const char UNNEST[] = "its members as fields of the request";

static const foreign_option FOREIGN[] = {
    {"max_new_tokens|max_completion_tokens|max_output_tokens|max_tokens_to_sample|max_gen_len|"
     "max_length",
     NULL, "max_tokens"},
    {"n_predict|num_predict", "-1|-2", "max_tokens"},
    {"min_new_tokens|min_length", "0", "min_tokens"},
    {"best_of|num_return_sequences|n_cmpl", "1", "n"},
    {"num_beams|beam_width", "1", "use_beam_search and n"},
    {"repeat_penalty|rep_pen", "1", "repetition_penalty"},
    {"do_sample", "true", "temperature"},
    {"random_seed|sampling_seed", "-1", "seed"},
    {"stop_sequences|stop_sequence|stop_strings|stopping_strings", NULL, "stop"},
    {"eos_token_id", NULL, "stop_token_ids"},
    {"no_stop_trim", "false", "include_stop_str_in_output"},
    {"ban_eos_token", "false", "ignore_eos"},
    {"banned_strings|banned_tokens|custom_token_bans|bad_words_ids|suppress_tokens", NULL,
     "bad_words"},
    {"sequence_bias", NULL, "logit_bias"},
    {"n_probs|top_n_tokens|top_logprobs_num|return_logprob", "0|false", "logprobs"},
    {"truncate", "false", "truncate_prompt_tokens"},
    {"return_full_text", "false", "echo"},
    {"guided_regex|guided_choice|guided_grammar|guided_decoding|grammar|grammar_string|regex|ebnf|"
     "structural_tag",
     NULL, "structured_outputs"},
    {"guided_json|json_schema", NULL, "structured_outputs", .is_schema = true},
    {"format", "text", "structured_outputs"},
    {"functions", NULL, "tools"},
    {"function_call", "none|auto", "tool_choice"},
    {"reasoning|thinking|think|enable_thinking", NULL, "reasoning_effort"},
    {"system|system_prompt|instructions", NULL, "messages"},
    {"template", NULL, "chat_template"},
    {"lora|lora_path|lora_request|adapter_id", NULL, ADAPTERS},
    {"extra_body|options|parameters|sampling_params|generation_config", NULL, UNNEST},

    {"typical_p|typical|tfs_z|tfs|guidance_scale|"
     "encoder_repetition_penalty",
     "1"},
    {"mirostat|mirostat_mode|dynatemp_range|dry_multiplier|xtc_probability|top_a|epsilon_cutoff|"
     "eta_cutoff|penalty_alpha|smoothing_factor|no_repeat_ngram_size|n_indent",
     "0"},
    {"top_n_sigma|t_max_predict_ms", "0|-1"},
    {"adaptive_target|thinking_token_budget|thinking_budget|thinking_budget_tokens|"
     "reasoning_budget|reasoning_budget_tokens",
     "-1"},
    {"disable_any_whitespace|disable_additional_properties|watermark|watermarking|"
     "raw|token_healing|post_sampling_probs",
     "false"},
    {"modalities", "text"},
    {"verbosity", "medium"},
    {"logits_processors|custom_logit_processor|vllm_xargs|extra_args|"
     "repetition_detection|stop_regex|whitespace_pattern|guided_whitespace_pattern|"
     "samplers|suffix|input_prefix|input_suffix|audio|images|image_data|web_search_options|"
     "media_io_kwargs|"
     "force_words_ids|negative_prompt|prompt_logprob_token_ids|trace_decode_token_ids"},
    {"prompt_logprob_start|routed_experts_prompt_start", "0"},
};

static const foreign_option *find_foreign(const char *key)
{
    for (size_t i = 0; i < DN_COUNT(FOREIGN); i++)
        if (dn_among(FOREIGN[i].keys, key))
            return &FOREIGN[i];
    return NULL;
}

static bool is_idle(json_object *value, const char *idle)
{
    char number[32];
    idle = idle ? idle : "";
    switch (json_object_get_type(value)) {
    case json_type_null:
        return true;
    case json_type_object:
        return json_object_object_length(value) == 0;
    case json_type_array:
        return dn_json_length(value) == 0 ||
               (dn_json_length(value) == 1 && is_idle(json_object_array_get_idx(value, 0), idle));
    case json_type_string:
        return json_object_get_string_len(value) == 0 ||
               dn_among(idle, json_object_get_string(value));
    case json_type_boolean:
        return dn_among(idle, json_object_get_boolean(value) ? "true" : "false");
    default:
        snprintf(number, sizeof number, "%.17g", json_object_get_double(value));
        return dn_among(idle, number);
    }
}

/* Clients that speak to several servers say one thing in each of their words. */
static bool repeats(const json_object *object, const char *key, const char *ours, unsigned place)
{
    static const char longest[] = "max_completion_tokens";
    if (strcmp(ours, "max_tokens") == 0 && dn_find_option(longest, place) &&
        dn_json_get(object, longest))
        ours = longest;
    json_object *value = dn_json_get(object, key), *own = dn_json_get(object, ours);
    if (strcmp(ours, "reasoning_effort") == 0) {
        if (json_object_is_type(value, json_type_boolean))
            own = dn_json_get(dn_json_get(object, "chat_template_kwargs"), "enable_thinking");
        else if (dn_json_get(value, "effort") && json_object_object_length(value) == 1)
            value = dn_json_get(value, "effort");
    }
    if (own && strcmp(key, "do_sample") == 0)
        return json_object_get_double(own) == 0;
    return own && json_object_equal(value, own);
}

static const char *place_of(const dn_option *option)
{
    return option->places & DN_OF_CHAT                ? "a chat"
           : option->places & DN_OF_SAMPLING          ? "the library's sampling options"
           : option->places & DN_OF_CHAT_ROUTE        ? "the server's /v1/chat/completions"
           : option->places & DN_OF_COMPLETIONS_ROUTE ? "the server's /v1/completions"
                                                      : "the server's other routes";
}

static dunlin_status check_effect(const json_object *object, const char *key, unsigned place,
                                  dunlin_error *error)
{
    json_object *value = dn_json_get(object, key);
    if (dn_find_option(key, place))
        return DUNLIN_OK;
    const dn_option *misplaced = dn_find_option(key, ~0U);
    const foreign_option *foreign = find_foreign(key);
    if (misplaced && !foreign && !is_idle(value, misplaced->idle))
        return dn_fail_field(error, key, "%s would have no effect here; it belongs to %s", key,
                             place_of(misplaced));
    if (!foreign)
        return DUNLIN_OK;
    if (is_idle(value, foreign->idle) &&
        !(foreign->is_schema && json_object_is_type(value, json_type_object)))
        return DUNLIN_OK;
    if (!foreign->instead)
        return dn_fail_field(error, key, "%s is not supported; leave it out", key);
    if (repeats(object, key, foreign->instead, place))
        return DUNLIN_OK;
    return dn_fail_field(error, key, "%s is not supported; use %s", key, foreign->instead);
}

dunlin_status dn_check_option_effects(json_object *object, unsigned place, dunlin_error *error)
{
    /* By our rows and not by the object's members, of which a client may send millions. */
    for (const dn_option *option = dn_request_options; option->key; option++)
        if (dn_json_get(object, option->key))
            DN_TRY(check_effect(object, option->key, place, error));
    for (size_t i = 0; i < DN_COUNT(FOREIGN); i++) {
        for (const char *rest = FOREIGN[i].keys; *rest; rest += *rest == '|') {
            char key[sizeof error->field] = "";
            size_t length = strcspn(rest, "|");
            memcpy(key, rest, length);
            rest += length;
            if (dn_json_get(object, key))
                DN_TRY(check_effect(object, key, place, error));
        }
    }
    return DUNLIN_OK;
}

dunlin_status dn_check_option_types(const json_object *object, unsigned place, dunlin_error *error)
{
    dn_fields fields = {object, error, DUNLIN_OK};
    for (const dn_option *option = dn_request_options; option->key; option++) {
        json_object *member = option->places & place ? dn_json_get(object, option->key) : NULL;
        if (member && !(TYPES[option->type].allowed >> json_object_get_type(member) & 1))
            dn_fields_reject(&fields, option->key, TYPES[option->type].description, member);
    }
    return fields.status;
}

dunlin_status dn_check_options(json_object *object, unsigned place, dunlin_error *error)
{
    json_object_iter entry;
    json_object_object_foreachC(object, entry)
    {
        if (dn_find_option(entry.key, ~0U) || find_foreign(entry.key)) {
            DN_TRY(check_effect(object, entry.key, place, error));
            continue;
        }
        dn_suggestion suggestion = {.word = entry.key};
        for (const dn_option *option = dn_request_options; option->key; option++)
            if (option->places & place)
                dn_suggestion_offer(&suggestion, option->key);
        return dn_refuse_unknown_option(&suggestion, error);
    }
    return dn_check_option_types(object, place, error);
}
