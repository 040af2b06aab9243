/* Reads a chat: checks its types, and notes where each thing that it says comes from. */
#include "text/chat/chat.h"

#include "base/words.h"
#include "text/jinja/text.h"
#include "text/tokenizer/tables.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_ARGUMENT_VALUES = 4 << 20, MAX_ARGUMENT_CONTAINERS = 256 << 10 };

typedef struct {
    dn_chat *chat;
    dn_fields fields;
    size_t index; /* of the message being read */
    dn_chat_message *message;
    dn_json_reader arguments; /* all calls share its limits */
} reader;

static bool is_sound(const reader *in)
{
    return in->fields.status == DUNLIN_OK;
}

static bool make_room(reader *in, void *array, size_t *capacity, size_t count, size_t item_size)
{
    if (is_sound(in) && !dn_reserve(array, capacity, count + 1, item_size))
        dn_fields_fail_memory(&in->fields);
    return is_sound(in);
}

static uint32_t add_origin(reader *in, dn_chat_origin origin)
{
    dn_chat *chat = in->chat;
    if (!make_room(in, &chat->origins, &chat->origin_capacity, chat->origin_count, sizeof origin))
        return 0;
    origin.message = in->index;
    /* The system prompt is the operator's, and the model's own words hold its markers. */
    origin.is_plain = (origin.kind != DN_FROM_TEXT && origin.kind != DN_FROM_THOUGHT) ||
                      (in->message->role != DN_SYSTEM && in->message->role != DN_ASSISTANT);
    chat->origins[chat->origin_count] = origin;
    return (uint32_t)chat->origin_count++;
}

/* Whether `value`, which lies at `path` within the current message, has the type. */
static DN_PRINTF(4, 5) bool expect(reader *in, json_object *value, json_type type, const char *path,
                                   ...)
{
    if (json_object_is_type(value, type))
        return true;
    char place[96];
    va_list arguments;
    va_start(arguments, path);
    vsnprintf(place, sizeof place, path, arguments);
    va_end(arguments);
    dn_fields_fail(&in->fields, "messages", "messages[%zu]%s must be %s, not %s", in->index, place,
                   type == json_type_string  ? "a string"
                   : type == json_type_array ? "a list"
                                             : "an object",
                   value ? json_type_to_name(json_object_get_type(value)) : "null or missing");
    return false;
}

static bool spells(const dn_chat *chat, const char *text)
{
    return memmem(chat->template.text.data, chat->template.text.length, text, strlen(text));
}

static bool quotes(const dn_chat *chat, const char *before, dn_value word)
{
    char single[128], twice[128];
    snprintf(single, sizeof single, "%s'%.*s'", before, DN_QUOTE(word));
    snprintf(twice, sizeof twice, "%s\"%.*s\"", before, DN_QUOTE(word));
    return spells(chat, single) || spells(chat, twice);
}

static void study_template(dn_chat *chat)
{
    dn_value thinking = dn_string_from("thinking");
    chat->loops_over_parts = dn_jinja_loops_over(chat->template.compiled, "content");
    chat->takes_thought_parts = chat->loops_over_parts && quotes(chat, "== ", thinking);
    chat->reads_reasoning = spells(chat, "reasoning_content") || spells(chat, ".reasoning") ||
                            spells(chat, ".thinking") || quotes(chat, "", thinking);
    chat->names_developer = quotes(chat, "", dn_string_from("developer"));
}

static dn_value trimmed(dn_text_span text)
{
    return dn_string_trim(dn_string(text.data, text.length), SIDE_BOTH);
}

static void add_piece(reader *in, dn_chat_piece piece, size_t part)
{
    dn_chat *chat = in->chat;
    dn_value text = trimmed(dn_piece_text(&piece));
    /* Templates leave out the model's earlier reasoning on purpose. */
    bool is_optional = piece.is_thought && in->message->role == DN_ASSISTANT;
    piece.origin =
        add_origin(in, (dn_chat_origin){piece.is_thought ? DN_FROM_THOUGHT : DN_FROM_TEXT,
                                        .index = part, .must_show = text.length && !is_optional});
    if (!make_room(in, &chat->pieces, &chat->piece_capacity, chat->piece_count, sizeof piece))
        return;
    chat->pieces[chat->piece_count++] = piece;
    in->message->piece_count++;
    in->message->has_thought |= piece.is_thought;
    in->message->has_text |= !piece.is_thought && text.length;
}

