#include "text/chat/variables.h"

#include "base/words.h"

#include <stdlib.h>

/* The caller's chat is never changed: what differs is a shallow copy. After a failure, building
 * goes on harmlessly with NULLs. Labels go by address, so nothing labelled may be freed early. */
typedef struct {
    const dn_chat *chat;
    dn_chat_variables *variables;
    const dn_chat_piece *marked; /* the one that the end mark follows, or NULL */
    json_object *messages;
    dn_buffer text;   /* the string being joined */
    size_t first_run; /* of that string */
    bool failed;
} builder;

static json_object *made(builder *build, json_object *object)
{
    build->failed |= !object;
    return object;
}

/* These two take over the reference to `value`. */
static void put(builder *build, json_object *object, const char *key, json_object *value)
{
    if (!build->failed && json_object_object_add(object, key, value) == 0)
        return;
    json_object_put(value);
    build->failed = true;
}

static void append(builder *build, json_object *array, json_object *value)
{
    if (!build->failed && json_object_array_add(array, value) == 0)
        return;
    json_object_put(value);
    build->failed = true;
}

static void put_members(builder *build, json_object *object, json_object *source)
{
    json_object_iter member;
    json_object_object_foreachC(source, member)
    {
        put(build, object, member.key, json_object_get(member.val));
    }
}

static json_object *copy_with(builder *build, json_object *source, const char *key,
                              json_object *value)
{
    json_object *copy = made(build, json_object_new_object());
    put_members(build, copy, source);
    put(build, copy, key, value);
    return copy;
}

static json_object *label(builder *build, json_object *value, size_t first, size_t run_count)
{
    if (value)
        build->failed |= !dn_map_put(&build->variables->labels, (uintptr_t)value, (int32_t)first,
                                     (int32_t)run_count);
    return value;
}

/* A string that counts as the template's own. */
static json_object *new_word(builder *build, const char *word)
{
    return label(build, made(build, json_object_new_string(word)), DN_FROM_TEMPLATE, 0);
}

static void join_piece(builder *build, const dn_chat_piece *piece)
{
    dn_origin_list *list = &build->variables->runs;
    dn_text_span text = dn_piece_text(piece);
    uint32_t start = (uint32_t)build->text.length;
    dn_buffer_append(&build->text, text.data, text.length);
    if (dn_reserve(&list->runs, &list->capacity, list->count + 1, sizeof *list->runs))
        list->runs[list->count++] =
            (dn_origin_run){start, (uint32_t)build->text.length, piece->origin};
    else
        build->failed = true;
    if (piece == build->marked)
        dn_buffer_append_text(&build->text, DN_CHAT_END_MARK);
}

/* Adds a message's text or its thoughts, as a paragraph, to the string being joined. */
static void join(builder *build, const dn_chat_message *message, bool thoughts)
{
    const char *separator = build->text.length ? "\n\n" : "";
    for (size_t i = 0; i < message->piece_count; i++) {
        const dn_chat_piece *piece = &build->chat->pieces[message->first_piece + i];
        if (piece->is_thought != thoughts)
            continue;
        if (thoughts || message->has_text || i > 0)
            dn_buffer_append_text(&build->text, separator);
        join_piece(build, piece);
        separator = "\n";
    }
}

static json_object *take_joined(builder *build)
{
    dn_buffer *text = &build->text;
    json_object *string = NULL;
    if (!text->failed && text->length < INT32_MAX)
        string = json_object_new_string_len(text->data ? text->data : "", (int)text->length);
    dn_buffer_truncate(text, 0);
    size_t first = build->first_run, count = build->variables->runs.count - first;
    build->first_run += count;
    return label(build, made(build, string), count ? first : DN_FROM_TEMPLATE, count);
}

/* The part's text is the string being joined. */
static json_object *take_part(builder *build, json_object *source, const char *type)
{
    json_object *part = made(build, json_object_new_object());
    if (source)
        put_members(build, part, source);
    put(build, part, "type", new_word(build, type));
    put(build, part, type, take_joined(build));
    return part;
}

