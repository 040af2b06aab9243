/* Pulling, inspecting, opening and closing a model. */
#include "api/model.h"

#include "api/job.h"
#include "base/clock.h"
#include "base/floats.h"
#include "base/log.h"

#include <assert.h>
#include <stdio.h>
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

void dunlin_close(dunlin_model *model)
{
    DN_DEFAULT_FLOATS;
    /* What the child of a fork inherited may be half changed, so it is left alone. */
    if (!model || (model->engine && dn_engine_check_process(model->engine, NULL) != DUNLIN_OK))
        return;
    dn_engine_stop(model->engine);
    if (model->has_followers) {
        dn_crew_dismiss(&model->crew);
        dn_job_end();
    }
    dn_crew_free(&model->crew);
    dn_pool_free(model->target.compute.pool);
    dn_checkpoint_free(&model->draft);
    dn_checkpoint_free(&model->target);
    forget_text(model);
    dn_source_close(model->text_source);
    json_object_put(model->options.json);
    dn_vocabulary_free(&model->tries.vocabulary);
    pthread_mutex_destroy(&model->tries.lock);
    free(model->report);
    free(model);
}

/* Creates the handle, to be closed also after a failure, and finds the config. */
static dunlin_status begin(const char *name, const char *options_json, dunlin_model **created,
                           dunlin_error *error)
{
    dunlin_model *model = *created = calloc(1, sizeof *model);
    if (!model)
        return dn_fail_memory(error);
    pthread_mutex_init(&model->tries.lock, NULL);
    if (!name || !*name)
        return dn_fail_field(error, "model", "the model's name is empty");
    DN_TRY(dn_options_parse(options_json, &model->options, error));
    if (model->options.asks_for_half)
        dn_log(DUNLIN_LOG_INFO, "dtype float16 runs as auto: Dunlin has no such activations");
    DN_TRY(dn_source_open(name, &model->options.hub, &model->target.source, error));
    DN_TRY(dn_source_fetch(model->target.source, DN_FILES_CONFIG, error));
    return dn_draft_find(&model->draft, &model->target, &model->options, error);
}

/* `tensors` is NULL to go by the config alone. */
static dunlin_status draw(dunlin_model *model, const dn_tensors *tensors, dunlin_error *error)
{
    if (!model->target.config.json) {
        DN_TRY(dn_config_load(dn_source_folder(model->target.source), model->options.hf_overrides,
                              &model->target.config, error));
        model->plan.machine = dn_rank_machine();
    }
    dn_blueprint_free(&model->target.blueprint);
    return dn_blueprint_draw(&model->target.blueprint, &model->target.config, tensors,
                             model->options.expand_latents, error);
}

/* Gives the drawn model the format that its config names. */
static dunlin_status assume_format(dunlin_model *model, dunlin_error *error)
{
    dn_quantization_free(&model->target.quantization);
    DN_TRY(dn_quantization_read(&model->target.quantization, dn_source_folder(model->target.source),
                                model->target.config.json, error));
    return dn_weights_assume(&model->target.blueprint, &model->target.quantization, error);
}

static dunlin_status make_plan(dunlin_model *model, size_t rank, dunlin_error *error)
{
    DN_TRY(dn_draft_draw(&model->draft, &model->target, &model->options, error));
    return dn_plan_make(&model->plan, &model->target, &model->draft, &model->options, rank, error);
}

static dunlin_status plan_to_run(dunlin_model *model, dunlin_error *error)
{
    DN_TRY(make_plan(model, dn_own_rank(), error));
    if (model->plan.shortage.status != DUNLIN_OK && error)
        *error = model->plan.shortage;
    return model->plan.shortage.status;
}

static dunlin_status fetch_text(dunlin_model *model, dunlin_error *error)
{
    if (!model->options.tokenizer)
        return dn_source_fetch(model->target.source, DN_FILES_TEXT, error);
    dn_hub_options hub = model->options.hub;
    hub.revision = NULL;
    DN_TRY(dn_source_open(model->options.tokenizer, &hub, &model->text_source, error));
    return dn_source_fetch(model->text_source, DN_FILES_TEXT, error);
}

