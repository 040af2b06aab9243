#include "api/preparation.h"

#include "api/pooling/pooling.h"
#include "base/floats.h"
#include "base/log.h"
#include "checkpoint/safetensors.h"
#include "executor/ranks/ranks.h"
#include "families/catalog.h"
#include "parallel/ranks.h"
#include "text/templates/built_in.h"

#include <stdlib.h>

const char *dunlin_version(void)
{
    return DUNLIN_VERSION;
}

void dunlin_free(void *memory)
{
    free(memory);
}

static void forget_text(dunlin_model *model)
{
    dn_tokenizer_free(model->tokenizer);
    dn_chat_template_free(model->chat_template);
    json_object_put(model->generation_config);
    free(model->rules.end_tokens.ids);
    model->tokenizer = NULL;
    model->chat_template = NULL;
    model->generation_config = NULL;
    model->rules = (dn_sampling_rules){0};
}

void dn_model_order(const dunlin_model *model, dn_rank_order order, const char *name)
{
    if (!model->has_followers)
        return;
    if (model->executor)
        dn_ranks_executor_dismiss(model->executor);
    dn_job_order(order, name);
}

void dunlin_close(dunlin_model *model)
{
    DN_DEFAULT_FLOATS;
    /* What the child of a fork inherited may be half changed, so it is left alone. */
    if (!model || (model->engine && dn_engine_check_process(model->engine, NULL) != DUNLIN_OK))
        return;
    dn_engine_stop(model->engine);
    dn_model_order(model, DN_ORDER_CLOSE, NULL);
    if (model->has_followers)
        dn_job_end();
    dn_vision_free(&model->vision);
    if (model->executor)
        model->executor->kind->close(model->executor);
    dunlin_close(model->weights.successor);
    dn_device_choice_free(&model->choice);
    dn_pool_free(model->pool);
    dn_registry_free(model->adapters);
    dn_recipe_free(&model->recipe);
    dn_checkpoint_free(&model->draft);
    dn_checkpoint_free(&model->target);
    forget_text(model);
    dn_source_close(model->text_source);
    json_object_put(model->options.json);
    dn_vocabulary_free(&model->tries.vocabulary);
    pthread_mutex_destroy(&model->tries.lock);
    pthread_mutex_destroy(&model->weights.turn);
    free(model->weights.name);
    free(model->weights.options_json);
    free(model->report);
    free(model);
}

dunlin_status dn_model_create(const char *name, const char *options_json, dunlin_model **created,
                              dunlin_error *error)
{
    dunlin_model *model = *created = calloc(1, sizeof *model);
    if (!model)
        return dn_fail_memory(error);
    pthread_mutex_init(&model->tries.lock, NULL);
    dn_vision_init(&model->vision);
    pthread_mutex_init(&model->weights.turn, NULL);
    if (!name || !*name)
        return dn_fail_field(error, "model", "the model's name is empty");
    model->weights.name = strdup(name);
    model->weights.options_json = strdup(options_json ? options_json : "{}");
    if (!model->weights.name || !model->weights.options_json)
        return dn_fail_memory(error);
    DN_TRY(dn_options_parse(options_json, &model->options, error));
    if (model->options.tokenizer_revision && !model->options.tokenizer) {
        DN_TRY(dn_json_set(model->options.json, "tokenizer", json_object_new_string(name), error));
        model->options.tokenizer = dn_json_text(model->options.json, "tokenizer");
    }
    return DUNLIN_OK;
}

dunlin_status dn_model_begin(const char *name, const char *options_json, dunlin_model **created,
                             dunlin_error *error)
{
    DN_TRY(dn_model_create(name, options_json, created, error));
    dunlin_model *model = *created;
    DN_TRY(dn_registry_create(&model->target.blueprint, &model->options.adapters,
                              &model->options.hub, &model->adapters, error));
    if (model->options.asks_for_half)
        dn_log(DUNLIN_LOG_INFO, "dtype float16 runs as auto: Dunlin has no such activations");
    DN_TRY(dn_source_open(name, &model->options.hub, &model->target.source, error));
    DN_TRY(dn_source_fetch(model->target.source, DN_FILES_CONFIG, error));
    return dn_draft_find(&model->draft, &model->target, &model->options, error);
}

dunlin_status dn_model_draw(dunlin_model *model, const dn_tensors *tensors, dunlin_error *error)
{
    if (!model->target.config.json) {
        DN_TRY(dn_config_load(dn_source_folder(model->target.source), model->options.hf_overrides,
                              &model->target.config, error));
        model->plan.machine = dn_rank_machine();
        DN_TRY(dn_pooling_begin(model, error));
    }
    dn_blueprint_free(&model->target.blueprint);
    DN_TRY(dn_blueprint_draw(&model->target.blueprint, &model->target.config, tensors,
                             model->options.expand_latents, error));
    DN_TRY(dn_vision_draw(&model->vision, &model->target, &model->options, error));
    return dn_pooling_read(model, error);
}

dunlin_status dn_model_assume_format(dunlin_model *model, dunlin_error *error)
{
    dn_quantization_free(&model->target.quantization);
    DN_TRY(dn_quantization_read(&model->target.quantization, dn_source_folder(model->target.source),
                                model->target.config.json, error));
    return dn_weights_assume(&model->target.blueprint, &model->target.quantization, error);
}

dunlin_status dn_model_draw_draft(dunlin_model *model, dunlin_error *error)
{
    return dn_draft_draw(&model->draft, &model->target, &model->options, error);
}

