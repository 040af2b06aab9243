#include "server/agents/messages_request.h"

#include "base/words.h"
#include "server/agents/translation.h"

static void read_base64(dn_translation *in, json_object *source)
{
    dn_text_span data = dn_span_of_string(dn_must_have(in, source, "data", json_type_string));
    dn_buffer text = {0};
    dn_buffer_printf(&text, "data:%s;base64,", dn_word_at(in, source, "media_type", "image/jpeg"));
    dn_buffer_append(&text, data.data, data.length);
    json_object *url = dn_string_of(&text);
    if (!url)
        dn_fields_fail_memory(&in->fields);
    dn_add_image(in, url);
    json_object_put(url);
}

static void read_image_source(dn_translation *in, json_object *source)
{
    const char *type = dn_word_at(in, source, "type", "base64");
    if (strcmp(type, "base64") == 0)
        read_base64(in, source);
    else if (strcmp(type, "url") == 0)
        dn_add_image(in, dn_must_have(in, source, "url", json_type_string));
    else
        dn_refuse_type(in, "an image's source", type);
}

static void read_part(dn_translation *in, json_object *block);

static void read_document_source(dn_translation *in, json_object *source)
{
    const char *type = dn_word_at(in, source, "type", NULL);
    if (strcmp(type, "text") == 0)
        dn_add_text(in, dn_must_have(in, source, "data", json_type_string));
    else if (strcmp(type, "content") == 0)
        dn_read_content(in, source, "content", read_part);
    else
        dn_refuse_type(in, "a document's source", type);
}

static void read_source(dn_translation *in, json_object *block, dn_object_reader *read)
{
    if (dn_must_have(in, block, "source", json_type_object))
        dn_read_object(in, block, "source", read);
}

/* What a user's message or a tool's result may hold. */
static void read_part(dn_translation *in, json_object *block)
{
    const char *type = dn_word_at(in, block, "type", NULL);
    if (strcmp(type, "text") == 0) {
        dn_add_text(in, dn_must_have(in, block, "text", json_type_string));
    } else if (strcmp(type, "image") == 0) {
        read_source(in, block, read_image_source);
    } else if (strcmp(type, "document") == 0) {
        if (dn_body_flag(dn_json_get(block, "citations"), "enabled", false))
            dn_refuse_at(in, "citations", "is not supported; leave it out");
        dn_add_text(in, dn_may_have(in, block, "title", json_type_string));
        dn_add_text(in, dn_may_have(in, block, "context", json_type_string));
        read_source(in, block, read_document_source);
    } else if (strcmp(type, "tool_reference") == 0) {
        /* No tool is deferred, so the prompt already has its definition. */
        dn_add_text(in, dn_must_have(in, block, "tool_name", json_type_string));
    } else {
        dn_refuse_type(in, "a block", type);
    }
}

/* Claude Code's billing line differs in each request, and would defeat the prefix cache. */
static void add_system_text(dn_translation *in, json_object *string, bool is_block)
{
    static const char billing[] = "x-anthropic-billing-header";
    dn_text_span text = dn_span_of_string(string);
    if (!dn_text_span_starts_with(text, (dn_text_span){billing, strlen(billing)})) {
        dn_add_text(in, string);
        return;
    }
    const char *end = is_block ? NULL : memchr(text.data, '\n', text.length);
    if (!end)
        return;
    end += strspn(end, "\r\n");
    json_object *rest = json_object_new_string_len(end, (int)(text.data + text.length - end));
    if (!rest)
        dn_fields_fail_memory(&in->fields);
    dn_add_text(in, rest);
    json_object_put(rest);
}

static void read_system_block(dn_translation *in, json_object *block)
{
    const char *type = dn_word_at(in, block, "type", NULL);
    if (strcmp(type, "text") == 0)
        add_system_text(in, dn_must_have(in, block, "text", json_type_string), true);
    else
        dn_refuse_type(in, "a system block", type);
}

static void drop_if_empty(dn_translation *in)
{
    if (!in->parts && !in->calls && !in->reasoning.length && !in->reasoning.failed)
        in->role = NULL;
}

static void read_system(dn_translation *in, json_object *parent, const char *key)
{
    dn_begin_message(in, "system");
    if (dn_json_text(parent, key))
        add_system_text(in, dn_json_get(parent, key), false);
    else
        dn_read_content(in, parent, key, read_system_block);
    drop_if_empty(in);
}

