#include "api/shape.h"

#include "base/words.h"
#include "grammar/schema/schema.h"
#include "text/reply/constraints.h"
#include "text/reply/probe.h"

#include <stdio.h>
#include <string.h>

enum { MAX_TOOLS = 4096 };
static const char CONSTRAINT[] = "structured_outputs", FORMAT[] = "response_format";

static bool is_enforced(const dn_reply_shape *shape, const json_object *tool)
{
    return shape->only_tool ? tool == shape->only_tool
                            : shape->rules.must_call || dn_tool_is_strict(tool);
}

/* A constraint is refused as a whole, so the tools' schemas are tried one by one. */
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
    if (!error || strcmp(error->field, CONSTRAINT) != 0 || blame_tool(shape, error) || !field)
        return;
    dunlin_error given = *error;
    dn_error_set(error, given.status, field, "%s%s", field, given.message + strlen(CONSTRAINT));
}

static dunlin_status check_members(json_object *object, const char *known, dunlin_error *error)
{
    if (!json_object_is_type(object, json_type_object))
        return DUNLIN_OK;
    json_object_iter entry;
    json_object_object_foreachC(object, entry)
    {
        if (entry.val && !dn_among(known, entry.key))
            return dn_fail_field(error, FORMAT, "%s has %.60s, which is not supported there",
                                 FORMAT, entry.key);
    }
    return DUNLIN_OK;
}

/* Says the same as structured_outputs. Some servers take the schema beside the type. */
static dunlin_status translate_format(json_object *sampling, dn_reply_shape *shape,
                                      dunlin_error *error)
{
    json_object *format = dn_json_get(sampling, FORMAT);
    json_object *nested = dn_json_get(format, "json_schema");
    json_object *schema = dn_json_get(nested ? nested : format, "schema");
    const char *type = format ? dn_json_text(format, "type") : "text";
    if (type && strcmp(type, "text") == 0)
        return check_members(format, "type", error);
    if (!type || !dn_among(schema ? "json_object|json_schema" : "json_object", type))
        return dn_fail_field(
            error, FORMAT,
            "%s must have the type text, json_object, or json_schema with json_schema.schema",
            FORMAT);
    DN_TRY(check_members(
        format, nested ? "type|json_schema|strict" : "type|name|description|schema|strict", error));
    DN_TRY(check_members(nested, "name|description|schema|strict", error));
    if (dn_json_get(sampling, CONSTRAINT))
        return dn_fail_field(error, FORMAT, "give either %s or %s", FORMAT, CONSTRAINT);
    shape->field = FORMAT;
    json_object *constraint = json_object_new_object();
    DN_TRY(dn_json_set(sampling, CONSTRAINT, constraint, error));
    return schema ? dn_json_set(constraint, "json", json_object_get(schema), error)
                  : dn_json_set(constraint, "json_object", json_object_new_boolean(true), error);
}

dunlin_status dn_shape_completion(json_object *sampling, dn_reply_shape *shape, dunlin_error *error)
{
    DN_TRY(translate_format(sampling, shape, error));
    shape->rules.first_part = DN_IN_CONTENT;
    shape->rules.is_constrained = dn_json_get(sampling, CONSTRAINT) != NULL;
    return DUNLIN_OK;
}

/* Puts the content's constraint in its place, after the thought and beside the calls. */
static dunlin_status constrain_reply(json_object *sampling, const dn_reply_shape *shape,
                                     dunlin_error *error)
{
    json_object *given = dn_json_get(sampling, CONSTRAINT), *whole = NULL;
    dn_reply_demands demands = {given ? dn_json_dump(given) : NULL, shape->only_tool};
    dn_buffer text = {.failed = given && !demands.answer};
    dn_write_constraint(&shape->rules, demands, &text);
    dunlin_status status = text.failed ? dn_fail_memory(error) : DUNLIN_OK;
    if (status == DUNLIN_OK && text.length)
        status = dn_json_parse(text.data, text.length, CONSTRAINT, &whole, error);
    dn_buffer_free(&text);
    return whole ? dn_json_set(sampling, CONSTRAINT, whole, error) : status;
}

static dunlin_status show_markers(json_object *sampling, const dn_reply_rules *rules,
                                  dunlin_error *error)
{
    static const char key[] = "shown_special_tokens";
    const char *given = dn_json_text(sampling, key);
    dn_buffer markers = {0};
    dn_buffer_append_text(&markers, given ? given : "");
    dn_append_markers(rules, &markers);
    dunlin_status status = markers.failed ? dn_fail_memory(error) : DUNLIN_OK;
    if (status == DUNLIN_OK && markers.length)
        status = dn_json_set(sampling, key, json_object_new_string(markers.data), error);
    dn_buffer_free(&markers);
    return status;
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
        if (!dn_is_tool_name(json_object_get_string(name),
                             (size_t)json_object_get_string_len(name)))
            return dn_fail_field(
                error, "tools",
                "tools[%zu].function.name must be 1 to 256 list, digits or _ - . / :", i);
        if (parameters && !json_object_is_type(parameters, json_type_object))
            return dn_fail_field(error, "tools", "tools[%zu].function.parameters must be an object",
                                 i);
    }
    return DUNLIN_OK;
}

