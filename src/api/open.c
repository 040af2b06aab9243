/* Opening a model, on rank 0 and on those that follow it. */
#include "api/check/opening.h"
#include "api/job.h"
#include "api/pooling/pooling.h"
#include "api/preparation.h"
#include "api/weights/residence.h"
#include "base/clock.h"
#include "base/floats.h"
#include "base/log.h"
#include "parallel/ranks.h"

#include <assert.h>

static dunlin_status plan_to_run(void *context, dn_device *device, dunlin_error *error)
{
    dunlin_model *model = context;
    DN_TRY(dn_job_check_ranks(device, &model->options.mesh, error));
    DN_TRY(dn_model_plan(model, device, dn_own_rank(), error));
    return dn_plan_require_fit(&model->plan, error);
}

/* With the weights' real forms. */
static dunlin_status plan_and_check(void *context, dn_device *device, dunlin_error *error)
{
    dunlin_model *model = context;
    DN_TRY(plan_to_run(model, device, error));
    bool is_cpu = dn_device_is_cpu(device);
    if (is_cpu && !model->plan.footprint.needs_check)
        return DUNLIN_OK;
    dunlin_status status = dn_opening_check(device, &model->plan.executor, error);
    if (status == DUNLIN_OK)
        status = dn_vision_check(&model->vision, error);
    if (is_cpu && status == DUNLIN_ERROR_NUMERIC)
        dn_error_prefix(error, "set DUNLIN_ISA to a tier below %s", model->plan.footprint.kernels);
    return status;
}

static dunlin_status check_before_weights(dunlin_model *model, dunlin_error *error)
{
    if (dn_own_rank() != 0)
        return DUNLIN_OK;
    /* With nothing to download, the tokenizer is read only once, beside the weights. */
    return dn_model_will_download_weights(model) ? dn_model_check_small_files(model, true, error)
                                                 : dn_model_fetch_text(model, error);
}

typedef struct {
    dunlin_model *model;
    dunlin_error error;
} text_loading;

static void *load_text(void *argument)
{
    text_loading *loading = argument;
    loading->error.status = dn_model_read_text(loading->model, &loading->error);
    return NULL;
}

