#include "server/call.h"

#include "base/clock.h"
#include "base/words.h"
#include "server/json_out.h"

dn_call dn_call_new(dn_service *service, const dn_route *route, bool can_stream)
{
    return (dn_call){.service = service,
                     .route = route,
                     .can_stream = can_stream,
                     .id = dn_request_id_draw(),
                     .arrived_s = dn_now()};
}

dunlin_status dn_call_keep_query(dn_call *call, dunlin_error *error)
{
    if (!call->route->query_keys || !call->target.query)
        return DUNLIN_OK;
    if (!(call->query = json_object_new_object()))
        return dn_fail_memory(error);
    for (const char *const *key = call->route->query_keys; *key; key++) {
        dn_buffer values = {0};
        const char *text;
        for (size_t i = 0; (text = call->target.query(call->target.request, *key, i)); i++)
            dn_buffer_printf(&values, ",%s", text);
        bool is_given = values.length || values.failed;
        json_object *joined =
            values.length && !values.failed ? json_object_new_string(values.data + 1) : NULL;
        dn_buffer_free(&values);
        if (is_given)
            DN_TRY(dn_json_set(call->query, *key, joined, error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_call_query_flag(const dn_call *call, const char *key, bool *value,
                                 dunlin_error *error)
{
    const char *text = dn_json_text(call->query, key);
    if (!text)
        return DUNLIN_OK;
    *value = dn_is_listed("true, 1, yes, on", text);
    if (!*value && !dn_is_listed("false, 0, no, off", text))
        return dn_fail_field(error, key, "%s must be true or false", key);
    return DUNLIN_OK;
}

dunlin_status dn_call_enqueue(dn_call *call, size_t choices, dunlin_error *error)
{
    dn_service *service = call->service;
    size_t more = choices - call->queued;
    size_t others = atomic_fetch_add(&service->queued, more) - call->queued;
    if (others < service->settings.max_queued || call->route->controls_server) {
        call->queued = choices;
        return DUNLIN_OK;
    }
    atomic_fetch_sub(&service->queued, more);
    call->refusal.status = 429;
    return dn_fail(error, DUNLIN_ERROR_INVALID,
                   "the server already has its limit of %zu unfinished choices "
                   "(--max-num-queued-reqs); try again shortly",
                   service->settings.max_queued);
}

dunlin_status dn_call_take_descriptor(dn_call *call, dunlin_request *request, dunlin_error *error)
{
    if (dunlin_request_fd(request) >= 0)
        return DUNLIN_OK;
    call->refusal.status = 429;
    return dn_fail(error, DUNLIN_ERROR_IO,
                   "the server has no file descriptors left; try again shortly");
}

dunlin_status dn_call_refuse_model(dn_call *call, const char *name, dunlin_error *error)
{
    call->refusal.status = 404;
    return dn_fail_field(error, "model", "The model `%.200s` does not exist. This server has `%s`.",
                         name, call->service->name);
}

dunlin_status dn_refuse_if_aborted(const dunlin_output *output, dunlin_error *error)
{
    if (output->finish != DUNLIN_FINISH_CANCELLED)
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_STOPPED,
                   "the request was aborted for a pause, sleep or new weights; send it again");
}

void dn_call_fail(dn_call *call)
{
    dunlin_status cause = call->refusal.error.status;
    bool is_clients = cause == DUNLIN_ERROR_INVALID || cause == DUNLIN_ERROR_UNSUPPORTED ||
                      cause == DUNLIN_ERROR_NOT_FOUND;
    bool is_unavailable = cause == DUNLIN_ERROR_DEVICE || cause == DUNLIN_ERROR_STOPPED;
    if (call->refusal.status == 0)
        call->refusal.status = is_clients ? 400 : is_unavailable ? 503 : 500;
    if (!call->streaming || call->reply.failed)
        dn_buffer_free(&call->reply);
    dn_refusal_writer *write =
        call->route->write_refusal ? call->route->write_refusal : dn_write_refusal;
    write(&call->reply, &call->refusal, call->streaming ? call->generation : NULL);
    call->done = true;
}

static const char *usual_type(int status)
{
    static const struct {
        int status;
        const char *type;
    } types[] = {
        {401, "AuthenticationError"}, {403, "PermissionDeniedError"},    {404, "NotFoundError"},
        {405, "Method Not Allowed"},  {413, "Request Entity Too Large"}, {429, "RateLimitError"},
        {500, "InternalServerError"}, {503, "ServiceUnavailableError"},
    };
    for (size_t i = 0; i < DN_COUNT(types); i++)
        if (types[i].status == status)
            return types[i].type;
    return "BadRequestError";
}

void dn_write_error(dn_buffer *out, const dn_refusal *refusal)
{
    dn_buffer_append_text(out, "{\"message\":");
    dn_write_text(out, refusal->error.message);
    dn_buffer_printf(out, ",\"type\":\"%s\",\"param\":",
                     refusal->type ? refusal->type : usual_type(refusal->status));
    dn_write_text(out, refusal->error.field[0] ? refusal->error.field : NULL);
    dn_buffer_printf(out, ",\"code\":%d}", refusal->status);
}

void dn_write_refusal(dn_buffer *out, const dn_refusal *refusal, dn_generation *stream)
{
    dn_buffer_append_text(out, stream ? "data: {\"error\":" : "{\"error\":");
    dn_write_error(out, refusal);
    dn_buffer_append_text(out, stream ? "}\n\n" DN_LAST_EVENT : "}");
}
