#include "server/lifecycle.h"

#include "api/adapters/calls.h"
#include "engine/options/check.h"
#include "server/agents/places.h"
#include "server/generation/generation.h"
#include "server/media/media.h"
#include "server/pooling/job.h"

#include <string.h>

static dunlin_status read_body(dn_call *call, const char *text, size_t length, dunlin_error *error)
{
    if (length == 0 && call->route->fields == DN_OF_CONTROL_ROUTES) {
        text = "{}";
        length = strlen(text);
    }
    if (!call->body)
        DN_TRY(dn_body_parse(text, length, "the request", &call->body, error));
    json_object *id = dn_json_get(call->body, "request_id");
    dn_request_id_offer(&call->id, json_object_get_string(id), dn_body_text_length(id));
    if (call->route->translate)
        DN_TRY(call->route->translate(call, error));
    return dn_check_option_types(call->body, call->route->fields, error);
}

/* Gives each API key a prefix cache of its own. The client writes only what follows the colon, so
 * no salt is that of another key. */
static dunlin_status salt_with_key(dn_call *call, dunlin_error *error)
{
    json_object *given = dn_json_get(call->body, "cache_salt");
    if (!call->key || !call->body || (given && !json_object_is_type(given, json_type_string)))
        return DUNLIN_OK;
    dn_buffer salt = {0};
    dn_buffer_printf(&salt, "%zu:", call->key);
    dn_buffer_append(&salt, json_object_get_string(given), dn_body_text_length(given));
    json_object *both =
        salt.failed ? NULL : json_object_new_string_len(salt.data, (int)salt.length);
    dn_buffer_free(&salt);
    return dn_json_set(call->body, "cache_salt", both, error);
}

static dunlin_status check_model(dn_call *call, dunlin_error *error)
{
    json_object *model = dn_json_get(call->body, "model");
    size_t length = dn_body_text_length(model);
    if (length == 0 || dn_service_has_name(call->service, json_object_get_string(model), length))
        return DUNLIN_OK;
    if (dn_has_adapter(call->service->model, json_object_get_string(model), length)) {
        call->adapter = json_object_get_string(model);
        return DUNLIN_OK;
    }
    return dn_call_refuse_model(call, json_object_get_string(model), error);
}

/* Such a route acts on every key's requests, so one key must not be enough. */
static dunlin_status check_control(dn_call *call, dunlin_error *error)
{
    if (!call->service->settings.is_in_development) {
        call->refusal.status = 404;
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "%s needs a server that runs with VLLM_SERVER_DEV_MODE=1",
                       call->route->path);
    }
    if (call->key <= 1)
        return DUNLIN_OK;
    call->refusal.status = 403;
    return dn_fail(error, DUNLIN_ERROR_INVALID, "only the first key of --api-key may call %s",
                   call->route->path);
}

static dunlin_status admit(dn_call *call, const char *text, size_t length, dunlin_error *error)
{
    if (call->route->controls_server)
        DN_TRY(check_control(call, error));
    dunlin_status status = call->route->fields ? read_body(call, text, length, error) : DUNLIN_OK;
    if (status == DUNLIN_ERROR_INVALID && !call->refusal.status)
        call->refusal.type = "Bad Request"; /* vLLM's type for a body of the wrong shape */
    DN_TRY(status);
    DN_TRY(check_model(call, error));
    if (call->route->fields & (DN_OF_CHAT_ROUTE | DN_OF_COMPLETIONS_ROUTE))
        DN_TRY(dn_require_generation(call->service->model, error));
    DN_TRY(salt_with_key(call, error));
    return dn_find_media(call, error);
}

static void drop_body(dn_call *call)
{
    json_object_put(call->body);
    json_object_put(call->given);
    call->body = call->given = NULL;
    call->adapter = NULL;
}

static void drop_request(dn_call *call)
{
    drop_body(call);
    dn_release_media(call);
}

static void refuse(dn_call *call)
{
    dn_restate_refusal(call->given, &call->refusal.error);
    dn_call_fail(call);
    drop_request(call);
}

static dunlin_status run_route(dn_call *call, dunlin_error *error)
{
    DN_TRY(call->route->handle(call, error));
    return call->reply.failed ? dn_fail_memory(error) : DUNLIN_OK;
}

void dn_call_start(dn_call *call, const char *text, size_t length)
{
    if (admit(call, text, length, &call->refusal.error) != DUNLIN_OK)
        refuse(call);
    else if (!call->lacks_media)
        dn_call_continue(call);
}

void dn_call_fetch(dn_call *call)
{
    if (dn_fetch_media(call, &call->refusal.error) != DUNLIN_OK)
        refuse(call);
}

void dn_call_continue(dn_call *call)
{
    if (run_route(call, &call->refusal.error) != DUNLIN_OK) {
        refuse(call);
        return;
    }
    call->streaming = call->generation && call->generation->options.stream;
    call->done = !call->generation && !call->pooling;
    drop_body(call);
}

void dn_call_rewind(dn_call *call)
{
    if (call->generation)
        call->generation->unfinished = 0; /* so that no metric counts it */
    dn_generation_free(call->generation, DN_END_ABORT);
    call->generation = NULL;
    if (call->pooling)
        call->pooling->unfinished = 0;
    dn_pooling_job_free(call->pooling, DN_END_ABORT);
    call->pooling = NULL;
    atomic_fetch_sub(&call->service->queued, call->queued - 1);
    call->queued = 1;
    drop_request(call);
    dn_buffer_free(&call->reply);
    call->refusal = (dn_refusal){0};
    call->streaming = call->done = false;
}

size_t dn_call_request_count(const dn_call *call)
{
    return call->pooling ? 1 : call->generation->prompt_count;
}

dunlin_request *dn_call_open_request(const dn_call *call, size_t index)
{
    if (call->pooling)
        return call->pooling->unfinished ? call->pooling->request : NULL;
    const dn_reply_prompt *prompt = &call->generation->prompts[index];
    return prompt->done ? NULL : prompt->request;
}

void dn_call_advance(dn_call *call, size_t prompt)
{
    dunlin_error *error = &call->refusal.error;
    dunlin_status status =
        call->pooling ? dn_pooling_job_advance(call->pooling, &call->reply, error)
                      : dn_generation_advance(call->generation, prompt, &call->reply, error);
    if (status != DUNLIN_OK)
        dn_call_fail(call);
    else
        call->done = !(call->pooling ? call->pooling->unfinished : call->generation->unfinished);
}

dn_token_usage dn_call_usage(const dn_call *call)
{
    const dn_generation *generation = call->generation;
    if (generation)
        return (dn_token_usage){generation->prompt_tokens > 0, generation->prompt_tokens,
                                generation->cached_tokens, generation->output_tokens};
    return (dn_token_usage){call->pooling != NULL, call->pooling ? call->pooling->tokens : 0};
}

void dn_call_free(dn_call *call)
{
    dn_ending ending = call->refusal.status ? DN_END_ERROR : DN_END_ABORT;
    dn_generation_free(call->generation, ending);
    dn_pooling_job_free(call->pooling, ending);
    atomic_fetch_sub(&call->service->queued, call->queued);
    drop_request(call);
    json_object_put(call->query);
    dn_buffer_free(&call->reply);
}