dunlin_status dn_model_draw_from_config(dunlin_model *model, dunlin_error *error)
{
    DN_TRY(dn_model_draw(model, NULL, error));
    DN_TRY(dn_model_assume_format(model, error));
    /* A config's dtype is only a hint, so real weights get the benefit of the doubt. */
    if (!model->options.dummy)
        dn_weights_presume_bf16(&model->target.blueprint);
    return dn_model_draw_draft(model, error);
}

static dn_page_key stamp_files(const dunlin_model *model)
{
    dn_page_key stamp = {0};
    dn_stamp_tensors(&stamp, &model->target.tensors);
    dn_stamp_tensors(&stamp, &model->draft.tensors);
    return stamp;
}

bool dn_model_files_changed(const dunlin_model *model)
{
    dn_page_key stamp = stamp_files(model);
    return memcmp(&stamp, &model->weights.stamp, sizeof stamp) != 0;
}

dunlin_status dn_model_find_weights(dunlin_model *model, dunlin_error *error)
{
    DN_TRY(dn_draft_fetch(&model->draft, &model->options, error));
    if (model->options.dummy) {
        dn_weights_randomize(&model->target.blueprint, model->options.seed);
        dn_weights_randomize(&model->draft.blueprint, model->options.seed);
        return DUNLIN_OK;
    }
    DN_TRY(dn_source_fetch(model->target.source, DN_FILES_WEIGHTS, error));
    DN_TRY(dn_tensors_open(dn_source_folder(model->target.source), &model->target.tensors, error));
    DN_TRY(dn_model_draw(model, &model->target.tensors, error));
    DN_TRY(dn_weights_match(&model->target.blueprint, &model->target.quantization, error));
    if (model->plan.executor.models[DN_TARGET].kv_type == DN_FP8)
        DN_TRY(dn_read_kv_scales(&model->target.blueprint, error));
    DN_TRY(dn_model_draw_draft(model, error));
    model->weights.stamp = stamp_files(model);
    return DUNLIN_OK;
}

dunlin_status dn_model_plan(dunlin_model *model, dn_device *device, size_t rank,
                            dunlin_error *error)
{
    if (rank == 0)
        return dn_vision_plan(&model->vision, &model->plan, device, &model->target, &model->draft,
                              &model->options, error);
    model->plan.tower_bytes = 0;
    return dn_plan_make(&model->plan, device, &model->target, &model->draft, &model->options, rank,
                        error);
}

dunlin_status dn_model_fetch_text(dunlin_model *model, dunlin_error *error)
{
    if (model->options.skips_tokenizer)
        return DUNLIN_OK;
    if (!model->options.tokenizer)
        return dn_source_fetch(model->target.source, DN_FILES_TEXT, error);
    dn_hub_options hub = model->options.hub;
    hub.revision = model->options.tokenizer_revision;
    DN_TRY(dn_source_open(model->options.tokenizer, &hub, &model->text_source, error));
    return dn_source_fetch(model->text_source, DN_FILES_TEXT, error);
}

const char *dn_model_text_folder(const dunlin_model *model)
{
    return dn_source_folder(model->text_source ? model->text_source : model->target.source);
}

/* A tokenizer that is opened alone has read no config, and needs none. */
static const char *template_of_family(const dunlin_model *model, const char *folder)
{
    json_object *config = json_object_get(model->target.config.json);
    if (!config)
        dn_json_load_optional(folder, "config.json", &config, NULL);
    const char *source = dn_built_in_template(dn_json_text(config, "model_type"));
    json_object_put(config);
    return source;
}

dunlin_status dn_model_read_text(dunlin_model *model, dunlin_error *error)
{
    const char *folder = dn_model_text_folder(model);
    if (model->options.skips_tokenizer ||
        (model->options.dummy && !model->text_source && !dn_has_tokenizer(folder)))
        return DUNLIN_OK;
    DN_TRY(dn_tokenizer_load(folder, &model->tokenizer, error));
    const char *given = model->options.chat_template;
    given = given ? given : dn_built_in_template(model->options.tokenizer_mode);
    DN_TRY(dn_chat_template_load(folder, given, &model->chat_template, error));
    DN_TRY(
        dn_chat_template_fall_back(model->chat_template, template_of_family(model, folder), error));
    dn_chat_template_set_content_format(model->chat_template, model->options.content_format);
    return DUNLIN_OK;
}

dunlin_status dn_model_check_small_files(dunlin_model *model, bool with_tokenizer,
                                         dunlin_error *error)
{
    if (!model->options.dummy)
        DN_TRY(dn_source_check_weights(model->target.source, error));
    DN_TRY(dn_registry_check_modules(model->adapters, error));
    if (with_tokenizer) {
        DN_TRY(dn_model_fetch_text(model, error));
        DN_TRY(dn_model_read_text(model, error));
    }
    DN_TRY(dn_draft_check_vocabulary(&model->draft, &model->target, model->tokenizer,
                                     &model->options, error));
    DN_TRY(dn_model_read_rules(model, error));
    forget_text(model);
    return DUNLIN_OK;
}

bool dn_model_will_download_weights(const dunlin_model *model)
{
    const dn_source *draft = model->draft.source;
    return !model->options.dummy && (dn_source_lacks(model->target.source, DN_FILES_WEIGHTS) ||
                                     (draft && dn_source_lacks(draft, DN_FILES_DRAFT_WEIGHTS)));
}
