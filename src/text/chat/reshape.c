/* The messages as a template gets them: joined, split and moved as the reshapes say. */
#include "base/words.h"
#include "text/chat/join.h"

#include <ctype.h>

static json_object *list_parts(dn_chat_builder *build, const dn_chat_message *message,
                               bool with_thoughts)
{
    json_object *parts = dn_build_check(build, json_object_new_array());
    for (size_t i = 0; i < message->piece_count; i++) {
        const dn_chat_piece *piece = &build->chat->pieces[message->first_piece + i];
        if (piece->is_thought && !with_thoughts)
            continue;
        if (piece->is_image) {
            dn_build_append(build, parts, dn_image_part(build, piece));
            continue;
        }
        dn_join_piece(build, piece);
        dn_build_append(build, parts,
                        dn_take_part(build, piece->part, piece->is_thought ? "thinking" : "text"));
    }
    return dn_build_label(build, parts, message->keys_origin, 0);
}

static bool is_reshaped(const dn_chat_builder *build, const dn_chat_message *message,
                        unsigned reshape)
{
    return (build->chat->reshapes | message->reshapes) & reshape;
}

static json_object *take_content(dn_chat_builder *build, const dn_chat_message *message)
{
    if (build->parts)
        return dn_build_label(build, dn_take_parts(build), message->keys_origin, 0);
    if (!is_reshaped(build, message, DN_MAKE_PARTS) || (message->reshapes & DN_JOIN_PARTS))
        return dn_take_joined(build);
    json_object *parts = dn_build_check(build, json_object_new_array());
    dn_build_append(build, parts, dn_take_part(build, NULL, "text"));
    return dn_build_label(build, parts, message->keys_origin, 0);
}

/* The message's own text, after whatever has been joined so far. As in vLLM, a tool's result is
 * one string even for a template that loops over parts, unless it has images. */
static json_object *own_content(dn_chat_builder *build, const dn_chat_message *message)
{
    const dn_chat *chat = build->chat;
    bool with_thoughts = chat->takes_thought_parts && message->has_thought &&
                         (message->has_parts || !chat->is_literal);
    bool keeps_parts = chat->loops_over_parts && message->has_parts && message->role != DN_TOOL;
    if ((with_thoughts || keeps_parts) && !dn_has_joined(build) &&
        build->first_run == build->variables->runs.count &&
        !is_reshaped(build, message, DN_JOIN_PARTS))
        return list_parts(build, message, with_thoughts);
    dn_join(build, message, false);
    return take_content(build, message);
}

/* Templates make markers of roles, as in '<|' + role + '|>', so a role that is one word counts as
 * the template's own. */
static void put_role(dn_chat_builder *build, json_object *copy, const dn_chat_message *message)
{
    json_object *role = dn_json_get(message->source, "role");
    const char *name = json_object_get_string(role);
    if (message->role == DN_SYSTEM && !build->chat->names_developer)
        name = "system";
    else if (message->role == DN_TOOL && (build->chat->reshapes & DN_RESULTS_AS_USER))
        name = "user";
    else if (strspn(name, "abcdefghijklmnopqrstuvwxyz_") !=
             (size_t)json_object_get_string_len(role))
        return;
    dn_build_put(build, copy, "role", dn_build_word(build, name));
}

/* Its last nine letters and digits, as in vLLM, after as many zeros as it takes. */
static void shorten_id(dn_chat_builder *build, json_object *object, const char *key)
{
    char shortened[] = "000000000";
    const char *id = dn_json_text(object, key);
    for (size_t from = id ? strlen(id) : 0, to = strlen(shortened); from > 0 && to > 0; from--)
        if ((unsigned char)id[from - 1] < 0x80 && isalnum((unsigned char)id[from - 1]))
            shortened[--to] = id[from - 1];
    dn_build_put(build, object, key, dn_build_check(build, json_object_new_string(shortened)));
}

/* Adds a message with `content`, if not NULL, and the members that say nothing themselves. */
static json_object *add_message(dn_chat_builder *build, const dn_chat_message *message,
                                json_object *content)
{
    json_object *copy = dn_build_check(build, json_object_new_object());
    json_object_iter member;
    json_object_object_foreachC(message->source, member)
    {
        if (member.val && !dn_among("tool_calls|reasoning_content|thinking|reasoning", member.key))
            dn_build_put(build, copy, member.key, json_object_get(member.val));
    }
    put_role(build, copy, message);
    if (message->role == DN_TOOL && is_reshaped(build, message, DN_MEND_CALLS))
        shorten_id(build, copy, "tool_call_id");
    if (content)
        dn_build_put(build, copy, "content", content);
    dn_build_append(build, build->messages, copy);
    return copy;
}

