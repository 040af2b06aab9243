/* Submitting requests, and asking about the running engine. */
#include "api/requests.h"

#include "api/model.h"
#include "api/pooling/pooling.h"
#include "api/vision/chat_images.h"
#include "base/floats.h"

#include <stdlib.h>

/* A request on its way in. */
typedef struct {
    dunlin_model *model;
    dn_submission submission;
    bool only_checks;
    dn_reply_shape shape;
    dunlin_request *request;
} intake;

/* Of the constraint and of the one option that it may clash with; 0 without a constraint. */
static uint64_t digest_constraint(json_object *sampling)
{
    json_object *constraint = dn_json_get(sampling, "structured_outputs");
    const char *text = constraint ? dn_json_dump(constraint) : NULL;
    if (!text)
        return 0;
    dn_page_key key = {{json_object_get_boolean(dn_json_get(sampling, "ignore_eos"))}};
    key = dn_page_key_extend(&key, text, strlen(text));
    uint64_t digest;
    memcpy(&digest, &key, sizeof digest);
    return digest;
}

static dunlin_status take_adapter(intake *in, dunlin_error *error)
{
    json_object *name = dn_json_get(in->submission.options, "lora_name");
    return name && !in->submission.adapter
               ? dn_registry_take(in->model->adapters, json_object_get_string(name),
                                  (size_t)json_object_get_string_len(name),
                                  in->only_checks ? NULL : &in->submission.adapter, error)
               : DUNLIN_OK;
}

static dunlin_status create_request(intake *in, dunlin_error *error)
{
    dunlin_model *model = in->model;
    /* Compiling is the one slow part of a check, and a batch's prompts share few constraints. */
    uint64_t digest = in->only_checks ? digest_constraint(in->submission.options) : 0;
    _Atomic uint64_t *sound =
        &model->sound_constraints[digest % DN_COUNT(model->sound_constraints)];
    if (digest && *sound == digest)
        json_object_object_del(in->submission.options, "structured_outputs");

    /* Without prefix caching, only a request's own choices share pages. */
    in->submission.sharing = model->options.prefix_caching ? 0 : ++model->submissions;
    dunlin_status status = dn_request_create(&model->rules, in->submission, &in->request, error);
    in->submission.images = NULL;
    if (status != DUNLIN_OK) {
        dn_shape_rename_error(&in->shape, error);
        return status;
    }
    status = dn_identify_images(model, &in->request->prompt, error);
    if (status != DUNLIN_OK) {
        dn_request_free(in->request);
        return status;
    }
    if (digest)
        *sound = digest;
    in->request->reply = in->shape.rules;
    json_object_get(in->shape.rules.tools);
    return DUNLIN_OK;
}

static dunlin_status create_for_completion(intake *in, dunlin_error *error)
{
    DN_TRY(dn_shape_completion(in->submission.options, &in->shape, error));
    return create_request(in, error);
}

static dunlin_status create_for_chat(intake *in, const char *chat_json, dunlin_error *error)
{
    json_object *chat;
    dunlin_prompt *prompt = NULL;
    dunlin_status status = dn_parse_request_options(chat_json, DN_OF_CHAT, &chat, error);
    if (status == DUNLIN_OK)
        status = dn_model_encode_chat(in->model, chat, &prompt, &in->submission.images, error);
    if (status == DUNLIN_OK)
        status = dn_shape_chat(&in->model->formats, chat, prompt, in->submission.options,
                               &in->shape, error);
    if (status == DUNLIN_OK) {
        in->submission.tokens = prompt->tokens;
        in->submission.length = prompt->token_count;
        status = create_request(in, error);
    }
    dn_images_free(in->submission.images);
    free(prompt);
    json_object_put(chat);
    return status;
}

