#include "server/shape.h"

#include "base/words.h"
#include "grammar/schema/schema.h"
#include "server/json_out.h"
#include "text/reply/constraints.h"
#include "text/reply/probe.h"

#include <stdio.h>
#include <string.h>

enum { MAX_TOOLS = 4096 };
static const char CONSTRAINT[] = "structured_outputs";

void dn_shape_free(dn_reply_shape *shape)
{
    json_object_put(shape->rules.tools);
    dn_buffer_free(&shape->sampling);
}

static bool is_enforced(const dn_reply_shape *shape, const json_object *tool)
{
    return shape->only_tool ? tool == shape->only_tool
                            : shape->rules.must_call || dn_tool_is_strict(tool);
}

/* The library refuses a constraint as a whole, so the tools' schemas are tried one by one. */
static bool blame_tool(const dn_reply_shape *shape, dunlin_error *error)
{
    const json_object *tools = shape->rules.format ? shape->rules.tools : NULL;
    size_t enforced = 0, last = 0;
    dn_graph graph;
    dn_graph_init(&graph);
    for (size_t i = 0; i < dn_json_length(tools) && dn_graph_ok(&graph); i++) {
        json_object *parameters = dn_json_get(dn_tool_at(tools, i), "parameters");
        if (!parameters || !is_enforced(shape, dn_tool_at(tools, i)))
            continue;
        dn_schema(&graph, parameters);
        enforced++;
        last = i;
    }
    bool is_refused = graph.failure.status == DUNLIN_ERROR_INVALID;
    bool is_found = is_refused || (enforced == 1 && shape->rules.must_call);
    dunlin_error given = *error;
    if (is_found)
        dn_error_set(error, given.status, "tools", "tools[%zu] (%s)%s%s", last,
                     dn_json_text(dn_tool_at(tools, last), "name"), is_refused ? ": " : "",
                     is_refused ? graph.failure.message : given.message + strlen(CONSTRAINT));
    dn_graph_free(&graph);
    return is_found;
}

void dn_shape_rename_error(const dn_reply_shape *shape, dunlin_error *error)
{
    const dn_reply_rules *rules = &shape->rules;
    const char *field =
        rules->format && (rules->must_call || !rules->is_constrained) ? "tools" : shape->field;
    if (strcmp(error->field, CONSTRAINT) != 0 || blame_tool(shape, error) || !field)
        return;
    dunlin_error given = *error;
    dn_error_set(error, given.status, field, "%s%s", field, given.message + strlen(CONSTRAINT));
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
                                    dunlin_error *error)
{
    dn_buffer answer = {0}, constraint = {0}, markers = {0}, *out = &shape->sampling;
    dunlin_status status = read_answer(body, shape, &answer, error);
    dn_reply_demands demands = {answer.data, shape->only_tool};
    shape->rules.is_constrained = answer.data != NULL;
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
    return write_sampling(call->body, shape, error);
}