static void put_reasoning(dn_chat_builder *build, json_object *copy, const dn_chat_message *message)
{
    dn_join(build, message, true);
    json_object *reasoning = dn_take_joined(build);
    dn_build_put(build, copy, "reasoning", json_object_get(reasoning));
    dn_build_put(build, copy, "thinking", json_object_get(reasoning));
    dn_build_put(build, copy, "reasoning_content", reasoning);
}

static void put_calls(dn_chat_builder *build, json_object *copy, const dn_chat_call *calls,
                      size_t count)
{
    json_object *list = dn_build_check(build, json_object_new_array());
    for (size_t i = 0; i < count; i++) {
        json_object *call = calls[i].source, *nested = dn_json_get(call, "function");
        json_object *function = dn_build_copy_with(build, nested ? nested : call, "arguments",
                                                   json_object_get(calls[i].arguments));
        call = nested ? dn_build_copy_with(build, call, "function", function) : function;
        if (build->chat->reshapes & DN_MEND_CALLS) {
            shorten_id(build, call, "id");
            dn_build_put(build, call, "type", dn_build_word(build, "function"));
        }
        dn_build_append(build, list, call);
    }
    dn_build_put(build, copy, "tool_calls", list);
}

/* Adds the message with the first `call_count` of its calls. */
static void add_whole(dn_chat_builder *build, const dn_chat_message *message, size_t call_count)
{
    const dn_chat *chat = build->chat;
    bool fills = is_reshaped(build, message, DN_FILL_CONTENT);
    bool is_split = is_reshaped(build, message, DN_SPLIT_TEXT);
    bool takes_one =
        call_count && message->has_thought && is_reshaped(build, message, DN_JOIN_THOUGHT);
    bool is_empty = is_split || (takes_one && !message->has_text);
    bool joins_thought = takes_one && !is_empty;
    if (joins_thought)
        dn_join(build, message, true);
    bool has_content = message->has_content || fills || dn_has_joined(build) ||
                       (message->has_thought && chat->takes_thought_parts && !chat->is_literal);
    bool is_null = !joins_thought && is_reshaped(build, message, DN_NULL_CONTENT);
    json_object *copy = add_message(build, message,
                                    is_null       ? NULL
                                    : is_empty    ? take_content(build, message)
                                    : has_content ? own_content(build, message)
                                                  : NULL);
    if (is_null)
        dn_build_put(build, copy, "content", NULL);
    if (message->has_thought && !joins_thought)
        put_reasoning(build, copy, message);
    if (call_count)
        put_calls(build, copy, &chat->calls[message->first_call], call_count);
    else if (chat->is_literal && !fills && dn_json_get(message->source, "tool_calls"))
        put_calls(build, copy, NULL, 0);
}

static void add_calls_as_text(dn_chat_builder *build, const dn_chat_message *message)
{
    dn_join(build, message, false);
    dn_join_calls(build, message);
    json_object *copy = add_message(build, message, take_content(build, message));
    if (message->has_thought)
        put_reasoning(build, copy, message);
}

