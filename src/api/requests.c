/* Submitting requests, and asking about the running engine. */
#include "api/model.h"

#include "base/floats.h"

static dunlin_status submit(dunlin_model *model, dn_submission submission,
                            const char *sampling_json, dunlin_request **request,
                            dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    *request = NULL;
    DN_TRY(dn_engine_check_process(model->engine, error));
    DN_TRY(
        dn_parse_options_text(sampling_json, "the sampling options", &submission.options, error));
    /* Without prefix caching, only a request's own choices share pages. */
    submission.sharing = model->options.prefix_caching ? 0 : ++model->submissions;
    dunlin_status status = dn_request_create(&model->rules, submission, request, error);
    json_object_put(submission.options);
    if (status == DUNLIN_OK)
        dn_engine_submit(model->engine, *request);
    return status;
}

dunlin_status dunlin_submit(dunlin_model *model, const int32_t *prompt, size_t count,
                            const char *sampling_json, dunlin_request **request,
                            dunlin_error *error)
{
    dn_submission submission = {.tokens = prompt, .length = prompt ? count : 0};
    return submit(model, submission, sampling_json, request, error);
}

dunlin_status dunlin_submit_embeddings(dunlin_model *model, const float *embeddings, size_t count,
                                       size_t width, const char *sampling_json,
                                       dunlin_request **request, dunlin_error *error)
{
    *request = NULL;
    if (width != model->target.blueprint.model.width)
        return dn_fail_field(error, "prompt_embeds",
                             "prompt_embeds has rows of %zu values, but the model's width is %zu",
                             width, model->target.blueprint.model.width);
    dn_submission submission = {
        .embeddings = embeddings, .length = embeddings ? count : 0, .width = width};
    return submit(model, submission, sampling_json, request, error);
}

void dunlin_get_stats(dunlin_model *model, dunlin_stats *stats, size_t size)
{
    dunlin_stats all = dn_engine_stats(model->engine);
    memset(stats, 0, size);
    memcpy(stats, &all, dn_min(size, sizeof all));
}

typedef struct {
    dn_crew *crew;
    double *bytes_per_s, *flops_per_s;
    dunlin_error *error;
    dunlin_status status;
} measurement;

static void measure(void *context)
{
    measurement *job = context;
    job->status = dn_crew_measure(job->crew, job->bytes_per_s, job->flops_per_s, job->error);
}

dunlin_status dunlin_measure_machine(dunlin_model *model, double *bytes_per_s, double *flops_per_s,
                                     dunlin_error *error)
{
    DN_TRY(dn_engine_check_process(model->engine, error));
    measurement job = {&model->crew, bytes_per_s, flops_per_s, error, DUNLIN_OK};
    dn_engine_call(model->engine, measure, &job);
    return job.status;
}

typedef struct {
    dn_profile *running, taken;
} profile_reading;

static void take_profile(void *context)
{
    profile_reading *reading = context;
    reading->taken = *reading->running;
    *reading->running = (dn_profile){.last_lap = dn_now()};
}

dunlin_status dunlin_take_profile(dunlin_model *model, char **profile_json, dunlin_error *error)
{
    static const char *const names[DN_OP_IDLE] = {
        "scheduling",     "drafting",  "embedding",        "norms",   "qkv",
        "rope_and_store", "attention", "attention_output", "routing", "gate_and_up",
        "down",           "head",      "sampling",         "exchange"};
    DN_DEFAULT_FLOATS;
    *profile_json = NULL;
    DN_TRY(dn_engine_check_process(model->engine, error));
    profile_reading reading = {&model->profile};
    dn_engine_call(model->engine, take_profile, &reading);
    dn_buffer out = {0};
    for (size_t i = 0; i < DN_COUNT(names); i++) {
        dn_effort total = reading.taken.totals[i];
        dn_buffer_printf(&out, "%s\"%s\":{\"nanoseconds\":%.0f,\"bytes\":%.0f,\"flops\":%.0f}",
                         i ? "," : "{", names[i], total.seconds * 1e9, total.bytes, total.flops);
    }
    dn_buffer_append_byte(&out, '}');
    *profile_json = dn_buffer_take(&out);
    return *profile_json ? DUNLIN_OK : dn_fail_memory(error);
}