dunlin_status dn_submit(dunlin_model *model, dn_submission submission, const char *chat_json,
                        const char *sampling_json, dunlin_request **request, dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    if (request)
        *request = NULL;
    DN_TRY(dn_engine_health(model->engine, error));
    DN_TRY(dn_require_generation(model, error));
    size_t width = model->target.blueprint.model.width;
    if ((submission.embeddings || submission.width) && submission.width != width)
        return dn_fail_field(error, "prompt_embeds",
                             "prompt_embeds has rows of %zu values, but the model's width is %zu",
                             submission.width, width);
    double began = dn_now();
    dn_lora_hold(submission.adapter);
    intake in = {model, submission, .only_checks = !request};
    dunlin_status status =
        dn_parse_request_options(sampling_json, DN_OF_SAMPLING, &in.submission.options, error);
    if (status == DUNLIN_OK)
        status = take_adapter(&in, error);
    if (status == DUNLIN_OK)
        status =
            chat_json ? create_for_chat(&in, chat_json, error) : create_for_completion(&in, error);
    json_object_put(in.submission.options);
    dn_lora_release(in.submission.adapter);
    DN_TRY(status);
    if (!request) {
        dn_request_free(in.request);
        return DUNLIN_OK;
    }
    in.request->submitted = began;
    *request = in.request;
    dn_engine_submit(model->engine, in.request);
    return DUNLIN_OK;
}

dunlin_status dunlin_submit(dunlin_model *model, const int32_t *prompt, size_t count,
                            const char *sampling_json, dunlin_request **request,
                            dunlin_error *error)
{
    dn_submission submission = {.tokens = prompt, .length = prompt ? count : 0};
    return dn_submit(model, submission, NULL, sampling_json, request, error);
}

dunlin_status dunlin_submit_embeddings(dunlin_model *model, const float *embeddings, size_t count,
                                       size_t width, const char *sampling_json,
                                       dunlin_request **request, dunlin_error *error)
{
    dn_submission submission = {
        .embeddings = embeddings, .length = embeddings ? count : 0, .width = width};
    return dn_submit(model, submission, NULL, sampling_json, request, error);
}

dunlin_status dunlin_submit_chat(dunlin_model *model, const char *chat_json,
                                 const char *sampling_json, dunlin_request **request,
                                 dunlin_error *error)
{
    return dn_submit(model, (dn_submission){0}, chat_json ? chat_json : "{}", sampling_json,
                     request, error);
}

const int32_t *dunlin_request_prompt(const dunlin_request *request, size_t *count)
{
    *count = request->prompt.length;
    return request->prompt.embeddings ? NULL : request->prompt.tokens;
}

void dunlin_get_stats(dunlin_model *model, dunlin_stats *stats, size_t size)
{
    dunlin_stats all = dn_engine_stats(model->engine);
    memset(stats, 0, size);
    memcpy(stats, &all, dn_min(size, sizeof all));
}

dunlin_status dunlin_health(dunlin_model *model, dunlin_error *error)
{
    return dn_engine_health(model->engine, error);
}

typedef struct {
    const dunlin_model *model;
    dn_device_limits limits;
} measurement;

static dunlin_status measure(void *context, dunlin_error *error)
{
    measurement *job = context;
    dn_executor *executor = job->model->executor;
    return executor ? executor->kind->measure(executor, &job->limits, error)
                    : dn_fail(error, DUNLIN_ERROR_INVALID, "the model sleeps; wake it up first");
}

dunlin_status dunlin_reset_prefix_cache(dunlin_model *model, bool reset_running_requests,
                                        bool *was_reset, dunlin_error *error)
{
    return dn_engine_reset_cache(model->engine, reset_running_requests, was_reset, error);
}

dunlin_status dunlin_measure_machine(dunlin_model *model, double *bytes_per_s, double *flops_per_s,
                                     dunlin_error *error)
{
    measurement job = {model};
    DN_TRY(dn_engine_call(model->engine, measure, &job, error));
    *bytes_per_s = job.limits.bytes_per_s;
    *flops_per_s = job.limits.flops_per_s;
    return DUNLIN_OK;
}

typedef struct {
    dn_profile *running, taken;
} profile_reading;

static dunlin_status take_profile(void *context, dunlin_error *error)
{
    (void)error;
    profile_reading *reading = context;
    reading->taken = *reading->running;
    *reading->running = (dn_profile){.last_lap = dn_now()};
    return DUNLIN_OK;
}

dunlin_status dunlin_take_profile(dunlin_model *model, char **profile_json, dunlin_error *error)
{
    static const char *const names[DN_OP_IDLE] = {
        "scheduling", "drafting",   "embedding",        "norms",   "qkv",         "rope_and_store",
        "attention",  "recurrence", "attention_output", "routing", "gate_and_up", "down",
        "head",       "sampling",   "exchange",         "device"};
    DN_DEFAULT_FLOATS;
    *profile_json = NULL;
    profile_reading reading = {&model->profile};
    DN_TRY(dn_engine_call(model->engine, take_profile, &reading, error));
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