static void read_result(dn_translation *in, json_object *block)
{
    dn_begin_result(in, dn_must_have(in, block, "tool_use_id", json_type_string));
    if (dn_json_get(block, "content"))
        dn_read_content(in, block, "content", read_part);
    /* A chat has no such flag, and a failure's own text says as much. */
    if (in->parts ||
        !json_object_get_boolean(dn_may_have(in, block, "is_error", json_type_boolean)))
        return;
    json_object *word = json_object_new_string("Error");
    if (!word)
        dn_fields_fail_memory(&in->fields);
    dn_add_text(in, word);
    json_object_put(word);
}

static bool has_type(const json_object *block, const char *wanted)
{
    const char *type = dn_json_text(block, "type");
    return type && strcmp(type, wanted) == 0;
}

static void read_if_result(dn_translation *in, json_object *block)
{
    if (has_type(block, "tool_result"))
        read_result(in, block);
}

static void read_unless_result(dn_translation *in, json_object *block)
{
    if (!has_type(block, "tool_result"))
        read_part(in, block);
}

/* Results must follow their calls at once, so they go before the user's own words. */
static void read_user(dn_translation *in, json_object *message)
{
    dn_begin_message(in, NULL);
    if (dn_json_length(dn_json_get(message, "content")))
        dn_read_each(in, message, "content", read_if_result);
    bool has_results = in->role != NULL;
    dn_begin_message(in, "user");
    dn_read_content(in, message, "content", read_unless_result);
    if (has_results)
        drop_if_empty(in);
}

static void read_answer_block(dn_translation *in, json_object *block)
{
    const char *type = dn_word_at(in, block, "type", NULL);
    if (strcmp(type, "text") == 0) {
        dn_add_text(in, dn_must_have(in, block, "text", json_type_string));
    } else if (strcmp(type, "thinking") == 0) {
        dn_add_reasoning(in, dn_must_have(in, block, "thinking", json_type_string));
    } else if (strcmp(type, "tool_use") == 0) {
        json_object *id = dn_must_have(in, block, "id", json_type_string);
        json_object *name = dn_must_have(in, block, "name", json_type_string);
        dn_add_past_call(in, id, name, dn_may_have(in, block, "input", json_type_object));
    } else if (strcmp(type, "redacted_thinking") != 0) { /* which only Anthropic can read */
        dn_refuse_type(in, "an assistant's block", type);
    }
}

static void read_message(dn_translation *in, json_object *message)
{
    const char *role = dn_word_at(in, message, "role", NULL);
    if (strcmp(role, "user") == 0) {
        read_user(in, message);
    } else if (strcmp(role, "system") == 0) {
        read_system(in, message, "content");
    } else if (strcmp(role, "assistant") == 0) {
        json_object *content = dn_json_get(message, "content");
        dn_join_answer(in, dn_json_length(content) &&
                               has_type(json_object_array_get_idx(content, 0), "tool_use"));
        dn_read_content(in, message, "content", read_answer_block);
    } else {
        dn_refuse_at(in, "role", "must be user, assistant or system, not \"%.40s\"", role);
    }
}

static void read_tool(dn_translation *in, json_object *tool)
{
    const char *type = dn_word_at(in, tool, "type", "custom");
    if (strcmp(type, "custom") != 0)
        dn_refuse_type(in, "a built-in tool", type);
    json_object *name = dn_must_have(in, tool, "name", json_type_string);
    json_object *description = dn_may_have(in, tool, "description", json_type_string);
    json_object *schema = dn_must_have(in, tool, "input_schema", json_type_object);
    json_object *function = dn_add_tool(in, name, description, schema,
                                        dn_may_have(in, tool, "strict", json_type_boolean));
    json_object *examples = dn_may_have(in, tool, "input_examples", json_type_array);
    if (dn_json_length(examples) == 0)
        return;
    dn_buffer text = {0};
    dn_buffer_printf(&text, "%s%sExamples of its input: ", dn_span_of_string(description).data,
                     description ? "\n\n" : "");
    dn_json_append(&text, examples);
    dn_put(in, function, "description", dn_string_of(&text));
}

