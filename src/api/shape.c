#include "api/shape.h"

#include "base/words.h"
#include "grammar/schema/schema.h"
#include "text/reply/constraints.h"
#include "text/reply/probe.h"
#include "text/reply/tool_choice.h"

#include <stdio.h>
#include <string.h>

static const char CONSTRAINT[] = "structured_outputs", FORMAT[] = "response_format",
                  TAG[] = "structural_tag";

static bool is_enforced(const dn_reply_shape *shape, const json_object *tool)
{
    return shape->only_tool ? tool == shape->only_tool
                            : shape->rules.must_call || dn_tool_is_strict(tool);
}

static size_t place_in_chat(const dn_reply_shape *shape, const json_object *tool)
{
    size_t place = 0;
    while (dn_tool_at(shape->all_tools, place) != tool)
        place++;
    return place;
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
        dn_error_set(error, given.status, "tools", "tools[%zu] (%s)%s%s",
                     place_in_chat(shape, dn_tool_at(tools, last)),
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

static dunlin_status check_json_format(json_object *format, const char *type, bool has_schema,
                                       dunlin_error *error)
{
    json_object *nested = dn_json_get(format, "json_schema");
    if (!type || !dn_among(has_schema ? "json_object|json_schema" : "json_object", type))
        return dn_fail_field(error, FORMAT,
                             "%s must have the type text, json_object, structural_tag, or "
                             "json_schema with json_schema.schema",
                             FORMAT);
    DN_TRY(check_members(
        format, nested ? "type|json_schema|strict" : "type|name|description|schema|strict", error));
    return check_members(nested, "name|description|schema|strict", error);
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
    bool is_tag = type && strcmp(type, TAG) == 0;
    if (!is_tag)
        DN_TRY(check_json_format(format, type, schema != NULL, error));
    if (dn_json_get(sampling, CONSTRAINT))
        return dn_fail_field(error, FORMAT, "give either %s or %s", FORMAT, CONSTRAINT);
    shape->field = FORMAT;
    json_object *constraint = json_object_new_object();
    DN_TRY(dn_json_set(sampling, CONSTRAINT, constraint, error));
    if (is_tag)
        return dn_json_set(constraint, TAG, json_object_get(format), error);
    return schema ? dn_json_set(constraint, "json", json_object_get(schema), error)
                  : dn_json_set(constraint, "json_object", json_object_new_boolean(true), error);
}

/* Frees the markers. */
static dunlin_status show_markers(json_object *sampling, dn_buffer *markers, dunlin_error *error)
{
    static const char key[] = "shown_special_tokens";
    const char *given = dn_json_text(sampling, key);
    dn_buffer_append_text(markers, given ? given : "");
    dunlin_status status = markers->failed ? dn_fail_memory(error) : DUNLIN_OK;
    if (status == DUNLIN_OK && markers->length)
        status = dn_json_set(sampling, key, json_object_new_string(markers->data), error);
    dn_buffer_free(markers);
    return status;
}

/* The special tokens that a structural tag spells are part of the answer. */
static dunlin_status show_tags(json_object *sampling, dunlin_error *error)
{
    json_object *constraint = dn_json_get(sampling, CONSTRAINT), *parsed = NULL;
    const char *text = dn_json_text(constraint, TAG);
    if (!dn_json_get(constraint, TAG))
        return DUNLIN_OK;
    /* Its text may escape them. What is not JSON is left for the grammar to refuse. */
    dn_buffer markers = {.failed = text && dn_json_parse(text, strlen(text), TAG, &parsed, NULL) ==
                                               DUNLIN_ERROR_MEMORY};
    dn_json_append(&markers, parsed ? parsed : constraint);
    json_object_put(parsed);
    return show_markers(sampling, &markers, error);
}

dunlin_status dn_shape_completion(json_object *sampling, dn_reply_shape *shape, dunlin_error *error)
{
    DN_TRY(translate_format(sampling, shape, error));
    shape->rules.first_part = DN_IN_CONTENT;
    shape->rules.is_constrained = dn_json_get(sampling, CONSTRAINT) != NULL;
    return show_tags(sampling, error);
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
    DN_TRY(dn_read_tool_choice(chat, &may_call, &shape->rules, &shape->only_tool, error));
    shape->all_tools = dn_json_get(chat, "tools");
    DN_TRY(read_formats(formats, chat, may_call, rules, error));
    rules->first_part = first_part(chat, rules->reasoning, prompt->text, prompt->text_length);
    rules->check_arguments = dn_schema_check;
    rules->one_call = shape->only_tool || (dn_json_get(chat, parallel) && !is_set(chat, parallel));
    DN_TRY(constrain_reply(sampling, shape, error));
    dn_buffer markers = {0};
    dn_append_markers(rules, &markers);
    return show_markers(sampling, &markers, error);
}
