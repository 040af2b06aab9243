#include "text/chat/read_chat.h"

#include "base/words.h"
#include "text/chat/reader.h"
#include "text/tokenizer/tables.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_ARGUMENT_VALUES = 4 << 20, MAX_ARGUMENT_CONTAINERS = 256 << 10 };

static bool spells(const dn_chat *chat, const char *text)
{
    return memmem(chat->template.text.data, chat->template.text.length, text, strlen(text));
}

bool dn_template_quotes(const dn_chat *chat, const char *before, dn_value word)
{
    char single[128], twice[128];
    snprintf(single, sizeof single, "%s'%.*s'", before, DN_QUOTE(word));
    snprintf(twice, sizeof twice, "%s\"%.*s\"", before, DN_QUOTE(word));
    return spells(chat, single) || spells(chat, twice);
}

static void study_template(dn_chat *chat)
{
    dn_value thinking = dn_string_from("thinking");
    dn_content_format format = chat->template.content_format;
    chat->loops_over_parts = format == DN_CONTENT_AUTO
                                 ? dn_jinja_loops_over(chat->template.compiled, "content")
                                 : format == DN_CONTENT_PARTS;
    chat->takes_thought_parts = chat->loops_over_parts && dn_template_quotes(chat, "== ", thinking);
    chat->reads_reasoning = spells(chat, "reasoning_content") || spells(chat, ".reasoning") ||
                            spells(chat, ".thinking") || dn_template_quotes(chat, "", thinking);
    chat->names_developer = dn_template_quotes(chat, "", dn_string_from("developer"));
    chat->reads_calls = spells(chat, "tool_calls");
    static const char *const null_tests[] = {"content is none",    "content is not none",
                                             "content'] is none",  "content'] is not none",
                                             "content\"] is none", "content\"] is not none"};
    for (size_t i = 0; i < DN_COUNT(null_tests); i++)
        chat->tests_for_null |= spells(chat, null_tests[i]);
}

static dn_text_span member_text(json_object *object, const char *key)
{
    const char *text = dn_json_text(object, key);
    return (dn_text_span){text ? text : "", text ? strlen(text) : 0};
}

/* Gives each of a message's calls its result: by id where the ids are distinct, else in order. */
static void pair_results(dn_chat_reader *in, size_t caller)
{
    dn_chat *chat = in->chat;
    size_t count = chat->messages[caller].call_count, unanswered = 0;
    dn_chat_call *calls = &chat->calls[chat->messages[caller].first_call];
    dn_string_set ids = {0};
    for (size_t i = 0; i < count; i++)
        if (dn_string_set_add(&ids, member_text(calls[i].source, "id")) < 0)
            dn_fields_fail_memory(&in->fields);
    for (size_t i = caller + 1; i < chat->message_count && chat->messages[i].role == DN_TOOL; i++) {
        int32_t named =
            dn_string_set_find(&ids, member_text(chat->messages[i].source, "tool_call_id"));
        while (unanswered < count && calls[unanswered].result)
            unanswered++;
        size_t call = named >= 0 && ids.list.count == count ? (size_t)named : unanswered;
        if (call < count && !calls[call].result) {
            calls[call].result = i;
            chat->messages[i].caller = caller + 1;
        }
    }
    dn_string_set_free(&ids);
}

static void read_messages(dn_chat_reader *in)
{
    dn_chat *chat = in->chat;
    dn_field_require(&in->fields, "messages");
    json_object *list = dn_field_array(&in->fields, "messages");
    size_t count = chat->message_count = dn_json_length(list);
    if (count == 0)
        dn_fields_fail(&in->fields, "messages", "messages must hold at least one message");
    if (!(chat->messages = calloc(count + 1, sizeof *chat->messages))) {
        dn_fields_fail_memory(&in->fields);
        return;
    }
    for (in->index = 0; in->index < count && dn_reader_is_sound(in); in->index++)
        dn_read_message(in, json_object_array_get_idx(list, in->index));
    for (size_t i = 0; i < count && dn_reader_is_sound(in); i++)
        if (chat->messages[i].call_count > 1)
            pair_results(in, i);
    if (dn_reader_is_sound(in) && chat->continues && !dn_chat_final_text(chat))
        dn_fields_fail(&in->fields, "continue_final_message",
                       "continue_final_message is set, but the final message has no content");
}

