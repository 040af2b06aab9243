#include "server/agents/responses_request.h"

#include "base/words.h"
#include "server/agents/history.h"
#include "server/agents/responses_tools.h"

static void read_part(dn_translation *in, json_object *part)
{
    const char *type = dn_word_at(in, part, "type", NULL);
    if (dn_among("input_text|output_text|text", type)) {
        dn_add_text(in, dn_must_have(in, part, "text", json_type_string));
    } else if (strcmp(type, "refusal") == 0) {
        dn_add_text(in, dn_must_have(in, part, "refusal", json_type_string));
    } else if (strcmp(type, "input_image") == 0) {
        dn_refuse_member(in, part, "file_id", "give image_url");
        dn_add_image(in, dn_must_have(in, part, "image_url", json_type_string));
    } else {
        dn_refuse_type(in, "a part", type);
    }
}

static void read_message(dn_translation *in, json_object *item)
{
    const char *role = dn_word_at(in, item, "role", NULL);
    bool is_answer = strcmp(role, "assistant") == 0;
    if (is_answer && in->is_unfinished)
        in->is_one_text = true;
    else if (is_answer)
        dn_join_answer(in, false);
    else if (dn_among("user|system|developer", role))
        dn_begin_message(in, role);
    else
        dn_refuse_at(in, "role", "must be user, assistant, system or developer, not \"%.40s\"",
                     role);
    dn_refuse_member(in, item, "tool_calls", "give items of the type function_call");
    dn_read_content(in, item, "content", read_part);
    const char *status = dn_json_text(item, "status");
    in->is_unfinished = is_answer && status && dn_among("in_progress|incomplete", status);
}

static void read_thought_part(dn_translation *in, json_object *part)
{
    dn_add_reasoning(in, dn_must_have(in, part, "text", json_type_string));
}

/* Only OpenAI can read an encrypted_content. */
static void read_thought(dn_translation *in, json_object *item)
{
    const char *key =
        dn_json_length(dn_may_have(in, item, "content", json_type_array)) ? "content" : "summary";
    if (dn_json_length(dn_json_get(item, key)))
        dn_join_answer(in, false);
    dn_read_each(in, item, key, read_thought_part);
}

static void read_call(dn_translation *in, json_object *item, bool is_custom)
{
    json_object *id = dn_must_have(in, item, "call_id", json_type_string);
    json_object *name = dn_function_name(in, item);
    json_object *text = dn_must_have(in, item, is_custom ? "input" : "arguments", json_type_string);
    json_object *arguments = is_custom ? json_object_new_object() : json_object_get(text);
    if (is_custom)
        dn_put_shared(in, arguments, DN_CUSTOM_INPUT, text);
    dn_join_answer(in, true);
    dn_add_past_call(in, id, name, arguments);
    json_object_put(name);
    json_object_put(arguments);
}

static void read_item(dn_translation *in, json_object *item)
{
    const char *type = dn_word_at(in, item, "type", "message");
    if (strcmp(type, "message") == 0) {
        read_message(in, item);
    } else if (strcmp(type, "reasoning") == 0) {
        read_thought(in, item);
    } else if (dn_among("function_call|custom_tool_call", type)) {
        read_call(in, item, strcmp(type, "custom_tool_call") == 0);
    } else if (dn_among("function_call_output|custom_tool_call_output", type)) {
        dn_begin_result(in, dn_must_have(in, item, "call_id", json_type_string));
        dn_read_content(in, item, "output", read_part);
    } else if (strcmp(type, "item_reference") == 0) { /* one with an id has been replaced */
        dn_must_have(in, item, "id", json_type_string);
    } else {
        dn_refuse_type(in, "an item", type);
    }
}

static void read_conversation(dn_translation *in, dn_call *call)
{
    json_object *instructions = dn_may_have(in, in->given, "instructions", json_type_string);
    if (dn_body_text_length(instructions)) {
        dn_begin_message(in, "system");
        dn_add_text(in, instructions);
    }
    dn_recall_history(in, call);
    dn_read_each(in, in->given, DN_HISTORY, read_item);
    dn_read_each(in, in->given, "input", read_item);
    if (in->is_unfinished)
        dn_continue_answer(in);
}

static void read_format(dn_translation *in, json_object *format)
{
    if (strcmp(dn_word_at(in, format, "type", NULL), "json_schema") == 0 &&
        !dn_json_get(format, "json_schema"))
        dn_must_have(in, format, "schema", json_type_object);
    dn_put_shared(in, in->chat, "response_format", format);
}

/* Its verbosity is a hint that no template takes. */
static void read_text(dn_translation *in, json_object *text)
{
    dn_read_object(in, text, "format", read_format);
}

static void read_reasoning(dn_translation *in, json_object *reasoning)
{
    dn_put_shared(in, in->chat, "reasoning_effort",
                  dn_may_have(in, reasoning, "effort", json_type_string));
}

/* What else may be included belongs to items that never come. */
static void read_logprobs(dn_translation *in)
{
    json_object *list = dn_may_have(in, in->given, "include", json_type_array);
    bool is_wanted = json_object_get_boolean(dn_json_get(in->chat, "top_logprobs"));
    for (size_t i = 0; i < dn_json_length(list); i++)
        is_wanted |= strcmp(dn_span_of_string(json_object_array_get_idx(list, i)).data,
                            "message.output_text.logprobs") == 0;
    if (is_wanted)
        dn_put(in, in->chat, "logprobs", json_object_new_boolean(true));
}

static void read_settings(dn_translation *in)
{
    dn_read_object(in, in->given, "text", read_text);
    dn_read_object(in, in->given, "reasoning", read_reasoning);
    read_logprobs(in);
    dn_may_have(in, in->given, "metadata", json_type_object);
    dn_may_have(in, in->given, "store", json_type_boolean);
    if (dn_field_integer(&in->fields, "max_output_tokens", 0, 1, INT64_MAX))
        dn_put_shared(in, in->chat, "max_completion_tokens",
                      dn_json_get(in->given, "max_output_tokens"));
    if (!dn_among("auto|disabled", dn_word_at(in, in->given, "truncation", "disabled")))
        dn_refuse_at(in, "truncation", "must be auto or disabled");
}

dunlin_status dn_translate_responses(dn_call *call, dunlin_error *error)
{
    static const char *const own_keys[] = {
        "input", "instructions", "previous_response_id", "tools",      "tool_choice",
        "text",  "reasoning",    "max_output_tokens",    "truncation", "include",
        "store", "metadata",     "stream_options",       "messages",   NULL};
    static const struct {
        const char *key, *reason;
    } unbuilt[] = {
        {"background", "wait for the response, or stream it"},
        {"conversation", "use previous_response_id"},
        {"prompt", "use instructions and input"},
        {"context_management", "shorten the input in the client"},
        {"moderation", "leave it out"},
    };
    static const dn_field_name names[] = {{"messages", "input"},
                                          {"max_completion_tokens", "max_output_tokens"},
                                          {"response_format", "text.format"},
                                          {NULL}};
    dn_translation in = dn_translation_begin(call, own_keys, error);
    dn_refuse_member(&in, in.given, "messages", "use input");
    for (size_t i = 0; i < DN_COUNT(unbuilt); i++)
        dn_refuse_member(&in, in.chat, unbuilt[i].key, unbuilt[i].reason);
    read_conversation(&in, call);
    dn_read_response_tools(&in);
    read_settings(&in);
    return dn_translation_end(&in, names);
}