static void read_tool_choice(dn_translation *in, json_object *choice)
{
    static const char key[] = "tool_choice";
    const char *type = dn_word_at(in, choice, "type", NULL);
    if (dn_among("auto|none|any", type))
        dn_put_word(in, in->chat, key, strcmp(type, "any") == 0 ? "required" : type);
    else if (strcmp(type, "tool") == 0)
        dn_name_function(in, dn_child(in, in->chat, key, json_type_object),
                         dn_must_have(in, choice, "name", json_type_string));
    else
        dn_refuse_type(in, "a choice", type);
    if (json_object_get_boolean(
            dn_may_have(in, choice, "disable_parallel_tool_use", json_type_boolean)))
        dn_put(in, in->chat, "parallel_tool_calls", json_object_new_boolean(false));
}

static void read_thinking(dn_translation *in, json_object *thinking)
{
    const char *type = dn_word_at(in, thinking, "type", NULL);
    if (dn_among("adaptive|between_tools", type)) /* the model's own habit */
        return;
    if (!dn_among("enabled|disabled", type))
        dn_refuse_type(in, "a setting", type);
    json_object *variables = dn_child(in, in->chat, "chat_template_kwargs", json_type_object);
    if (!dn_json_get(variables, "enable_thinking"))
        dn_put(in, variables, "enable_thinking",
               json_object_new_boolean(strcmp(type, "enabled") == 0));
}

static void read_format(dn_translation *in, json_object *format)
{
    const char *type = dn_word_at(in, format, "type", "json_schema");
    if (strcmp(type, "json_schema") != 0)
        dn_refuse_type(in, "a format", type);
    json_object *own = dn_put(in, in->chat, "response_format", json_object_new_object());
    dn_put_word(in, own, "type", type);
    dn_put_shared(in, own, "schema", dn_must_have(in, format, "schema", json_type_object));
}

static void read_output_config(dn_translation *in, json_object *config)
{
    dn_put_shared(in, in->chat, "reasoning_effort",
                  dn_may_have(in, config, "effort", json_type_string));
    dn_read_object(in, config, "format", read_format);
}

/* A thread's later turns bring only their new messages. None is kept, and a client that is told so
 * sends the whole conversation again, most of which the prefix cache holds. */
static void read_thread(dn_translation *in, dn_call *call)
{
    json_object *thread = dn_may_have(in, in->given, "thread", json_type_object);
    const char *type = dn_json_text(thread, "type");
    if (!thread || in->fields.status != DUNLIN_OK || (type && strcmp(type, "create") == 0))
        return;
    if (type && strcmp(type, "continue") == 0) {
        call->refusal.status = 404;
        dn_refuse_at(in, "thread", "was not found: this server keeps none, so send all messages");
    } else {
        dn_refuse_at(in, "thread.type", "must be create or continue");
    }
}

dunlin_status dn_translate_messages(dn_call *call, dunlin_error *error)
{
    static const char *const own_keys[] = {
        "system",    "messages",      "tools",         "tool_choice",
        "thinking",  "output_config", "output_format", "stop_sequences",
        "container", "mcp_servers",   "thread",        "compaction",
        NULL};
    static const dn_field_name names[] = {
        {"stop", "stop_sequences"}, {"response_format", "output_config.format"}, {NULL}};
    dn_translation in = dn_translation_begin(call, own_keys, error);
    dn_refuse_member(&in, in.given, "container", "this server runs no code");
    dn_refuse_member(&in, in.given, "mcp_servers", "call them from the client");
    dn_refuse_member(&in, in.given, "compaction", "shorten the messages in the client");
    read_thread(&in, call);

    if (dn_json_get(in.given, "system"))
        read_system(&in, in.given, "system");
    if (dn_json_length(dn_must_have(&in, in.given, "messages", json_type_array)) == 0)
        dn_refuse_at(&in, "messages", "must hold at least one message");
    dn_read_each(&in, in.given, "messages", read_message);
    if (dn_is_gathering(&in, "assistant"))
        drop_if_empty(&in);
    dn_continue_answer(&in);

    dn_read_each(&in, in.given, "tools", read_tool);
    dn_read_object(&in, in.given, "tool_choice", read_tool_choice);
    dn_read_object(&in, in.given, "thinking", read_thinking);
    dn_read_object(&in, in.given, "output_format", read_format);
    dn_read_object(&in, in.given, "output_config", read_output_config);
    dn_put_shared(&in, in.chat, "stop",
                  dn_may_have(&in, in.given, "stop_sequences", json_type_array));
    return dn_translation_end(&in, names);
}