static dunlin_status read_choice(const json_object *chat, bool *may_call, dn_reply_shape *shape,
                                 dunlin_error *error)
{
    static const char key[] = "tool_choice";
    json_object *tools = dn_json_get(chat, "tools"), *choice = dn_json_get(chat, key);
    const char *word = choice ? dn_json_text(chat, key) : "auto";
    DN_TRY(check_tools(tools, error));
    if (word && dn_among("auto|none", word)) {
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

typedef struct {
    const dn_chat_template *set;
    const char *own; /* a template's text or name, or NULL */
} chosen_template;

static dunlin_status render_sample(const void *context, json_object *chat, dn_buffer *prompt)
{
    const chosen_template *chosen = context;
    dunlin_error error;
    if (chosen->own)
        DN_TRY(dn_json_set(chat, "chat_template", json_object_new_string(chosen->own), &error));
    return dn_chat_template_render(chosen->set, chat, prompt, &error);
}

dunlin_status dn_reply_formats_probe(dn_reply_formats *formats, dunlin_error *error)
{
    const char *sources = dn_chat_template_sources(formats->chat_template);
    chosen_template chosen = {formats->chat_template};
    formats->reasoning = dn_reasoning_of_template(sources);
    return *sources
               ? dn_probe_tool_format(render_sample, &chosen, sources, &formats->tool_format, error)
               : DUNLIN_OK;
}

static dunlin_status choose_formats(const dn_reply_formats *formats, const char *own, bool may_call,
                                    dn_reply_rules *rules, dunlin_error *error)
{
    chosen_template chosen = {formats->chat_template, own};
    bool is_source = own && strchr(own, '{');
    const dn_tool_format *format = NULL;
    if (own && may_call)
        DN_TRY(dn_probe_tool_format(render_sample, &chosen, own, &format, error));
    if (!format && !is_source)
        format = formats->tool_format;
    if (formats->tool_call_parser)
        format = dn_tool_format_named(formats->tool_call_parser, format ? format->variant : NULL);
    rules->reasoning = formats->reasoning_parser ? dn_reasoning_named(formats->reasoning_parser)
                       : is_source               ? dn_reasoning_of_template(own)
                                                 : formats->reasoning;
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

static bool is_set(const json_object *chat, const char *key)
{
    return json_object_get_boolean(dn_json_get(chat, key));
}

static dunlin_status read_formats(const dn_reply_formats *formats, const json_object *chat,
                                  bool may_call, dn_reply_rules *rules, dunlin_error *error)
{
    const char *own = dn_json_text(chat, "chat_template");
    dn_buffer file = {0};
    /* The chat has been rendered, so what is no file is the name of a template. */
    dunlin_status status = own && is_set(chat, "allow_template_file")
                               ? dn_read_chat_template(own, &file, NULL)
                               : DUNLIN_ERROR_NOT_FOUND;
    status = status == DUNLIN_ERROR_MEMORY
                 ? dn_fail_memory(error)
                 : choose_formats(formats, status == DUNLIN_OK ? file.data : own, may_call, rules,
                                  error);
    dn_buffer_free(&file);
    return status;
}

static dn_reply_part first_part(const json_object *chat, const dn_reasoning_format *reasoning,
                                const char *prompt, size_t length)
{
    json_object *messages = dn_json_get(chat, "messages");
    size_t count = dn_json_length(messages);
    const char *begun =
        count && is_set(chat, "continue_final_message")
            ? dn_json_text(json_object_array_get_idx(messages, count - 1), "content")
            : NULL;
    return begun && *begun && reasoning && !dn_has_channels(reasoning) && !reasoning->thinks_at_once
               ? dn_continued_part(reasoning, begun)
               : dn_first_reply_part(reasoning, prompt, length);
}

dunlin_status dn_shape_chat(const dn_reply_formats *formats, const json_object *chat,
                            const dunlin_prompt *prompt, json_object *sampling,
                            dn_reply_shape *shape, dunlin_error *error)
{
    static const char parallel[] = "parallel_tool_calls";
    dn_reply_rules *rules = &shape->rules;
    bool may_call;
    DN_TRY(dn_shape_completion(sampling, shape, error));
    DN_TRY(read_choice(chat, &may_call, shape, error));
    DN_TRY(read_formats(formats, chat, may_call, rules, error));
    rules->first_part = first_part(chat, rules->reasoning, prompt->text, prompt->text_length);
    rules->tools = dn_json_get(chat, "tools");
    rules->check_arguments = dn_schema_check;
    rules->one_call = shape->only_tool || (dn_json_get(chat, parallel) && !is_set(chat, parallel));
    DN_TRY(constrain_reply(sampling, shape, error));
    return show_markers(sampling, rules, error);
}