static dunlin_status read_text(dunlin_model *model, dunlin_error *error)
{
    const char *folder =
        dn_source_folder(model->text_source ? model->text_source : model->target.source);
    if (model->options.dummy && !model->text_source && !dn_has_tokenizer(folder))
        return DUNLIN_OK;
    DN_TRY(dn_tokenizer_load(folder, &model->tokenizer, error));
    return dn_chat_template_load(folder, model->options.chat_template, &model->chat_template,
                                 error);
}

/* All that loading would refuse and that takes no weights to see, once the model is drawn. */
static dunlin_status check_small_files(dunlin_model *model, bool with_tokenizer,
                                       dunlin_error *error)
{
    if (!model->options.dummy)
        DN_TRY(dn_source_check_weights(model->target.source, error));
    if (with_tokenizer) {
        DN_TRY(fetch_text(model, error));
        DN_TRY(read_text(model, error));
    }
    DN_TRY(dn_draft_check_vocabulary(&model->draft, &model->target, model->tokenizer,
                                     &model->options, error));
    DN_TRY(dn_model_read_rules(model, error));
    forget_text(model);
    return DUNLIN_OK;
}

static bool will_download_weights(const dunlin_model *model)
{
    const dn_source *draft = model->draft.source;
    return !model->options.dummy && (dn_source_lacks(model->target.source, DN_FILES_WEIGHTS) ||
                                     (draft && dn_source_lacks(draft, DN_FILES_DRAFT_WEIGHTS)));
}

/* The model need not fit, since another machine may run it. */
static dunlin_status pull_small_files(dunlin_model *model, dunlin_error *error)
{
    if (!will_download_weights(model))
        return fetch_text(model, error);
    dunlin_status status = draw(model, NULL, error);
    /* An EAGLE draft can be judged only beside its target. */
    if (dn_is_eagle_config(model->target.config.json))
        return fetch_text(model, error);
    DN_TRY(status);
    DN_TRY(assume_format(model, error));
    DN_TRY(make_plan(model, 0, error));
    return check_small_files(model, true, error);
}

dunlin_status dunlin_pull(const char *name, const char *options_json, char **folder,
                          dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    dunlin_model *model;
    dunlin_status status = begin(name, options_json, &model, error);
    if (status == DUNLIN_OK)
        status = pull_small_files(model, error);
    if (status == DUNLIN_OK && !model->options.dummy)
        status = dn_source_fetch(model->target.source, DN_FILES_WEIGHTS, error);
    if (status == DUNLIN_OK)
        status = dn_draft_fetch(&model->draft, &model->options, error);
    *folder = status == DUNLIN_OK ? strdup(dn_source_folder(model->target.source)) : NULL;
    if (status == DUNLIN_OK && !*folder)
        status = dn_fail_memory(error);
    dunlin_close(model);
    return status;
}

/* A format that is not built is sized as floats, and leaves its `refusal`. */
static dunlin_status plan_from_config(dunlin_model *model, size_t rank, dunlin_error *refusal,
                                      dunlin_error *error)
{
    DN_TRY(draw(model, NULL, error));
    refusal->status = assume_format(model, refusal);
    if (refusal->status == DUNLIN_OK || refusal->status == DUNLIN_ERROR_UNSUPPORTED)
        return make_plan(model, rank, error);
    if (error)
        *error = *refusal;
    return refusal->status;
}