/* They also leave out reasoning that lies in the content, up to its closing tag. */
static void excuse_inline_reasoning(reader *in)
{
    static const char tag[] = "</think>";
    bool is_reasoning = false;
    for (size_t i = in->chat->piece_count; i-- > in->message->first_piece;) {
        const dn_chat_piece *piece = &in->chat->pieces[i];
        dn_value text = trimmed(dn_piece_text(piece));
        size_t length = strlen(tag);
        if (is_reasoning ||
            (text.length >= length && memcmp(text.text + text.length - length, tag, length) == 0))
            in->chat->origins[piece->origin].must_show = false;
        is_reasoning = is_reasoning || memmem(text.text, text.length, tag, length);
    }
}

/* Such as "/no_think", which a template may obey and remove. */
static void excuse_switch(reader *in)
{
    enum { LONGEST_SWITCH = 32 };
    const dn_chat_piece *piece = &in->chat->pieces[in->chat->piece_count - 1];
    dn_value text = trimmed(dn_piece_text(piece));
    if (text.length > 1 && text.length <= LONGEST_SWITCH && text.text[0] == '/' &&
        quotes(in->chat, "", text))
        in->chat->origins[piece->origin].must_show = false;
}

/* A part may also be a bare string. */
static void read_part(reader *in, json_object *part, size_t index)
{
    if (json_object_is_type(part, json_type_string)) {
        add_piece(in, (dn_chat_piece){.text = part}, index);
        return;
    }
    if (!expect(in, part, json_type_object, ".content[%zu]", index) ||
        !expect(in, dn_json_get(part, "type"), json_type_string, ".content[%zu].type", index))
        return;
    const char *type = dn_json_text(part, "type");
    if (!dn_among("text|input_text|output_text|refusal|thinking|reasoning_text", type)) {
        dn_fields_fail(&in->fields, "messages",
                       "messages[%zu].content[%zu] has the type \"%.40s\", but only text is "
                       "supported",
                       in->index, index, type);
        return;
    }
    const char *key = dn_among("refusal|thinking", type) ? type : "text";
    dn_chat_role role = in->message->role;
    bool has_place = in->chat->takes_thought_parts
                         ? role == DN_ASSISTANT || role == DN_SYSTEM
                         : role == DN_ASSISTANT && in->chat->reads_reasoning;
    dn_chat_piece piece = {dn_json_get(part, key), part,
                           .is_thought = has_place && dn_among("thinking|reasoning_text", type)};
    if (expect(in, piece.text, json_type_string, ".content[%zu].%s", index, key))
        add_piece(in, piece, index);
}

static void read_content(reader *in)
{
    dn_chat_message *message = in->message;
    json_object *content = dn_json_get(message->source, "content");
    json_object *refusal = dn_json_get(message->source, "refusal");
    message->has_content = content || json_object_get_string_len(refusal);
    message->has_parts = json_object_is_type(content, json_type_array);
    if (message->has_parts)
        message->keys_origin = add_origin(in, (dn_chat_origin){.kind = DN_FROM_PART_KEYS});
    for (size_t i = 0; i < dn_json_length(content) && is_sound(in); i++)
        read_part(in, json_object_array_get_idx(content, i), i);
    if (json_object_is_type(content, json_type_string))
        add_piece(in, (dn_chat_piece){.text = content}, 0);
    else if (content && !message->has_parts)
        dn_fields_fail(&in->fields, "messages",
                       "messages[%zu].content must be a string or a list of text parts, not %s",
                       in->index, json_type_to_name(json_object_get_type(content)));
    if (json_object_get_string_len(refusal))
        add_piece(in, (dn_chat_piece){.text = refusal}, dn_json_length(content));
    if (is_sound(in) && message->role == DN_ASSISTANT)
        excuse_inline_reasoning(in);
    else if (is_sound(in) && message->has_text)
        excuse_switch(in);
}

/* Clients and templates know a message's reasoning under several names. */
static void read_reasoning(reader *in)
{
    static const char *const keys[] = {"reasoning_content", "thinking", "reasoning"};
    json_object *reasoning = NULL;
    for (size_t i = 0; i < DN_COUNT(keys) && !json_object_get_string_len(reasoning); i++) {
        json_object *given = dn_json_get(in->message->source, keys[i]);
        if (given && expect(in, given, json_type_string, ".%s", keys[i]))
            reasoning = given;
    }
    if (reasoning)
        add_piece(in, (dn_chat_piece){reasoning, .is_thought = true}, 0);
}

/* Clients send arguments as JSON in a string, and templates expect an object. Text that is not
 * JSON, as when max_tokens cut the call off, becomes {}: a refusal would end the chat for good. */