static json_object *list_parts(builder *build, const dn_chat_message *message, bool with_thoughts)
{
    json_object *parts = made(build, json_object_new_array());
    for (size_t i = 0; i < message->piece_count; i++) {
        const dn_chat_piece *piece = &build->chat->pieces[message->first_piece + i];
        if (piece->is_thought && !with_thoughts)
            continue;
        join_piece(build, piece);
        append(build, parts,
               take_part(build, piece->part, piece->is_thought ? "thinking" : "text"));
    }
    return label(build, parts, message->has_parts ? message->keys_origin : DN_DATA_ORIGIN, 0);
}

static bool is_reshaped(const builder *build, const dn_chat_message *message, unsigned reshape)
{
    return (build->chat->reshapes | message->reshapes) & reshape;
}

static json_object *take_content(builder *build, const dn_chat_message *message)
{
    if (!is_reshaped(build, message, DN_MAKE_PARTS))
        return take_joined(build);
    json_object *parts = made(build, json_object_new_array());
    append(build, parts, take_part(build, NULL, "text"));
    return parts;
}

/* The message's own text, after whatever has been joined so far. As in vLLM, a tool's result is
 * one string even for a template that loops over parts. */
static json_object *own_content(builder *build, const dn_chat_message *message)
{
    const dn_chat *chat = build->chat;
    bool with_thoughts = chat->takes_thought_parts && message->has_thought &&
                         (message->has_parts || !chat->is_literal);
    bool keeps_parts = chat->loops_over_parts && message->has_parts && message->role != DN_TOOL;
    if ((with_thoughts || keeps_parts) && build->first_run == build->variables->runs.count &&
        !is_reshaped(build, message, DN_JOIN_PARTS))
        return list_parts(build, message, with_thoughts);
    join(build, message, false);
    return take_content(build, message);
}

/* Templates make markers of roles, as in '<|' + role + '|>', so a role that is one word counts as
 * the template's own. */
static void put_role(builder *build, json_object *copy, const dn_chat_message *message)
{
    json_object *role = dn_json_get(message->source, "role");
    const char *name = json_object_get_string(role);
    if (message->role == DN_SYSTEM && !build->chat->names_developer)
        name = "system";
    else if (strspn(name, "abcdefghijklmnopqrstuvwxyz_") !=
             (size_t)json_object_get_string_len(role))
        return;
    put(build, copy, "role", new_word(build, name));
}

/* Adds a message with `content`, if not NULL, and the members that say nothing themselves. */
static json_object *add_message(builder *build, const dn_chat_message *message,
                                json_object *content)
{
    json_object *copy = made(build, json_object_new_object());
    json_object_iter member;
    json_object_object_foreachC(message->source, member)
    {
        if (member.val && !dn_among("tool_calls|reasoning_content|thinking|reasoning", member.key))
            put(build, copy, member.key, json_object_get(member.val));
    }
    put_role(build, copy, message);
    if (content)
        put(build, copy, "content", content);
    append(build, build->messages, copy);
    return copy;
}

static void put_reasoning(builder *build, json_object *copy, const dn_chat_message *message)
{
    join(build, message, true);
    json_object *reasoning = take_joined(build);
    put(build, copy, "reasoning", json_object_get(reasoning));
    put(build, copy, "thinking", json_object_get(reasoning));
    put(build, copy, "reasoning_content", reasoning);
}

static void put_calls(builder *build, json_object *copy, const dn_chat_call *calls, size_t count)
{
    json_object *list = made(build, json_object_new_array());
    for (size_t i = 0; i < count; i++) {
        json_object *call = calls[i].source, *nested = dn_json_get(call, "function");
        json_object *function = copy_with(build, nested ? nested : call, "arguments",
                                          json_object_get(calls[i].arguments));
        append(build, list, nested ? copy_with(build, call, "function", function) : function);
    }
    put(build, copy, "tool_calls", list);
}