static dunlin_status inspect(dunlin_model *model, dn_buffer *extra, dunlin_error *error)
{
    size_t ranks = dn_mesh_size(&model->options.mesh);
    dn_plan *plan = &model->plan, all = {0};
    dunlin_error refusal = {0};
    dn_buffer_append_text(extra, "\"by_rank\":[");
    for (size_t rank = 0; rank < ranks; rank++) {
        DN_TRY(plan_from_config(model, rank, &refusal, error));
        dn_buffer_printf(
            extra,
            "%s{\"weight_bytes\":%zu,\"kv_bytes_per_token\":%zu,\"memory_needed_bytes\":%zu}",
            rank ? "," : "", plan->weight_bytes, plan->cache.bytes_per_token, plan->needed_bytes);
        if (rank == 0)
            all = *plan;
        dn_plan_lower(&all, dn_plan_capacity(plan));
        if (plan->needed_bytes > all.needed_bytes)
            all.needed_bytes = plan->needed_bytes;
        if (all.shortage.status == DUNLIN_OK)
            all.shortage = plan->shortage;
    }
    *plan = all;
    bool with_tokenizer =
        model->options.tokenizer || !dn_source_has_config_alone(model->target.source);
    if (refusal.status == DUNLIN_OK)
        refusal.status = check_small_files(model, with_tokenizer, &refusal);
    if (refusal.status == DUNLIN_ERROR_MEMORY)
        return dn_fail_memory(error);
    if (refusal.status == DUNLIN_ERROR_NETWORK) /* which says nothing of the model */
        return dn_fail(error, refusal.status, "%s", refusal.message);
    bool runnable = refusal.status == DUNLIN_OK;
    dn_buffer_printf(extra, "],\"runnable\":%s,\"refusal\":", runnable ? "true" : "false");
    dn_json_append_string(extra, runnable ? NULL : refusal.message);
    return extra->failed ? dn_fail_memory(error) : DUNLIN_OK;
}

dunlin_status dunlin_inspect(const char *name, const char *options_json, char **report_json,
                             dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    *report_json = NULL;
    dunlin_model *model;
    dunlin_status status = begin(name, options_json, &model, error);
    dn_buffer extra = {0};
    if (status == DUNLIN_OK)
        status = inspect(model, &extra, error);
    if (status == DUNLIN_OK)
        *report_json = dn_plan_report(&model->plan, &model->target, extra.data);
    if (status == DUNLIN_OK && !*report_json)
        status = dn_fail_memory(error);
    dn_buffer_free(&extra);
    dunlin_close(model);
    return status;
}

/* Refuses what cannot run, or cannot fit, before any weights are downloaded. */
static dunlin_status check_before_weights(dunlin_model *model, dunlin_error *error)
{
    DN_TRY(draw(model, NULL, error));
    DN_TRY(assume_format(model, error));
    /* A config's dtype is only a hint, so real weights get the benefit of the doubt. */
    for (size_t i = 0; !model->options.dummy && i < model->target.blueprint.slot_count; i++)
        model->target.blueprint.slots[i].type = DN_BF16;
    DN_TRY(plan_to_run(model, error));
    if (dn_own_rank() != 0)
        return DUNLIN_OK;
    /* With nothing to download, the tokenizer is read only once, beside the weights. */
    return will_download_weights(model) ? check_small_files(model, true, error)
                                        : fetch_text(model, error);
}

static dunlin_status find_weights(dunlin_model *model, dunlin_error *error)
{
    DN_TRY(dn_draft_fetch(&model->draft, &model->options, error));
    if (model->options.dummy)
        return DUNLIN_OK;
    DN_TRY(dn_source_fetch(model->target.source, DN_FILES_WEIGHTS, error));
    DN_TRY(dn_tensors_open(dn_source_folder(model->target.source), &model->target.tensors, error));
    DN_TRY(draw(model, &model->target.tensors, error));
    DN_TRY(dn_weights_match(&model->target.blueprint, &model->target.quantization, error));
    if (model->target.compute.kv_type == DN_FP8)
        DN_TRY(dn_read_kv_scales(&model->target.blueprint, error));
    return plan_to_run(model, error);
}

typedef struct {
    dunlin_model *model;
    dunlin_error error;
} text_loading;

static void *load_text(void *argument)
{
    text_loading *loading = argument;
    loading->error.status = read_text(loading->model, &loading->error);
    return NULL;
}

static dunlin_status load_weights(dunlin_model *model, dunlin_error *error)
{
    dn_compute *compute = &model->target.compute;
    DN_TRY(dn_pool_create(compute->threads, &compute->pool, error));
    return dn_checkpoint_load(&model->target, model->options.seed, error);
}

