/* Reads one message: its text, reasoning and calls, and which of them must reach the prompt. */
#include "base/utf8.h"
#include "base/words.h"
#include "text/chat/reader.h"
#include "text/jinja/text.h"

#include <stdarg.h>
#include <stdio.h>

static bool make_room(dn_chat_reader *in, void *array, size_t *capacity, size_t count,
                      size_t item_size)
{
    if (dn_reader_is_sound(in) && !dn_reserve(array, capacity, count + 1, item_size))
        dn_fields_fail_memory(&in->fields);
    return dn_reader_is_sound(in);
}

uint32_t dn_reader_add_origin(dn_chat_reader *in, dn_chat_origin origin)
{
    dn_chat *chat = in->chat;
    if (!make_room(in, &chat->origins, &chat->origin_capacity, chat->origin_count, sizeof origin))
        return 0;
    origin.message = in->index;
    chat->origins[chat->origin_count] = origin;
    return (uint32_t)chat->origin_count++;
}

/* Whether `value`, which lies at `path` within the current message, has the type. */
static DN_PRINTF(4, 5) bool expect(dn_chat_reader *in, json_object *value, json_type type,
                                   const char *path, ...)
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

static dn_value trimmed(dn_text_span text)
{
    return dn_string_trim(dn_string(text.data, text.length), SIDE_BOTH);
}

/* The system prompt is the operator's, and so is an answer that is to be continued. A past answer
 * may hold the model's own tags, but also whatever it quoted from a user or a tool. */
static dn_marker_trust trust_in_text(const dn_chat_reader *in)
{
    if (in->message->role != DN_ASSISTANT)
        return in->message->role == DN_SYSTEM ? DN_ALL_MARKERS : DN_NO_MARKERS;
    bool is_continued = in->chat->continues && in->index + 1 == in->chat->message_count;
    return is_continued ? DN_ALL_MARKERS : DN_TAGS_ONLY;
}

static void keep_piece(dn_chat_reader *in, dn_chat_piece piece, dn_chat_origin origin)
{
    dn_chat *chat = in->chat;
    piece.origin = dn_reader_add_origin(in, origin);
    if (!make_room(in, &chat->pieces, &chat->piece_capacity, chat->piece_count, sizeof piece))
        return;
    chat->pieces[chat->piece_count++] = piece;
    in->message->piece_count++;
}

static void add_piece(dn_chat_reader *in, dn_chat_piece piece, size_t part)
{
    dn_text_span given = dn_piece_text(&piece);
    if (dn_utf8_valid_length(given.data, given.length) != given.length) {
        dn_fields_fail(&in->fields, "messages", "messages[%zu] holds text that is not valid UTF-8",
                       in->index);
        return;
    }
    dn_value text = trimmed(given);
    /* Templates leave out the model's earlier reasoning on purpose. */
    bool is_optional = piece.is_thought && in->message->role == DN_ASSISTANT;
    keep_piece(in, piece,
               (dn_chat_origin){piece.is_thought ? DN_FROM_THOUGHT : DN_FROM_TEXT, .index = part,
                                .trust = trust_in_text(in),
                                .must_show = text.length && !is_optional});
    in->message->has_thought |= piece.is_thought;
    in->message->has_text |= !piece.is_thought && text.length;
}

/* Whether the first closing tag of an answer, at `tag` in `text`, ends a thought. The prompt may
 * have opened that thought, so this goes by how a quotation looks. */
static bool ends_thought(const dn_chat_reader *in, dn_text_span text, const char *tag)
{
    static const char opening[] = "<think>";
    const dn_chat_piece *first = &in->chat->pieces[in->message->first_piece];
    dn_value start = trimmed(dn_piece_text(first));
    if (first->is_thought && start.length)
        start = trimmed(text);
    if (dn_text_span_starts_with(dn_string_span(start), (dn_text_span){opening, strlen(opening)}))
        return true;
    size_t before = (size_t)(tag - text.data);
    const char *after = tag + strlen(DN_THOUGHT_END);
    bool is_quoted =
        before &&
        (strchr("\"'`", tag[-1]) ? *after == tag[-1] : tag[-1] == ' ' && *after != '\n' && *after);
    return !is_quoted && !(first->is_thought && dn_piece_text(first).length) &&
           !memmem(text.data, before, opening, strlen(opening));
}