/* Adds the message with the first `call_count` of its calls. */
static void add_whole(builder *build, const dn_chat_message *message, size_t call_count)
{
    const dn_chat *chat = build->chat;
    bool fills = is_reshaped(build, message, DN_FILL_CONTENT);
    bool is_split = is_reshaped(build, message, DN_SPLIT_TEXT);
    bool joins_thought = call_count && message->has_text && !is_split &&
                         is_reshaped(build, message, DN_JOIN_THOUGHT);
    if (joins_thought)
        join(build, message, true);
    bool has_content = message->has_content || fills || build->text.length ||
                       (message->has_thought && chat->takes_thought_parts && !chat->is_literal);
    json_object *copy = add_message(build, message,
                                    is_split      ? take_content(build, message)
                                    : has_content ? own_content(build, message)
                                                  : NULL);
    if (message->has_thought && !joins_thought)
        put_reasoning(build, copy, message);
    if (call_count)
        put_calls(build, copy, &chat->calls[message->first_call], call_count);
    else if (chat->is_literal && !fills && dn_json_get(message->source, "tool_calls"))
        put_calls(build, copy, NULL, 0);
}

static void add_with_calls(builder *build, const dn_chat_message *message)
{
    const dn_chat *chat = build->chat;
    if (message->call_count < 2 || !is_reshaped(build, message, DN_SPLIT_CALLS)) {
        add_whole(build, message, message->call_count);
        return;
    }
    for (size_t i = 0; i < message->call_count; i++) {
        const dn_chat_call *call = &chat->calls[message->first_call + i];
        if (i == 0)
            add_whole(build, message, 1);
        else
            put_calls(build, add_message(build, message, take_content(build, message)), call, 1);
        if (call->result)
            add_whole(build, &chat->messages[call->result], 0);
    }
}

static bool is_answer(const dn_chat_message *message)
{
    return message->role == DN_ASSISTANT && !message->call_count;
}

/* The first answer or user message after `index`, or the end. */
static size_t end_of_calling(const dn_chat *chat, size_t index)
{
    while (index < chat->message_count && chat->messages[index].role != DN_USER &&
           !is_answer(&chat->messages[index]))
        index++;
    return index;
}

static void join_split_texts(builder *build, dunlin_span messages)
{
    for (size_t i = messages.start; i < messages.end; i++)
        if (build->chat->messages[i].reshapes & DN_SPLIT_TEXT)
            join(build, &build->chat->messages[i], false);
}

/* *carried is the latest range of messages whose split texts go together. They open the answer that
 * follows them or, if there is none, come before their first call. */
static void add_split_text(builder *build, size_t index, dunlin_span *carried)
{
    const dn_chat *chat = build->chat;
    const dn_chat_message *message = &chat->messages[index];
    if (index < carried->end)
        return;
    if (!(chat->reshapes & DN_CARRY_TEXT)) {
        join(build, message, false);
    } else {
        *carried = (dunlin_span){index, end_of_calling(chat, index + 1)};
        if (carried->end < chat->message_count && is_answer(&chat->messages[carried->end]))
            return;
        join_split_texts(build, *carried);
    }
    add_message(build, message, take_content(build, message));
}

/* Gives the first of them, or NULL. */
static const dn_chat_message *join_system_messages(builder *build)
{
    const dn_chat_message *first = NULL;
    for (size_t i = 0; i < build->chat->message_count; i++) {
        const dn_chat_message *message = &build->chat->messages[i];
        if (message->role != DN_SYSTEM)
            continue;
        join(build, message, false);
        first = first ? first : message;
    }
    return first;
}

static void add_messages(builder *build)
{
    const dn_chat *chat = build->chat;
    bool moves_system = chat->reshapes & (DN_MERGE_SYSTEM | DN_FOLD_SYSTEM);
    bool folds = chat->reshapes & DN_FOLD_SYSTEM;
    const dn_chat_message *system = moves_system && !folds ? join_system_messages(build) : NULL;
    if (system)
        add_message(build, system, take_content(build, system));
    dunlin_span carried = {0};
    for (size_t i = 0; i < chat->message_count && !build->failed; i++) {
        const dn_chat_message *message = &chat->messages[i];
        if ((moves_system && message->role == DN_SYSTEM) ||
            (message->caller &&
             is_reshaped(build, &chat->messages[message->caller - 1], DN_SPLIT_CALLS)))
            continue;
        if (folds && message->role == DN_USER) {
            join_system_messages(build);
            folds = false;
        }
        if (message->reshapes & DN_SPLIT_TEXT)
            add_split_text(build, i, &carried);
        else if (i == carried.end && is_answer(message))
            join_split_texts(build, carried);
        add_with_calls(build, message);
    }
}