static dunlin_status check_tools(json_object *tools, dunlin_error *error)
{
    size_t count = dn_json_length(tools);
    if (count > MAX_TOOLS)
        return dn_fail_field(error, "tools", "tools may have at most %d entries", MAX_TOOLS);
    for (size_t i = 0; i < count; i++) {
        json_object *function = dn_tool_at(tools, i);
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

static dunlin_status read_choice(const json_object *body, bool *may_call, dn_reply_shape *shape,
                                 dunlin_error *error)
{
    static const char key[] = "tool_choice";
    json_object *tools = dn_json_get(body, "tools"), *choice = dn_json_get(body, key);
    const char *word = choice ? dn_json_text(body, key) : tools ? "auto" : "none";
    DN_TRY(check_tools(tools, error));
    if (word && dn_among(tools ? "auto|none" : "none", word)) {
        *may_call = dn_json_length(tools) > 0 && strcmp(word, "auto") == 0;
        return DUNLIN_OK;
    }
    if (dn_json_length(tools) == 0)
        return dn_fail_field(error, key, "tool_choice needs tools");
    const char *name = dn_json_text(dn_json_get(choice, "function"), "name");
    shape->only_tool = name ? dn_find_tool(tools, name, strlen(name)) : NULL;
    *may_call = shape->rules.must_call =
        shape->only_tool || (word && strcmp(word, "required") == 0);
    if (*may_call)
        return DUNLIN_OK;
    return dn_fail_field(
        error, key,
        "tool_choice must be auto, none, required, or a function that is among the tools");
}

/* The request's own template or the name of one, or NULL. */
static json_object *own_template(const json_object *body)
{
    json_object *own = dn_json_get(body, "chat_template");
    own = own ? own : dn_json_get(dn_json_get(body, "chat_template_kwargs"), "chat_template");
    return json_object_is_type(own, json_type_string) ? own : NULL;
}

static dunlin_status render_sample(const void *context, json_object *chat, dn_buffer *prompt)
{
    const dn_call *call = context;
    dunlin_error error;
    char *text;
    size_t length;
    DN_TRY(dn_json_set(chat, "chat_template", json_object_get(own_template(call->body)), &error));
    DN_TRY(dn_json_set(chat, "literal", json_object_new_boolean(true), &error));
    const char *sample = dn_json_dump(chat);
    DN_TRY(sample ? dunlin_render_chat(call->service->model, sample, &text, &length, &error)
                  : DUNLIN_ERROR_MEMORY);
    dn_buffer_append(prompt, text, length);
    dunlin_free(text);
    return DUNLIN_OK;
}

static dunlin_status choose_formats(const dn_call *call, bool may_call, dn_reply_rules *rules,
                                    dunlin_error *error)
{
    const dn_service *service = call->service;
    const dn_service_settings *settings = &service->settings;
    const char *own = json_object_get_string(own_template(call->body));
    bool is_source = own && strchr(own, '{');
    const dn_tool_format *format = NULL;
    if (own && may_call)
        DN_TRY(dn_probe_tool_format(render_sample, call, own, &format, error));
    if (!format && !is_source)
        format = service->tool_format;
    if (settings->tool_call_parser)
        format = dn_tool_format_named(settings->tool_call_parser, format ? format->variant : NULL);
    rules->reasoning = settings->reasoning_parser ? dn_reasoning_named(settings->reasoning_parser)
                       : is_source                ? dn_reasoning_of_template(own)
                                                  : service->reasoning;
    /* In harmony, calls and reasoning are both channels. */
    if (dn_has_channels(rules->reasoning) || (format && format->syntax == DN_CALL_AS_MESSAGE)) {
        rules->reasoning = dn_reasoning_named("openai_gptoss");
        format = dn_tool_format_named("openai", NULL);
    }
    if (may_call && !format && !rules->must_call)
        return dn_fail_field(error, "tools",
                             "the chat template's format of tool calls is not recognised; use "
                             "tool_choice \"required\", or name one with --tool-call-parser");
    rules->format = !may_call ? NULL : format ? format : dn_tool_format_named("hermes", NULL);
    return DUNLIN_OK;
}

static dn_reply_part first_part(const json_object *body, const dn_reasoning_format *reasoning,
                                const char *prompt, size_t length)
{
    json_object *messages = dn_json_get(body, "messages");
    size_t count = dn_json_length(messages);
    const char *begun =
        count && dn_body_flag(body, "continue_final_message", false)
            ? dn_json_text(json_object_array_get_idx(messages, count - 1), "content")
            : NULL;
    return begun && *begun && reasoning && !dn_has_channels(reasoning) && !reasoning->thinks_at_once
               ? dn_continued_part(reasoning, begun)
               : dn_first_reply_part(reasoning, prompt, length);
}

dunlin_status dn_shape_of_chat(const dn_call *call, const char *prompt, size_t length,
                               dn_reply_shape *shape, dunlin_error *error)
{
    dn_reply_rules *rules = &shape->rules;
    bool may_call;
    DN_TRY(read_choice(call->body, &may_call, shape, error));
    DN_TRY(choose_formats(call, may_call, rules, error));
    rules->first_part = first_part(call->body, rules->reasoning, prompt, length);
    rules->tools = json_object_get(dn_json_get(call->body, "tools"));
    rules->check_arguments = dn_schema_check;
    rules->one_call = shape->only_tool || !dn_body_flag(call->body, "parallel_tool_calls", true);
    shape->names_a_tool = shape->only_tool != NULL;
    shape->hides_reasoning = !dn_body_flag(call->body, "include_reasoning", true);
    return write_sampling(call->body, shape, error);
}