static json_object *read_arguments(reader *in, json_object *given, const char *place)
{
    json_object *arguments = NULL;
    dunlin_error cause;
    if (!json_object_is_type(given, json_type_string))
        arguments = json_object_get(given);
    else if (dn_json_read(&in->arguments, json_object_get_string(given),
                          (size_t)json_object_get_string_len(given),
                          "the text of the tool calls' arguments", &arguments,
                          &cause) == DUNLIN_ERROR_MEMORY)
        dn_fields_fail_memory(&in->fields);
    else if (in->arguments.past_limit)
        dn_fields_fail(&in->fields, "messages", "%s", cause.message);
    if (!arguments && !(arguments = json_object_new_object()))
        dn_fields_fail_memory(&in->fields);
    if (expect(in, arguments, json_type_object, "%s.arguments", place) && is_sound(in))
        return arguments;
    json_object_put(arguments);
    return NULL;
}

/* The name and the arguments lie under "function", or in the call itself. */
static void read_call(reader *in, json_object *call, size_t index)
{
    dn_chat *chat = in->chat;
    json_object *nested = dn_json_get(call, "function"), *function = nested ? nested : call;
    json_object *name = dn_json_get(function, "name");
    char place[64];
    snprintf(place, sizeof place, ".tool_calls[%zu]%s", index, nested ? ".function" : "");
    if (!expect(in, function, json_type_object, "%s", place) ||
        !expect(in, name, json_type_string, "%s.name", place) ||
        !make_room(in, &chat->calls, &chat->call_capacity, chat->call_count, sizeof *chat->calls))
        return;
    json_object *arguments = read_arguments(in, dn_json_get(function, "arguments"), place);
    if (!arguments)
        return;
    chat->calls[chat->call_count++] = (dn_chat_call){call, arguments, 0};
    in->message->call_count++;
    add_origin(in, (dn_chat_origin){DN_FROM_CALL, .index = index,
                                    .values = {name, dn_json_get(call, "id")},
                                    .must_show = json_object_get_string_len(name) > 0});
    add_origin(in, (dn_chat_origin){DN_FROM_ARGUMENTS, .index = index, .values = {arguments},
                                    .must_show = json_object_object_length(arguments) > 0});
}

static bool holds_something(json_object *value)
{
    return json_object_get_string_len(value) || dn_json_length(value) ||
           (json_object_is_type(value, json_type_object) && json_object_object_length(value));
}

/* Clients add members of their own, which do no harm. But in a message that says nothing else,
 * such a member is its text under a wrong name, unless the template reads it. */
static void read_other_members(reader *in)
{
    static const char known[] = "role|content|name|refusal|tool_calls|tool_call_id|reasoning|"
                                "reasoning_content|thinking|id|type|status|cache_control";
    const dn_chat_message *message = in->message;
    bool says_nothing = !message->has_text && !message->has_thought && !message->call_count;
    json_object_iter member;
    json_object_object_foreachC(message->source, member)
    {
        if (holds_something(member.val) && !dn_among(known, member.key) &&
            (says_nothing || dn_among("function_call|audio|images", member.key)))
            add_origin(in, (dn_chat_origin){DN_FROM_MEMBER, .key = member.key,
                                            .values = {member.val}, .must_show = true});
    }
}

static dn_chat_role role_of(json_object *message)
{
    static const char *const names[] = {"system|developer", "user", "assistant", "tool"};
    const char *name = dn_json_text(message, "role");
    bool is_whole =
        strlen(name) == (size_t)json_object_get_string_len(dn_json_get(message, "role"));
    for (size_t i = 0; is_whole && i < DN_COUNT(names); i++)
        if (dn_among(names[i], name))
            return (dn_chat_role)i;
    return DN_OTHER_ROLE;
}

static void read_message(reader *in, json_object *source)
{
    dn_chat *chat = in->chat;
    if (!expect(in, source, json_type_object, "%s", "") ||
        !expect(in, dn_json_get(source, "role"), json_type_string, ".role"))
        return;
    dn_chat_message *message = in->message = &chat->messages[in->index];
    *message = (dn_chat_message){source, role_of(source), .first_piece = chat->piece_count,
                                 .first_call = chat->call_count};
    read_reasoning(in);
    read_content(in);
    json_object *calls = dn_json_get(source, "tool_calls");
    if (calls && expect(in, calls, json_type_array, ".tool_calls"))
        for (size_t i = 0; i < dn_json_length(calls) && is_sound(in); i++)
            read_call(in, json_object_array_get_idx(calls, i), i);
    read_other_members(in);

    bool has_gap = !message->has_content || (calls && !message->call_count);
    chat->useful_reshapes |=
        (has_gap ? DN_FILL_CONTENT : 0) |
        (chat->loops_over_parts ? DN_MAKE_PARTS | (message->has_parts ? DN_JOIN_PARTS : 0) : 0) |
        (message->role == DN_SYSTEM && in->index > 0 ? DN_MERGE_SYSTEM : 0) |
        (message->call_count > 1 ? DN_SPLIT_CALLS : 0) |
        (message->call_count && message->has_thought ? DN_JOIN_THOUGHT : 0);
}