/* Templates also leave out reasoning that lies in the content, up to its closing tag. */
static void find_inline_reasoning(dn_chat_reader *in)
{
    dn_chat *chat = in->chat;
    bool is_first_tag = true;
    for (size_t i = in->message->first_piece; i < chat->piece_count; i++) {
        dn_chat_piece *piece = &chat->pieces[i];
        dn_text_span text = dn_piece_text(piece);
        const char *tag = piece->is_thought ? NULL : dn_find_thought_end(text, text.data);
        if (tag && is_first_tag && ends_thought(in, text, tag)) {
            size_t end = (size_t)(tag - text.data) + strlen(DN_THOUGHT_END);
            size_t answer = i + (trimmed(dn_subspan(text, end, text.length)).length == 0);
            for (size_t j = in->message->first_piece; j < answer; j++)
                chat->origins[chat->pieces[j].origin].must_show = false;
            tag = dn_find_thought_end(text, text.data + end);
            is_first_tag = false;
        }
        is_first_tag = is_first_tag && !tag;
        piece->quote = chat->is_literal ? NULL : tag;
    }
}

/* Such as "/no_think", which a template may obey and remove. */
static void excuse_switch(dn_chat_reader *in)
{
    enum { LONGEST_SWITCH = 32 };
    const dn_chat_piece *piece = &in->chat->pieces[in->chat->piece_count - 1];
    dn_value text = trimmed(dn_piece_text(piece));
    if (text.length > 1 && text.length <= LONGEST_SWITCH && text.text[0] == '/' &&
        dn_template_quotes(in->chat, "", text))
        in->chat->origins[piece->origin].must_show = false;
}

static void read_image(dn_chat_reader *in, json_object *part, size_t index)
{
    dn_chat *chat = in->chat;
    size_t most = chat->sight ? chat->sight->most_images : 0;
    const char *why = chat->sight ? chat->sight->refusal : NULL;
    json_object *url = dn_image_part_url(part);
    if (most == 0)
        dn_fields_fail(
            &in->fields, "messages",
            "messages[%zu].content[%zu] is an image, but the model is loaded for text only%s%s",
            in->index, index, why ? ": " : "", why ? why : "");
    else if (chat->image_count == most)
        dn_fields_fail(&in->fields, "messages",
                       "messages[%zu].content[%zu] is image %zu, but a prompt may have at most %zu "
                       "(--limit-mm-per-prompt)",
                       in->index, index, most + 1, most);
    else if (url)
        expect(in, url, json_type_string, ".content[%zu]'s URL", index);
    if (!dn_reader_is_sound(in))
        return;
    dn_text_span text = {json_object_get_string(url), (size_t)json_object_get_string_len(url)};
    keep_piece(in, (dn_chat_piece){.is_image = true, .image = {text, in->index, index}},
               (dn_chat_origin){DN_FROM_IMAGE, .index = index, .trust = DN_ALL_MARKERS});
    chat->image_count++;
    chat->useful_reshapes |= in->message->role == DN_TOOL && chat->reads_calls ? DN_MOVE_IMAGES : 0;
    in->message->has_images = in->message->has_text = true;
}

