/* What a model gives its requests: defaults, limits and end tokens. */
#include "api/model.h"

#include "base/file.h"

#include <stdlib.h>

/* What transformers saves in a generation config and that changes no answer: at any value, or only
 * at the one given. */
static const struct {
    const char *key, *value;
} IDLE_SETTINGS[] = {
    {"_commit_hash"},
    {"_from_model_config"},
    {"transformers_version"},
    {"bos_token_id"},
    {"pad_token_id"},
    {"use_cache"},
    {"cache_implementation"},
    {"output_attentions"},
    {"output_hidden_states"},
    {"output_logits"},
    {"output_scores"},
    {"return_dict_in_generate"},
    {"diversity_penalty", "0"},
    {"early_stopping", "false"},
    {"encoder_no_repeat_ngram_size", "0"},
    {"encoder_repetition_penalty", "1"},
    {"epsilon_cutoff", "0"},
    {"eta_cutoff", "0"},
    {"length_penalty", "1"},
    {"min_length", "0"},
    {"min_new_tokens", "0"},
    {"no_repeat_ngram_size", "0"},
    {"num_beam_groups", "1"},
    {"num_beams", "1"},
    {"num_return_sequences", "1"},
    {"remove_invalid_values", "false"},
    {"renormalize_logits", "false"},
    {"typical_p", "1"},
};

static bool is_honoured(const char *key)
{
    for (const char *const *known = dn_default_sampling_keys; *known; known++)
        if (strcmp(key, *known) == 0)
            return true;
    return strcmp(key, "max_new_tokens") == 0 || strcmp(key, "eos_token_id") == 0 ||
           strcmp(key, "do_sample") == 0;
}

static bool is_idle(const char *key, json_object *value)
{
    for (size_t i = 0; i < DN_COUNT(IDLE_SETTINGS); i++) {
        const char *idle = IDLE_SETTINGS[i].value;
        if (strcmp(key, IDLE_SETTINGS[i].key) != 0)
            continue;
        if (idle && json_object_is_type(value, json_type_double))
            return json_object_get_double(value) == strtod(idle, NULL);
        return !idle || strcmp(dn_json_shown(value), idle) == 0;
    }
    return false;
}

/* A checkpoint's own file may hold anything, but what the operator chose must take effect. */
static dunlin_status apply_choices(json_object *config, json_object *chosen, json_object *overrides,
                                   dunlin_error *error)
{
    if (!chosen)
        return DUNLIN_OK;
    json_object_iter entry;
    json_object_object_foreachC(chosen, entry)
    {
        if (!entry.val || is_honoured(entry.key) || is_idle(entry.key, entry.val))
            continue;
        bool overridden = dn_json_get(overrides, entry.key) != NULL;
        const char *option = overridden ? "override_generation_config" : "generation_config";
        bool is_length =
            strcmp(entry.key, "max_tokens") == 0 || strcmp(entry.key, "max_length") == 0;
        return dn_fail_field(error, option, "%s sets %.80s, which is not supported; remove it%s",
                             option, entry.key,
                             is_length ? ", or limit answers with max_new_tokens" : "");
    }
    dn_fields fields = {chosen, error, DUNLIN_OK};
    bool greedy = !dn_field_bool(&fields, "do_sample", true);
    /* An overriding temperature is a later word than the folder's do_sample. */
    if (greedy && (dn_json_get(overrides, "do_sample") || !dn_json_get(overrides, "temperature")))
        return dn_json_set(config, "temperature", json_object_new_int(0), error);
    return fields.status;
}

static dunlin_status read_end_tokens(dunlin_model *model, json_object *chosen, dunlin_error *error)
{
    json_object *own;
    dunlin_status status = dn_generation_config_load(
        dn_source_folder(model->target.source), model->options.generation_overrides, &own, error);
    if (status == DUNLIN_OK)
        status = dn_sampling_add_end_tokens(
            &model->rules, dn_json_get(own, "eos_token_id") ? own : model->target.config.json,
            error);
    json_object_put(own);
    DN_TRY(status);
    DN_TRY(dn_sampling_add_end_tokens(&model->rules, chosen, error));
    return dn_sampling_add_end_token(
        &model->rules, model->tokenizer ? dn_tokenizer_eos(model->tokenizer) : -1, error);
}

dunlin_status dn_model_read_rules(dunlin_model *model, dunlin_error *error)
{
    const dn_options *options = &model->options;
    model->rules = (dn_sampling_rules){.vocab = model->target.blueprint.model.vocab,
                                       .max_logprobs = options->max_logprobs,
                                       .max_length = model->plan.executor.limits.length,
                                       .scores = options->scores,
                                       .tokenizer = model->tokenizer,
                                       .tries = &model->tries};
    const char *folder = options->generation_config;
    bool is_own = strcmp(folder, "auto") == 0;
    if (is_own)
        folder = dn_source_folder(model->target.source);
    else if (strcmp(folder, "vllm") == 0)
        folder = NULL;
    else if (!dn_file_exists(folder, "generation_config.json"))
        return dn_fail_field(error, "generation_config",
                             "generation_config must be auto, vllm or a folder that has a "
                             "generation_config.json, not \"%s\"",
                             folder);
    json_object *overrides = options->generation_overrides;
    DN_TRY(dn_generation_config_load(folder, overrides, &model->generation_config, error));
    json_object *chosen = is_own ? overrides : model->generation_config;
    DN_TRY(apply_choices(model->generation_config, chosen, overrides, error));
    DN_TRY(dn_sampling_read_defaults(&model->rules, model->generation_config, error));
    bool capped = dn_json_get(chosen, "max_new_tokens") != NULL;
    model->rules.max_tokens_cap = capped ? model->rules.defaults.max_tokens : SIZE_MAX;
    return read_end_tokens(model, chosen, error);
}