static json_object *read_objects(dn_chat_reader *in, const char *key)
{
    json_object *list = dn_field_array(&in->fields, key);
    for (size_t i = 0; i < dn_json_length(list); i++)
        if (!json_object_is_type(json_object_array_get_idx(list, i), json_type_object))
            dn_fields_fail(&in->fields, key, "%s[%zu] must be an object", key, i);
    return list;
}

/* A model that never sees the tools would only seem to have chosen not to call them. Where the
 * caller has chosen, it need not see them. */
static void read_tools(dn_chat_reader *in)
{
    dn_chat *chat = in->chat;
    json_object *tools = read_objects(in, "tools");
    json_object *choice = dn_json_get(in->fields.object, "tool_choice");
    const char *word = choice ? dn_json_text(in->fields.object, "tool_choice") : "auto";
    if (word ? !dn_among("auto|none|required", word)
             : !json_object_is_type(choice, json_type_object))
        dn_fields_fail(&in->fields, "tool_choice",
                       "tool_choice must be auto, none, required, or a function");
    if (!word)
        word = dn_json_text(dn_json_get(choice, "allowed_tools"), "mode");
    chat->tools = dn_json_length(tools) || chat->is_literal ? tools : NULL;
    chat->useful_reshapes |= DN_FILL_TOOLS;
    for (size_t i = 0; i < dn_json_length(tools); i++)
        dn_reader_add_origin(in, (dn_chat_origin){DN_FROM_TOOL, .index = i,
                                                  .values = {json_object_array_get_idx(tools, i)},
                                                  .must_show = word && strcmp(word, "auto") == 0});
}

static void read_settings(dn_chat_reader *in)
{
    static const char *const reserved[] = {"messages", "tools", "documents",
                                           "add_generation_prompt", "continue_final_message"};
    dn_chat *chat = in->chat;
    dn_fields *fields = &in->fields;
    chat->continues = dn_field_bool(fields, "continue_final_message", false);
    chat->adds_generation_prompt = dn_field_bool(fields, "add_generation_prompt", !chat->continues);
    if (chat->continues && chat->adds_generation_prompt)
        dn_fields_fail(fields, "continue_final_message",
                       "continue_final_message and add_generation_prompt cannot both be true");
    chat->reasoning_effort = dn_field_string(fields, "reasoning_effort", NULL);
    chat->variables = dn_field_object(fields, "chat_template_kwargs");
    for (size_t i = 0; i < DN_COUNT(reserved); i++)
        if (dn_json_get(chat->variables, reserved[i]))
            dn_fields_fail(fields, "chat_template_kwargs",
                           "%s is a field of the request, not of chat_template_kwargs",
                           reserved[i]);
}

dunlin_status dn_chat_read(dn_chat *chat, json_object *source, dunlin_error *error)
{
    dn_chat_reader in = {chat, .fields = {.object = source, .error = error},
                         .arguments = {.max_values = MAX_ARGUMENT_VALUES,
                                       .max_containers = MAX_ARGUMENT_CONTAINERS}};
    study_template(chat);
    dn_reader_add_origin(&in, (dn_chat_origin){.trust = DN_ALL_MARKERS}); /* DN_FROM_TEMPLATE */
    dn_reader_add_origin(&in, (dn_chat_origin){.trust = DN_NO_MARKERS});  /* DN_DATA_ORIGIN */
    dn_reader_add_origin(&in, (dn_chat_origin){.trust = DN_TAGS_ONLY});   /* DN_SLASH_ORIGIN */
    read_settings(&in);
    read_messages(&in);
    read_tools(&in);
    chat->documents = read_objects(&in, "documents");
    return in.fields.status;
}
