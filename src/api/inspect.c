/* Pulling and inspecting a model, which load no weights. */
#include "api/check/opening.h"
#include "api/preparation.h"
#include "base/floats.h"
#include "checkpoint/gguf.h"
#include "executor/ranks/processes.h"

/* The model need not fit, since another machine may run it. */
static dunlin_status pull_small_files(dunlin_model *model, dunlin_error *error)
{
    if (!dn_model_will_download_weights(model))
        return dn_model_fetch_text(model, error);
    dunlin_status status = dn_model_draw(model, NULL, error);
    /* Such a draft can be judged only beside its target. */
    if (dn_draft_method(model->target.config.json) != DN_SPECULATE_DRAFT_MODEL)
        return dn_model_fetch_text(model, error);
    DN_TRY(status);
    DN_TRY(dn_model_assume_format(model, error));
    DN_TRY(dn_model_draw_draft(model, error));
    DN_TRY(dn_device_attach_cpu(&model->choice.device, error));
    DN_TRY(dn_model_plan(model, model->choice.device, 0, error));
    return dn_model_check_small_files(model, true, error);
}

dunlin_status dunlin_pull(const char *name, const char *options_json, char **folder,
                          dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    dunlin_model *model;
    dunlin_status status = dn_model_begin(name, options_json, &model, error);
    if (status == DUNLIN_OK)
        status = pull_small_files(model, error);
    /* A GGUF file cannot be kept without its weights. */
    if (status == DUNLIN_OK &&
        (!model->options.dummy || dn_is_gguf(dn_source_folder(model->target.source))))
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
static dunlin_status draw_from_config(dunlin_model *model, dunlin_error *refusal,
                                      dunlin_error *error)
{
    DN_TRY(dn_model_draw(model, NULL, error));
    refusal->status = dn_model_assume_format(model, refusal);
    if (refusal->status == DUNLIN_OK || refusal->status == DUNLIN_ERROR_UNSUPPORTED)
        return dn_model_draw_draft(model, error);
    if (error)
        *error = *refusal;
    return refusal->status;
}

typedef struct {
    dunlin_model *model;
    dn_buffer *by_rank;
    bool must_fit;
} inspection;

/* Leaves rank 0's plan, within the limits of all. */
static dunlin_status plan_all_ranks(void *context, dn_device *device, dunlin_error *error)
{
    const inspection *job = context;
    dn_plan *plan = &job->model->plan, all = {0};
    dn_buffer_free(job->by_rank);
    dn_buffer_append_text(job->by_rank, "\"by_rank\":[");
    for (size_t rank = 0; rank < dn_process_count(device->kind, job->model->options.mesh); rank++) {
        DN_TRY(dn_model_plan(job->model, device, rank, error));
        dn_buffer_printf(
            job->by_rank,
            "%s{\"weight_bytes\":%zu,\"kv_bytes_per_token\":%zu,\"memory_needed_bytes\":%zu}",
            rank ? "," : "", dn_plan_weight_bytes(plan), plan->footprint.token_bytes[DN_TARGET],
            plan->needed_bytes);
        if (rank == 0)
            all = *plan;
        dn_plan_lower(&all, dn_plan_capacity(plan));
        all.needed_bytes = dn_max(all.needed_bytes, plan->needed_bytes);
        if (all.shortage.status == DUNLIN_OK)
            all.shortage = plan->shortage;
    }
    *plan = all;
    if (!job->must_fit)
        return DUNLIN_OK;
    DN_TRY(dn_plan_require_fit(plan, error));
    /* A job that is started for this device could not fall back to one that takes more ranks. */
    const dn_options *options = &job->model->options;
    if (dn_device_is_guess(options) &&
        dn_process_count(device->kind, options->mesh) != dn_mesh_size(&options->mesh))
        return dn_opening_check(device, &plan->executor, error);
    return DUNLIN_OK;
}

/* On the device that opening would choose, or if the model fits none, on the first that runs it. */
static dunlin_status plan_to_inspect(dunlin_model *model, dn_buffer *by_rank, dunlin_error *error)
{
    inspection job = {model, by_rank, .must_fit = true};
    dunlin_status status =
        dn_device_choose(&model->options, plan_all_ranks, &job, &model->choice, error);
    if (status == DUNLIN_OK || model->plan.shortage.status == DUNLIN_OK)
        return status;
    job.must_fit = false;
    dn_device_choice_free(&model->choice);
    return dn_device_choose(&model->options, plan_all_ranks, &job, &model->choice, error);
}

static dunlin_status inspect(dunlin_model *model, dn_buffer *extra, dunlin_error *error)
{
    dunlin_error refusal = {0};
    DN_TRY(draw_from_config(model, &refusal, error));
    DN_TRY(plan_to_inspect(model, extra, error));
    bool with_tokenizer =
        model->options.tokenizer || !dn_source_has_config_alone(model->target.source);
    if (refusal.status == DUNLIN_OK)
        refusal.status = dn_model_check_small_files(model, with_tokenizer, &refusal);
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
    dunlin_status status = dn_model_begin(name, options_json, &model, error);
    dn_buffer extra = {0};
    if (status == DUNLIN_OK)
        status = inspect(model, &extra, error);
    if (status == DUNLIN_OK)
        status = dn_model_describe(model, extra.data, report_json, error);
    dn_buffer_free(&extra);
    dunlin_close(model);
    return status;
}
