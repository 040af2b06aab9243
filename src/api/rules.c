/* What a model gives its requests: defaults, limits and end tokens. */
#include "api/model.h"

#include "base/file.h"

static dunlin_status read_end_tokens(dunlin_model *model, dunlin_error *error)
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
    return dn_sampling_add_end_token(
        &model->rules, model->tokenizer ? dn_tokenizer_eos(model->tokenizer) : -1, error);
}

dunlin_status dn_model_read_rules(dunlin_model *model, dunlin_error *error)
{
    const dn_options *options = &model->options;
    model->rules = (dn_sampling_rules){.vocab = model->target.blueprint.model.vocab,
                                       .max_logprobs = options->max_logprobs,
                                       .max_length = model->plan.setup.crew.limits.length,
                                       .tokenizer = model->tokenizer,
                                       .tries = &model->tries};
    const char *folder = options->generation_config;
    if (strcmp(folder, "auto") == 0)
        folder = dn_source_folder(model->target.source);
    else if (strcmp(folder, "vllm") == 0)
        folder = NULL;
    else if (!dn_file_exists(folder, "generation_config.json"))
        return dn_fail_field(error, "generation_config",
                             "generation_config must be auto, vllm or a folder that has a "
                             "generation_config.json, not \"%s\"",
                             folder);
    DN_TRY(dn_generation_config_load(folder, options->generation_overrides,
                                     &model->generation_config, error));
    DN_TRY(dn_sampling_read_defaults(&model->rules, model->generation_config, error));
    bool capped = dn_json_get(options->generation_overrides, "max_new_tokens") != NULL;
    model->rules.max_tokens_cap = capped ? model->rules.defaults.max_tokens : SIZE_MAX;
    return read_end_tokens(model, error);
}
