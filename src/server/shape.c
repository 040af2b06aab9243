#include "server/shape.h"

#include "server/chat_prompt.h"
#include "server/json_out.h"
#include "text/reply/calls.h"
#include "text/reply/constraints.h"

#include <stdio.h>
#include <string.h>

enum { MAX_TOOLS = 4096 };
static const char CONSTRAINT[] = "structured_outputs";

void dn_shape_free(dn_reply_shape *shape)
{
    json_object_put(shape->rules.tools);
    dn_buffer_free(&shape->sampling);
}

void dn_shape_rename_error(const dn_reply_shape *shape, dunlin_error *error)
{
    if (!shape->field || strcmp(error->field, CONSTRAINT) != 0)
        return;
    dunlin_error given = *error;
    dn_error_set(error, given.status, shape->field, "%s%s", shape->field,
                 given.message + strlen(CONSTRAINT));
}

static void append_json(dn_buffer *out, const char *before, json_object *value, const char *after)
{
    dn_buffer_append_text(out, before);
    dn_json_append(out, value);
    dn_buffer_append_text(out, after);
}

/* Writes the content's constraint, if it has one, as structured_outputs. */
static dunlin_status read_answer(const json_object *body, dn_reply_shape *shape, dn_buffer *out,
                                 dunlin_error *error)
{
    static const char key[] = "response_format";
    json_object *format = dn_json_get(body, key), *given = dn_json_get(body, CONSTRAINT);
    json_object *schema = dn_json_get(dn_json_get(format, "json_schema"), "schema");
    const char *type = format ? dn_json_text(format, "type") : "text";
    if (type && strcmp(type, "text") == 0) {
        if (given)
            append_json(out, "", given, "");
        return DUNLIN_OK;
    }
    shape->field = key;
    if (given)
        return dn_fail_field(error, key, "give either %s or %s", key, CONSTRAINT);
    if (type && strcmp(type, "json_object") == 0)
        dn_buffer_append_text(out, "{\"json_object\":true}");
    else if (type && strcmp(type, "json_schema") == 0 && schema)
        append_json(out, "{\"json\":", schema, "}");
    else
        return dn_fail_field(
            error, key,
            "%s must have the type text, json_object, or json_schema with json_schema.schema", key);
    return DUNLIN_OK;
}

static dunlin_status write_sampling(const json_object *body, dn_reply_shape *shape,
                                    dn_reply_demands demands, dunlin_error *error)
{
    dn_buffer answer = {0}, constraint = {0}, markers = {0}, *out = &shape->sampling;
    dunlin_status status = read_answer(body, shape, &answer, error);
    demands.answer = answer.data;
    shape->rules.is_constrained = answer.data != NULL;
    if (shape->rules.format && (demands.must_call || !demands.answer))
        shape->field = "tools";
    dn_write_constraint(&shape->rules, demands, &constraint);
    dn_append_markers(&shape->rules, &markers);
    if (constraint.length)
        dn_buffer_printf(out, ",\"%s\":%s", CONSTRAINT, constraint.data);
    if (markers.length) {
        dn_buffer_append_text(out, ",\"shown_special_tokens\":");
        dn_write_text(out, markers.data);
    }
    out->failed |= answer.failed || constraint.failed || markers.failed;
    dn_buffer_free(&answer);
    dn_buffer_free(&constraint);
    dn_buffer_free(&markers);
    return status;
}

dunlin_status dn_shape_of_completion(const dn_call *call, dn_reply_shape *shape,
                                     dunlin_error *error)
{
    shape->rules.first_part = DN_IN_CONTENT;
    return write_sampling(call->body, shape, (dn_reply_demands){0}, error);
}

static dunlin_status check_tools(json_object *tools, dunlin_error *error)
{
    size_t count = json_object_array_length(tools);
    if (count == 0 || count > MAX_TOOLS)
        return dn_fail_field(error, "tools", "tools must have 1 to %d entries, or be left out",
                             MAX_TOOLS);
    for (size_t i = 0; i < count; i++) {
        json_object *function = dn_json_get(json_object_array_get_idx(tools, i), "function");
        json_object *name = dn_json_get(function, "name"),
                    *parameters = dn_json_get(function, "parameters");
        if (!dn_is_tool_name(json_object_get_string(name), dn_body_text_length(name)))
            return dn_fail_field(
                error, "tools",
                "tools[%zu].function.name must be 1 to 256 letters, digits or _ - . / :", i);
        if (parameters && !json_object_is_type(parameters, json_type_object))
            return dn_fail_field(error, "tools", "tools[%zu].function.parameters must be an object",
                                 i);
    }
    return DUNLIN_OK;
}