static dn_text_span member_text(json_object *object, const char *key)
{
    const char *text = dn_json_text(object, key);
    return (dn_text_span){text ? text : "", text ? strlen(text) : 0};
}

/* Gives each of a message's calls its result: by id where the ids are distinct, else in order. */
static void pair_results(reader *in, size_t caller)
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

static void read_messages(reader *in)
{
    dn_chat *chat = in->chat;
    dn_field_require(&in->fields, "messages");
    json_object *list = dn_field_array(&in->fields, "messages");
    size_t count = chat->message_count = dn_json_length(list);
    if (count == 0)
        dn_fields_fail(&in->fields, "messages", "messages must hold at least one message");
    else if (!(chat->messages = calloc(count, sizeof *chat->messages)))
        dn_fields_fail_memory(&in->fields);
    for (in->index = 0; in->index < count && is_sound(in); in->index++)
        read_message(in, json_object_array_get_idx(list, in->index));
    for (size_t i = 0; i < count && is_sound(in); i++)
        if (chat->messages[i].call_count > 1)
            pair_results(in, i);
    if (is_sound(in) && chat->continues && !dn_chat_final_text(chat))
        dn_fields_fail(&in->fields, "continue_final_message",
                       "continue_final_message is set, but the final message has no content");
}

static json_object *read_objects(reader *in, const char *key)
{
    json_object *list = dn_field_array(&in->fields, key);
    for (size_t i = 0; i < dn_json_length(list); i++)
        if (!json_object_is_type(json_object_array_get_idx(list, i), json_type_object))
            dn_fields_fail(&in->fields, key, "%s[%zu] must be an object", key, i);
    return list;
}

/* A model that never sees the tools would only seem to have chosen not to call them. Where the
 * caller has chosen, it need not see them. */
static void read_tools(reader *in)
{
    dn_chat *chat = in->chat;
    json_object *tools = read_objects(in, "tools");
    json_object *choice = dn_json_get(in->fields.object, "tool_choice");
    const char *word = choice ? dn_json_text(in->fields.object, "tool_choice") : "auto";
    if (word ? !dn_among("auto|none|required", word)
             : !json_object_is_type(choice, json_type_object))
        dn_fields_fail(&in->fields, "tool_choice",
                       "tool_choice must be auto, none, required, or a function");
    chat->tools = dn_json_length(tools) || chat->is_literal ? tools : NULL;
    chat->useful_reshapes |= DN_FILL_TOOLS;
    for (size_t i = 0; i < dn_json_length(tools); i++)
        add_origin(in, (dn_chat_origin){DN_FROM_TOOL, .index = i,
                                        .values = {json_object_array_get_idx(tools, i)},
                                        .must_show = word && strcmp(word, "auto") == 0});
}

static void read_settings(reader *in)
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
    reader in = {chat, .fields = {.object = source, .error = error},
                 .arguments = {.max_values = MAX_ARGUMENT_VALUES,
                               .max_containers = MAX_ARGUMENT_CONTAINERS}};
    study_template(chat);
    while (chat->origin_count <= DN_DATA_ORIGIN && is_sound(&in))
        add_origin(&in, (dn_chat_origin){.kind = DN_FROM_DATA});
    read_settings(&in);
    read_messages(&in);
    read_tools(&in);
    chat->documents = read_objects(&in, "documents");
    return in.fields.status;
}

void dn_chat_free(dn_chat *chat)
{
    for (size_t i = 0; i < chat->call_count; i++)
        json_object_put(chat->calls[i].arguments);
    free(chat->messages);
    free(chat->pieces);
    free(chat->calls);
    free(chat->origins);
}

const dn_chat_piece *dn_chat_final_text(const dn_chat *chat)
{
    const dn_chat_message *last = &chat->messages[chat->message_count - 1];
    for (size_t i = last->first_piece + last->piece_count; i-- > last->first_piece;)
        if (!chat->pieces[i].is_thought)
            return &chat->pieces[i];
    return NULL;
}