static json_object *fill_tool(builder *build, json_object *tool)
{
    json_object *nested = dn_json_get(tool, "function");
    json_object *source = json_object_is_type(nested, json_type_object) ? nested : tool;
    json_object *function = made(build, json_object_new_object());
    put_members(build, function, source);
    if (!dn_json_get(source, "description"))
        put(build, function, "description", made(build, json_object_new_string("")));
    if (!dn_json_get(source, "parameters")) {
        json_object *parameters = made(build, json_object_new_object());
        put(build, parameters, "type", made(build, json_object_new_string("object")));
        put(build, parameters, "properties", made(build, json_object_new_object()));
        put(build, function, "parameters", parameters);
    }
    if (source == nested)
        return copy_with(build, tool, "function", function);
    json_object *wrapped = made(build, json_object_new_object());
    put(build, wrapped, "type", made(build, json_object_new_string("function")));
    put(build, wrapped, "function", function);
    return wrapped;
}

static json_object *list_tools(builder *build)
{
    const dn_chat *chat = build->chat;
    if (!(chat->reshapes & DN_FILL_TOOLS))
        return json_object_get(chat->tools);
    json_object *tools = made(build, json_object_new_array());
    for (size_t i = 0; i < chat->origin_count; i++)
        if (chat->origins[i].kind == DN_FROM_TOOL)
            append(build, tools, label(build, fill_tool(build, chat->origins[i].values[0]), i, 0));
    return tools;
}

static void put_settings(builder *build, json_object *values)
{
    const dn_chat *chat = build->chat;
    json_object_iter token;
    json_object_object_foreachC(chat->template.special_tokens, token)
    {
        put(build, values, token.key,
            made(build, json_object_new_string_len(json_object_get_string(token.val),
                                                   json_object_get_string_len(token.val))));
    }
    const char *effort = chat->reasoning_effort;
    if (effort)
        put(build, values, "enable_thinking",
            made(build, json_object_new_boolean(strcmp(effort, "none") != 0)));
    if (chat->variables)
        put_members(build, values, chat->variables);
    if (effort)
        put(build, values, "reasoning_effort",
            label(build, made(build, json_object_new_string(effort)), DN_DATA_ORIGIN, 0));
    put(build, values, "add_generation_prompt",
        made(build, json_object_new_boolean(chat->adds_generation_prompt)));
}

dunlin_status dn_chat_variables_build(const dn_chat *chat, dn_chat_variables *variables,
                                      dunlin_error *error)
{
    *variables = (dn_chat_variables){0};
    builder build = {chat, variables, .marked = chat->continues ? dn_chat_final_text(chat) : NULL};
    json_object *values = variables->values = made(&build, json_object_new_object());
    put_settings(&build, values);
    for (size_t i = 0; i < chat->origin_count; i++)
        for (size_t j = 0; j < DN_COUNT(chat->origins[i].values); j++)
            label(&build, chat->origins[i].values[j], i, 0);
    build.messages = made(&build, json_object_new_array());
    add_messages(&build);
    put(&build, values, "messages", label(&build, build.messages, DN_DATA_ORIGIN, 0));
    put(&build, values, "tools", list_tools(&build));
    put(&build, values, "documents",
        label(&build, json_object_get(chat->documents), DN_DATA_ORIGIN, 0));
    dn_buffer_free(&build.text);
    return build.failed ? dn_fail_memory(error) : DUNLIN_OK;
}

void dn_chat_variables_free(dn_chat_variables *variables)
{
    json_object_put(variables->values);
    free(variables->labels.slots);
    free(variables->runs.runs);
}

void dn_chat_find_label(const void *variables, const json_object *value, dn_jinja_label *label)
{
    const dn_chat_variables *built = variables;
    const dn_map_entry *entry = dn_map_find(&built->labels, (uintptr_t)value);
    if (entry && entry->second)
        *label = (dn_jinja_label){.runs = built->runs.runs + entry->first,
                                  .run_count = (size_t)entry->second};
    else if (entry)
        *label = (dn_jinja_label){.origin = (uint32_t)entry->first};
}