static dunlin_status read_choice(const json_object *body, bool *may_call, dn_reply_demands *demands,
                                 dunlin_error *error)
{
    static const char key[] = "tool_choice";
    json_object *tools = dn_json_get(body, "tools"), *choice = dn_json_get(body, key);
    const char *word = choice ? dn_json_text(body, key) : tools ? "auto" : "none";
    if (tools)
        DN_TRY(check_tools(tools, error));
    *may_call = !word || strcmp(word, "none") != 0;
    if (*may_call && !tools)
        return dn_fail_field(error, key, "tool_choice needs tools");
    const char *name = dn_json_text(dn_json_get(choice, "function"), "name");
    demands->only_tool = name ? dn_find_tool(tools, name, strlen(name)) : NULL;
    demands->must_call = demands->only_tool || (word && strcmp(word, "required") == 0);
    if (!*may_call || demands->must_call || (word && strcmp(word, "auto") == 0))
        return DUNLIN_OK;
    return dn_fail_field(
        error, key,
        "tool_choice must be auto, none, required, or a function that is among the tools");
}

/* A model that never sees the tools would only seem to have chosen not to call them. */
static dunlin_status check_that_tools_show(const dn_call *call, const char *prompt, size_t length,
                                           dunlin_error *error)
{
    char *without;
    size_t length_without;
    if (dn_chat_prompt_render(call, false, &without, &length_without, NULL) != DUNLIN_OK)
        return DUNLIN_OK;
    bool same = length == length_without && memcmp(prompt, without, length) == 0;
    dunlin_free(without);
    return same ? dn_fail_field(
                      error, "tools",
                      "the chat template leaves the tools out of the prompt; use tool_choice "
                      "\"required\", or a --chat-template that shows them")
                : DUNLIN_OK;
}

static void choose_formats(const dn_call *call, dn_reply_rules *rules)
{
    const dn_service *service = call->service;
    const char *own = dn_json_text(call->body, "chat_template");
    bool is_source = own && strchr(own, '{');
    rules->format = service->settings.tool_call_parser
                        ? dn_tool_format_named(service->settings.tool_call_parser)
                    : is_source ? dn_tool_format_of_template(own)
                                : service->tool_format;
    rules->reasoning = service->settings.reasoning_parser
                           ? dn_reasoning_named(service->settings.reasoning_parser)
                       : is_source ? dn_reasoning_named(dn_reasoning_of_template(own))
                                   : service->reasoning;
    /* In harmony, calls and reasoning are both channels. */
    if (rules->reasoning == DN_CHANNELS ||
        (rules->format && rules->format->syntax == DN_CALL_AS_MESSAGE)) {
        rules->reasoning = DN_CHANNELS;
        rules->format = dn_tool_format_named("openai");
    }
}

dunlin_status dn_shape_of_chat(const dn_call *call, const char *prompt, size_t length,
                               dn_reply_shape *shape, dunlin_error *error)
{
    dn_reply_rules *rules = &shape->rules;
    dn_reply_demands demands = {0};
    bool may_call;
    DN_TRY(read_choice(call->body, &may_call, &demands, error));
    choose_formats(call, rules);
    if (may_call && !demands.must_call)
        DN_TRY(check_that_tools_show(call, prompt, length, error));
    if (may_call && !demands.must_call && !rules->format)
        return dn_fail_field(error, "tools",
                             "the chat template's format of tool calls is not recognised; use "
                             "tool_choice \"required\", or name one with --tool-call-parser");
    if (!may_call || !rules->format)
        rules->format = may_call ? dn_tool_format_named("hermes") : NULL;
    rules->first_part = dn_first_reply_part(rules->reasoning, prompt, length);
    rules->tools = json_object_get(dn_json_get(call->body, "tools"));
    rules->one_call = demands.only_tool || !dn_body_flag(call->body, "parallel_tool_calls", true);
    shape->names_a_tool = demands.only_tool != NULL;
    shape->hides_reasoning = !dn_body_flag(call->body, "include_reasoning", true);
    return write_sampling(call->body, shape, demands, error);
}