static void add_with_calls(dn_chat_builder *build, const dn_chat_message *message)
{
    const dn_chat *chat = build->chat;
    if (is_reshaped(build, message, DN_CALLS_AS_TEXT)) {
        add_calls_as_text(build, message);
        return;
    }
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

static void join_split_texts(dn_chat_builder *build, dunlin_span messages)
{
    for (size_t i = messages.start; i < messages.end; i++)
        if (build->chat->messages[i].reshapes & DN_SPLIT_TEXT)
            dn_join(build, &build->chat->messages[i], false);
}

/* *carried is the latest range of messages whose split texts go together. They open the answer that
 * follows them or, if there is none, come before their first call. */
static void add_split_text(dn_chat_builder *build, size_t index, dunlin_span *carried)
{
    const dn_chat *chat = build->chat;
    const dn_chat_message *message = &chat->messages[index];
    if (index < carried->end)
        return;
    if (!(chat->reshapes & DN_CARRY_TEXT)) {
        dn_join(build, message, false);
    } else {
        *carried = (dunlin_span){index, end_of_calling(chat, index + 1)};
        if (carried->end < chat->message_count && is_answer(&chat->messages[carried->end]))
            return;
        join_split_texts(build, *carried);
    }
    add_message(build, message, take_content(build, message));
}

/* Gives the first of them, or NULL. */
static const dn_chat_message *join_system_messages(dn_chat_builder *build)
{
    const dn_chat_message *first = NULL;
    for (size_t i = 0; i < build->chat->message_count; i++) {
        const dn_chat_message *message = &build->chat->messages[i];
        if (message->role != DN_SYSTEM)
            continue;
        dn_join(build, message, false);
        first = first ? first : message;
    }
    return first;
}

static bool moves_system(const dn_chat *chat)
{
    return chat->reshapes & (DN_MERGE_SYSTEM | DN_FOLD_SYSTEM);
}

static bool is_users(const dn_chat *chat, const dn_chat_message *message)
{
    return message->call_count == 0 &&
           (message->role == DN_USER ||
            (message->role == DN_TOOL && (chat->reshapes & DN_RESULTS_AS_USER)));
}

/* Adds a message that the chat does not have, with what has been joined. */
static void add_own_message(dn_chat_builder *build, const char *role)
{
    json_object *message = dn_build_check(build, json_object_new_object());
    dn_build_put(build, message, "role", dn_build_word(build, role));
    dn_build_put(build, message, "content",
                 take_content(build, &(dn_chat_message){.keys_origin = DN_DATA_ORIGIN}));
    dn_build_append(build, build->messages, message);
}

/* Adds an empty answer if the latest user message is followed by calls and results alone. */
static void close_turn(dn_chat_builder *build)
{
    size_t count = dn_json_length(build->messages), kept = count;
    const char *role = "";
    for (; kept > 0 && !build->failed; kept--) {
        json_object *earlier = json_object_array_get_idx(build->messages, kept - 1);
        role = dn_json_text(earlier, "role");
        if (strcmp(role, "tool") != 0 && !dn_json_get(earlier, "tool_calls"))
            break;
    }
    if (kept == count || strcmp(role, "user") != 0)
        return;
    add_own_message(build, "assistant");
}

/* Leaves its text being joined if it is to open the next message. */
static void add_users(dn_chat_builder *build, const dn_chat_message *message)
{
    const dn_chat *chat = build->chat;
    const dn_chat_message *next = message + 1, *end = chat->messages + chat->message_count;
    while (next < end && next->role == DN_SYSTEM && moves_system(chat))
        next++;
    bool opens_next = (chat->reshapes & DN_JOIN_USERS) && next < end && is_users(chat, next);
    if (message->role == DN_TOOL) {
        dn_join_result(build, message);
        if (!opens_next)
            add_message(build, message, take_content(build, message));
    } else if (opens_next) {
        dn_join(build, message, false);
    } else {
        add_whole(build, message, 0);
    }
}

/* The images that were taken from results open the user message `next`, or else are one. */
static void place_moved_images(dn_chat_builder *build, const dn_chat_message *next)
{
    if (!build->moved || build->failed || (next && next->role == DN_TOOL))
        return;
    build->parts = build->moved;
    build->moved = NULL;
    if (!next || !is_users(build->chat, next))
        add_own_message(build, "user");
}

void dn_build_messages(dn_chat_builder *build)
{
    const dn_chat *chat = build->chat;
    bool folds = chat->reshapes & DN_FOLD_SYSTEM;
    const dn_chat_message *system =
        moves_system(chat) && !folds ? join_system_messages(build) : NULL;
    if (system)
        add_message(build, system, take_content(build, system));
    dunlin_span carried = {0};
    for (size_t i = 0; i < chat->message_count && !build->failed; i++) {
        const dn_chat_message *message = &chat->messages[i];
        if ((moves_system(chat) && message->role == DN_SYSTEM) ||
            (message->caller &&
             is_reshaped(build, &chat->messages[message->caller - 1], DN_SPLIT_CALLS)))
            continue;
        if (message->role == DN_USER && (chat->reshapes & DN_CLOSE_TURNS) && !dn_has_joined(build))
            close_turn(build);
        place_moved_images(build, message);
        if (folds && message->role == DN_USER) {
            join_system_messages(build);
            folds = false;
        }
        if (message->reshapes & DN_SPLIT_TEXT)
            add_split_text(build, i, &carried);
        else if (i == carried.end && is_answer(message))
            join_split_texts(build, carried);
        if (is_users(chat, message))
            add_users(build, message);
        else
            add_with_calls(build, message);
    }
    place_moved_images(build, NULL);
}