/* A part may also be a bare string. */
static void read_part(dn_chat_reader *in, json_object *part, size_t index)
{
    if (json_object_is_type(part, json_type_string)) {
        add_piece(in, (dn_chat_piece){.text = part}, index);
        return;
    }
    if (dn_is_image_part(part)) {
        read_image(in, part, index);
        return;
    }
    if (!expect(in, part, json_type_object, ".content[%zu]", index) ||
        !expect(in, dn_json_get(part, "type"), json_type_string, ".content[%zu].type", index))
        return;
    const char *type = dn_json_text(part, "type");
    if (!dn_among("text|input_text|output_text|refusal|thinking|reasoning_text", type)) {
        dn_fields_fail(&in->fields, "messages",
                       "messages[%zu].content[%zu] has the type \"%.40s\", but the model is "
                       "loaded for text %sonly",
                       in->index, index, type,
                       in->chat->sight && in->chat->sight->most_images ? "and images " : "");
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

static void read_content(dn_chat_reader *in)
{
    dn_chat_message *message = in->message;
    json_object *content = dn_json_get(message->source, "content");
    json_object *refusal = dn_json_get(message->source, "refusal");
    message->has_content = content || json_object_get_string_len(refusal);
    message->has_parts = json_object_is_type(content, json_type_array);
    if (message->has_parts || in->chat->loops_over_parts)
        message->keys_origin =
            dn_reader_add_origin(in, (dn_chat_origin){.kind = DN_FROM_PART_KEYS});
    for (size_t i = 0; i < dn_json_length(content) && dn_reader_is_sound(in); i++)
        read_part(in, json_object_array_get_idx(content, i), i);
    if (json_object_is_type(content, json_type_string))
        add_piece(in, (dn_chat_piece){.text = content}, 0);
    else if (content && !message->has_parts)
        dn_fields_fail(&in->fields, "messages",
                       "messages[%zu].content must be a string or a list of parts, not %s",
                       in->index, json_type_to_name(json_object_get_type(content)));
    if (json_object_get_string_len(refusal))
        add_piece(in, (dn_chat_piece){.text = refusal}, dn_json_length(content));
    if (dn_reader_is_sound(in) && message->role == DN_ASSISTANT)
        find_inline_reasoning(in);
    else if (dn_reader_is_sound(in) && message->has_text)
        excuse_switch(in);
}

/* Clients and templates know a message's reasoning under several names. */
static void read_reasoning(dn_chat_reader *in)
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
static json_object *read_arguments(dn_chat_reader *in, json_object *given, const char *place)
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
    if (expect(in, arguments, json_type_object, "%s.arguments", place) && dn_reader_is_sound(in))
        return arguments;
    json_object_put(arguments);
    return NULL;
}

/* The name and the arguments lie under "function", or in the call itself. */
static void read_call(dn_chat_reader *in, json_object *call, size_t index)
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
    dn_chat_call *added = &chat->calls[chat->call_count++];
    *added = (dn_chat_call){.source = call, .arguments = arguments};
    in->message->call_count++;
    added->name_origin = dn_reader_add_origin(
        in,
        (dn_chat_origin){DN_FROM_CALL, .index = index, .values = {name, dn_json_get(call, "id")},
                         .must_show = json_object_get_string_len(name) > 0});
    added->arguments_origin = dn_reader_add_origin(
        in, (dn_chat_origin){DN_FROM_ARGUMENTS, .index = index, .values = {arguments},
                             .must_show = json_object_object_length(arguments) > 0});
}

static bool holds_something(json_object *value)
{
    return json_object_get_string_len(value) || dn_json_length(value) ||
           (json_object_is_type(value, json_type_object) && json_object_object_length(value));
}

/* Clients add members of their own, which do no harm. But in a message that says nothing else,
 * such a member is its text under a wrong name, unless the template reads it. */
static void read_other_members(dn_chat_reader *in)
{
    static const char known[] = "role|content|name|refusal|tool_calls|tool_call_id|reasoning|"
                                "reasoning_content|thinking|id|type|status|cache_control|"
                                "tool_name|metadata|provider_specific_fields";
    const dn_chat_message *message = in->message;
    bool says_nothing = !message->has_text && !message->has_thought && !message->call_count;
    json_object_iter member;
    json_object_object_foreachC(message->source, member)
    {
        if (holds_something(member.val) && !dn_among(known, member.key) &&
            (says_nothing || dn_among("function_call|audio|images", member.key)))
            dn_reader_add_origin(in, (dn_chat_origin){DN_FROM_MEMBER, .key = member.key,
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

void dn_read_message(dn_chat_reader *in, json_object *source)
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
        for (size_t i = 0; i < dn_json_length(calls) && dn_reader_is_sound(in); i++)
            read_call(in, json_object_array_get_idx(calls, i), i);
    read_other_members(in);

    if (chat->template.content_format == DN_CONTENT_PARTS && message->role != DN_TOOL)
        message->reshapes |= DN_MAKE_PARTS;
    bool has_gap = !message->has_content || (calls && !message->call_count);
    bool is_result_for_user = message->role == DN_TOOL && !chat->reads_calls;
    bool is_user = message->role == DN_USER || is_result_for_user;
    chat->useful_reshapes |=
        (has_gap ? DN_FILL_CONTENT : 0) |
        (chat->loops_over_parts ? DN_MAKE_PARTS | (message->has_parts ? DN_JOIN_PARTS : 0) : 0) |
        (message->role == DN_SYSTEM && in->index > 0 ? DN_MERGE_SYSTEM : 0) |
        (message->call_count ? DN_MEND_CALLS | DN_CLOSE_TURNS : 0) |
        (message->call_count > 1 && chat->reads_calls ? DN_SPLIT_CALLS : 0) |
        (is_result_for_user ? DN_RESULTS_AS_USER : 0) |
        (is_user && in->follows_user ? DN_JOIN_USERS : 0) |
        (message->call_count && message->has_thought ? DN_JOIN_THOUGHT : 0);
    if (message->role != DN_SYSTEM)
        in->follows_user = is_user;
}