static dunlin_status load_weights(dunlin_model *model, dunlin_error *error)
{
    dn_executor_setup *setup = &model->plan.executor;
    DN_TRY(dn_pool_create(setup->threads, &model->pool, error));
    setup->pool = model->pool;
    setup->profile = &model->profile;
    return model->plan.kind->open(setup, &model->executor, error);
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

/* While the weights' sources can still be asked. */
static dunlin_status describe(dunlin_model *model, dunlin_error *error)
{
    model->formats = (dn_reply_formats){model->chat_template,
                                        .tool_call_parser = model->options.tool_call_parser,
                                        .reasoning_parser = model->options.reasoning_parser};
    DN_TRY(dn_reply_formats_probe(&model->formats, error));
    return dn_model_describe(model, NULL, &model->report, error);
}

/* Only rank 0 has the tokenizer. The files stay open, so that the weights can be read again. */
static dunlin_status load(dunlin_model *model, dunlin_error *error)
{
    double start = dn_now();
    if (model->plan.shares_heap)
        dn_share_one_heap();
    if (dn_own_rank() == 0) {
        DN_TRY(dn_registry_load_modules(model->adapters, error));
        DN_TRY(load_side_by_side(model, error));
        DN_TRY(dn_draft_check_vocabulary(&model->draft, &model->target, model->tokenizer,
                                         &model->options, error));
        DN_TRY(dn_pooling_load(model, error));
        DN_TRY(dn_vision_load(&model->vision, model->tokenizer, model->pool, error));
        DN_TRY(dn_model_read_rules(model, error));
        DN_TRY(describe(model, error));
    } else {
        DN_TRY(load_weights(model, error));
    }
    dn_log(DUNLIN_LOG_DEBUG, "loaded %.2f GB in %.2f s; %s kernels on %zu threads",
           (double)dn_plan_weight_bytes(&model->plan) / 1e9, dn_now() - start,
           model->plan.footprint.kernels, model->plan.executor.threads);
    return DUNLIN_OK;
}

/* What cannot run, or cannot fit, is refused before any weights are downloaded. */
static dunlin_status find_device_and_weights(dunlin_model *model, dunlin_error *error)
{
    model->choice.agree = dn_job_agree;
    DN_TRY(dn_device_choose(&model->options, plan_to_run, model, &model->choice, error));
    DN_TRY(dn_job_agree(check_before_weights(model, error), error));
    DN_TRY(dn_job_agree(dn_model_find_weights(model, error), error));
    return dn_device_choose(&model->options, plan_and_check, model, &model->choice, error);
}

/* Every rank calls this with the same arguments. Close *model also after a failure. */
static dunlin_status open_rank(const char *name, const char *options_json, dunlin_model **model,
                               dunlin_error *error)
{
    dunlin_status status = dn_model_begin(name, options_json, model, error);
    if (status == DUNLIN_OK)
        status = dn_model_draw_from_config(*model, error);
    DN_TRY(dn_job_agree(status, error));
    assert(status == DUNLIN_OK);
    DN_TRY(find_device_and_weights(*model, error));
    if (dn_own_rank() == 0)
        dn_device_announce(&(*model)->choice, &(*model)->options);
    DN_TRY(dn_job_settle(&(*model)->plan, &(*model)->target, error));
    DN_TRY(dn_job_agree(load(*model, error), error));
    /* Until here there is no limit, since one rank may have far more to download than another. */
    if (dn_rank_count() > 1)
        dn_ranks_set_patience((*model)->options.rank_timeout_s);
    return DUNLIN_OK;
}

static void tell_of_residence(const dn_plan *plan, const dn_options *options)
{
    if (options->weight_cache == DN_WEIGHT_CACHE_ON && !plan->footprint.maps_weights)
        dn_log(DUNLIN_LOG_WARNING, "weight_cache keeps only a checkpoint's weights, on the CPU");
    if (plan->executor.experts_on_disk)
        dn_log(DUNLIN_LOG_WARNING,
               "memory has room for %.2f GB of the %.2f GB of experts, so the others are read from "
               "disk as they are chosen",
               (double)plan->expert_room / 1e9, (double)plan->footprint.expert_bytes / 1e9);
}

static dunlin_status start_engine(dunlin_model *model, dunlin_error *error)
{
    model->has_followers = dn_rank_count() > 1;
    const dn_plan *plan = &model->plan;
    size_t length = plan->executor.limits.length,
           most = model->target.blueprint.model.max_positions;
    if (!model->options.max_model_len && length < most)
        dn_log(DUNLIN_LOG_WARNING,
               "the KV cache has room for a context of %zu tokens, not the model's %zu", length,
               most);
    tell_of_residence(plan, &model->options);
    model->profile = (dn_profile){.last_lap = dn_now()};
    dn_runner_setup setup = dn_plan_runner(plan, model->executor);
    setup.tower = dn_vision_tower(&model->vision, plan, &model->options);
    return dn_engine_start(setup, &model->engine, error);
}

dunlin_status dunlin_open(const char *name, const char *options_json, dunlin_model **model,
                          dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    dunlin_error unread;
    error = error ? error : &unread;
    *model = NULL;
    DN_TRY(dn_job_invite(name, options_json, error));
    dunlin_status status = open_rank(name, options_json, model, error);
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

static void follow(const char *name, const char *options_json)
{
    dunlin_model *model;
    dunlin_error error;
    if (open_rank(name, options_json, &model, &error) == DUNLIN_OK)
        dn_residence_follow(model);
    dn_ranks_set_patience(0);
    dunlin_close(model);
}

dunlin_status dunlin_join(bool *leads, dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    dunlin_status status = dn_ranks_join(error);
    *leads = dn_own_rank() == 0;
    if (status == DUNLIN_OK && *leads) {
        dn_job_end();
        return DUNLIN_OK;
    }
    if (status == DUNLIN_OK)
        dn_job_follow(follow);
    dn_ranks_leave();
    return status;
}

const char *dunlin_describe(const dunlin_model *model)
{
    return model->report;
}
