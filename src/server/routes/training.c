/* What a training loop calls: sleeping, pausing, and new weights through /collective_rpc. */
#include "base/words.h"
#include "server/json_out.h"
#include "server/routes/routes.h"

#include <string.h>

typedef dunlin_status model_change(dunlin_model *model, const char *options_json,
                                   dunlin_error *error);

static const char *const sleep_keys[] = {"level", "mode", NULL};
static const char *const wake_keys[] = {"tags", NULL};
static const char *const pause_keys[] = {"mode", "wait_for_inflight_requests", NULL};

static dunlin_status check_body(const dn_call *call, dunlin_error *error)
{
    for (const char *const *key = call->route->query_keys; *key; key++)
        if (dn_json_get(call->body, *key))
            return dn_fail_field(error, *key, "%s goes in the query, as in %s?%s=", *key,
                                 call->route->path, *key);
    return DUNLIN_OK;
}

/* Frees the options. */
static dunlin_status change_model(const dn_call *call, model_change *change, dn_buffer *options,
                                  dunlin_error *error)
{
    dunlin_status status = options->failed ? dn_fail_memory(error) : check_body(call, error);
    if (status == DUNLIN_OK)
        status = change(call->service->model, options->data, error);
    dn_buffer_free(options);
    return status;
}

static dunlin_status put_to_sleep(const dn_call *call, const char *level, const char *mode,
                                  dunlin_error *error)
{
    dn_buffer options = {0};
    dn_buffer_printf(&options, "{\"level\":%s,\"mode\":", level);
    dn_json_append_string(&options, mode);
    dn_buffer_append_byte(&options, '}');
    return change_model(call, dunlin_sleep, &options, error);
}

static dunlin_status fall_asleep(dn_call *call, dunlin_error *error)
{
    const char *level = dn_json_text(call->query, "level");
    level = level ? level : "1";
    if (!dn_among("0|1|2", level))
        return dn_fail_field(error, "level", "level must be 0, 1 or 2");
    DN_TRY(put_to_sleep(call, level, dn_json_text(call->query, "mode"), error));
    dn_buffer_printf(&call->reply, "{\"status\":\"sleeping\",\"level\":%s}", level);
    return DUNLIN_OK;
}

/* `tags` are parted by commas, or NULL. */
static void write_tags(dn_buffer *out, const char *tags)
{
    dn_buffer_append_text(out, tags ? "\"tags\":[" : "\"tags\":null}");
    for (const char *rest = tags; rest;) {
        size_t length = strcspn(rest, ",");
        dn_write_string(out, rest, length);
        rest = rest[length] ? rest + length + 1 : NULL;
        dn_buffer_append_text(out, rest ? "," : "]}");
    }
}

static dunlin_status wake_up(dn_call *call, dunlin_error *error)
{
    const char *tags = dn_json_text(call->query, "tags");
    dn_buffer options = {0};
    dn_buffer_append_byte(&options, '{');
    write_tags(&options, tags);
    DN_TRY(change_model(call, dunlin_wake_up, &options, error));
    dn_buffer_printf(&call->reply, "{\"status\":\"%s\",",
                     dunlin_is_sleeping(call->service->model) ? "sleeping" : "awake");
    write_tags(&call->reply, tags);
    return DUNLIN_OK;
}

static dunlin_status pause_steps(dn_call *call, dunlin_error *error)
{
    bool waits = false;
    DN_TRY(dn_call_query_flag(call, pause_keys[1], &waits, error));
    DN_TRY(put_to_sleep(call, "0", waits ? "wait" : dn_json_text(call->query, "mode"), error));
    dn_buffer_append_text(&call->reply, "{\"status\":\"paused\"}");
    return DUNLIN_OK;
}

static dunlin_status resume_steps(dn_call *call, dunlin_error *error)
{
    DN_TRY(dunlin_wake_up(call->service->model, "{\"tags\":[\"scheduling\"]}", error));
    if (dunlin_is_sleeping(call->service->model))
        return dn_fail(error, DUNLIN_ERROR_INVALID, "the model sleeps; call /wake_up");
    dn_buffer_append_text(&call->reply, "{\"status\":\"resumed\"}");
    return DUNLIN_OK;
}

/* The member is named after the route. */
static dunlin_status tell_state(dn_call *call, dunlin_error *error)
{
    (void)error;
    dn_buffer_printf(&call->reply, "{\"%s\":%s}", call->route->path + 1,
                     dunlin_is_sleeping(call->service->model) ? "true" : "false");
    return DUNLIN_OK;
}

/* The library takes or refuses them. */
static void write_other_arguments(dn_buffer *out, json_object *given)
{
    dn_buffer_append_text(out, "{\"mode\":null");
    json_object_iter entry;
    if (given) {
        json_object_object_foreachC(given, entry)
        {
            if (dn_among("weights_path|is_checkpoint_format", entry.key))
                continue;
            dn_buffer_append_byte(out, ',');
            dn_json_append_string(out, entry.key);
            dn_buffer_append_byte(out, ':');
            dn_json_append(out, entry.val);
        }
    }
    dn_buffer_append_byte(out, '}');
}

static dunlin_status call_method(dn_call *call, dunlin_error *error)
{
    static const char *const methods[] = {"reload_weights"};
    dn_fields fields = {call->body, error, DUNLIN_OK};
    dn_field_require(&fields, "method");
    dn_field_choice(&fields, "method", 0, methods, DN_COUNT(methods));
    if (dn_json_length(dn_field_array(&fields, "args")))
        dn_fields_fail(&fields, "args", "args must be empty; give weights_path in kwargs");
    json_object *given = dn_field_object(&fields, "kwargs");
    dn_fields arguments = {given, error, fields.status};
    const char *path = dn_field_string(&arguments, "weights_path", NULL);
    if (path && strlen(path) != dn_body_text_length(dn_json_get(given, "weights_path")))
        dn_fields_fail(&arguments, "weights_path", "weights_path has a NUL character");
    if (!dn_field_bool(&arguments, "is_checkpoint_format", true))
        dn_fields_fail(&arguments, "is_checkpoint_format", "is_checkpoint_format must be true");
    DN_TRY(arguments.status);
    dn_buffer options = {0};
    write_other_arguments(&options, given);
    dunlin_status status =
        options.failed ? dn_fail_memory(error)
                       : dunlin_reload_weights(call->service->model, path, options.data, error);
    dn_buffer_free(&options);
    if (status == DUNLIN_ERROR_NOT_FOUND)
        call->refusal.status = 404;
    DN_TRY(status);
    dn_buffer_append_text(&call->reply, "{\"results\":[null]}");
    return DUNLIN_OK;
}

#define CONTROL .fields = DN_OF_CONTROL_ROUTES, .changes_server = true, .controls_server = true

const dn_route dn_route_sleep = {"/sleep", .handle = fall_asleep, .query_keys = sleep_keys,
                                 CONTROL};
const dn_route dn_route_wake_up = {"/wake_up", .handle = wake_up, .query_keys = wake_keys, CONTROL};
const dn_route dn_route_pause = {"/pause", .handle = pause_steps, .query_keys = pause_keys,
                                 CONTROL};
const dn_route dn_route_resume = {"/resume", .handle = resume_steps, CONTROL};
const dn_route dn_route_rpc = {"/collective_rpc", .handle = call_method, CONTROL};
const dn_route dn_route_is_sleeping = {"/is_sleeping", .handle = tell_state,
                                       .controls_server = true};
const dn_route dn_route_is_paused = {"/is_paused", .handle = tell_state, .controls_server = true};