static dunlin_status load_side_by_side(dunlin_model *model, dunlin_error *error)
{
    text_loading text = {.model = model};
    pthread_t thread;
    DN_TRY(dn_thread_start(&thread, load_text, &text, error));
    dunlin_status status = load_weights(model, error);
    pthread_join(thread, NULL);
    DN_TRY(status);
    if (text.error.status != DUNLIN_OK && error)
        *error = text.error;
    return text.error.status;
}

/* Only rank 0 has the tokenizer and the draft. */
static dunlin_status load(dunlin_model *model, dunlin_error *error)
{
    double start = dn_now();
    if (model->plan.shares_heap)
        dn_share_one_heap();
    if (dn_own_rank() == 0) {
        DN_TRY(load_side_by_side(model, error));
        DN_TRY(
            dn_draft_load(&model->draft, &model->target, model->tokenizer, &model->options, error));
        DN_TRY(dn_model_read_rules(model, error));
    } else {
        DN_TRY(load_weights(model, error));
    }
    dn_tensors_close(&model->target.tensors);
    dn_log(DUNLIN_LOG_DEBUG, "loaded %.2f GB in %.2f s; %s kernels on %zu threads",
           (double)model->plan.weight_bytes / 1e9, dn_now() - start,
           model->target.compute.kernels.name, model->target.compute.threads);
    return dn_crew_init(&model->crew, model->plan.setup.crew, error);
}

dunlin_status dn_model_open_rank(const char *name, const char *options_json, dunlin_model **model,
                                 dunlin_error *error)
{
    dunlin_status status = begin(name, options_json, model, error);
    if (status == DUNLIN_OK)
        status = check_before_weights(*model, error);
    DN_TRY(dn_job_agree(status, error));
    assert(status == DUNLIN_OK);
    DN_TRY(dn_job_agree(find_weights(*model, error), error));
    DN_TRY(dn_job_settle(&(*model)->plan, &(*model)->target, error));
    DN_TRY(dn_job_agree(load(*model, error), error));
    /* Until here there is no limit, since one rank may have far more to download than another. */
    if (dn_rank_count() > 1)
        dn_ranks_set_patience((*model)->options.rank_timeout_s);
    return DUNLIN_OK;
}

static dunlin_status start_engine(dunlin_model *model, dunlin_error *error)
{
    model->has_followers = dn_rank_count() > 1;
    const dn_plan *plan = &model->plan;
    model->formats = (dn_reply_formats){model->chat_template,
                                        .tool_call_parser = model->options.tool_call_parser,
                                        .reasoning_parser = model->options.reasoning_parser};
    DN_TRY(dn_reply_formats_probe(&model->formats, error));
    model->report = dn_model_describe(model);
    if (!model->report)
        return dn_fail_memory(error);
    size_t length = plan->setup.crew.limits.length,
           most = model->target.blueprint.model.max_positions;
    if (!model->options.max_model_len && length < most)
        dn_log(DUNLIN_LOG_WARNING,
               "the KV cache has room for a context of %zu tokens, not the model's %zu", length,
               most);
    model->profile.last_lap = dn_now();
    model->target.compute.profile = &model->profile;
    return dn_engine_start(plan->setup, &model->crew, &model->engine, error);
}

dunlin_status dunlin_open(const char *name, const char *options_json, dunlin_model **model,
                          dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    dunlin_error unread;
    error = error ? error : &unread;
    *model = NULL;
    DN_TRY(dn_job_invite(name, options_json, error));
    dunlin_status status = dn_model_open_rank(name, options_json, model, error);
    if (status == DUNLIN_OK)
        status = start_engine(*model, error);
    else if (dn_rank_count() > 1)
        dn_job_end();
    if (status != DUNLIN_OK) {
        dunlin_close(*model);
        *model = NULL;
    }
    return status;
}

const char *dunlin_describe(const dunlin_model *model)
{
    return model->report;
}
