#include "text/chat/join.h"

/* Gives the origin to what was added since the string had the length `start`. */
static void end_run(dn_chat_builder *build, size_t start, uint32_t origin)
{
    dn_origin_list *list = &build->variables->runs;
    if (dn_reserve(&list->runs, &list->capacity, list->count + 1, sizeof *list->runs))
        list->runs[list->count++] =
            (dn_origin_run){(uint32_t)start, (uint32_t)build->text.length, origin};
    else
        build->failed = true;
}

static void add_run(dn_chat_builder *build, const char *text, size_t length, uint32_t origin)
{
    size_t start = build->text.length;
    dn_buffer_append(&build->text, text, length);
    end_run(build, start, origin);
}

void dn_join_piece(dn_chat_builder *build, const dn_chat_piece *piece)
{
    dn_text_span text = dn_piece_text(piece);
    const char *rest = text.data;
    for (const char *tag = piece->quote; tag; tag = dn_find_thought_end(text, rest)) {
        const char *slash = tag + 1;
        add_run(build, rest, (size_t)(slash - rest), piece->origin);
        add_run(build, "!", 1, DN_SLASH_ORIGIN);
        rest = slash + 1;
    }
    add_run(build, rest, (size_t)(text.data + text.length - rest), piece->origin);
    if (piece == build->marked)
        dn_buffer_append_text(&build->text, DN_CHAT_END_MARK);
}

json_object *dn_image_part(dn_chat_builder *build, const dn_chat_piece *piece)
{
    dn_chat_variables *all = build->variables;
    if (dn_reserve(&all->images, &all->image_capacity, all->image_count + 1, sizeof *all->images))
        all->images[all->image_count++] = (size_t)(piece - build->chat->pieces);
    else
        build->failed = true;
    json_object *part = dn_build_check(build, json_object_new_object());
    dn_build_put(build, part, "type", dn_build_word(build, "image"));
    return part;
}

static void end_text_part(dn_chat_builder *build)
{
    if (build->text.length)
        dn_build_append(build, build->parts, dn_take_part(build, NULL, "text"));
}

static void join_image(dn_chat_builder *build, const dn_chat_message *message,
                       const dn_chat_piece *piece)
{
    unsigned reshapes = build->chat->reshapes & (DN_MOVE_IMAGES | DN_RESULTS_AS_USER);
    bool moves = message->role == DN_TOOL && reshapes == DN_MOVE_IMAGES;
    json_object **list = moves ? &build->moved : &build->parts;
    if (!*list)
        *list = dn_build_check(build, json_object_new_array());
    if (!moves)
        end_text_part(build);
    dn_build_append(build, *list, dn_image_part(build, piece));
}

static void join_after(dn_chat_builder *build, const char *separator,
                       const dn_chat_message *message, bool thoughts)
{
    for (size_t i = 0; i < message->piece_count; i++) {
        const dn_chat_piece *piece = &build->chat->pieces[message->first_piece + i];
        if (piece->is_thought != thoughts)
            continue;
        if (piece->is_image) {
            join_image(build, message, piece);
            separator = build->text.length ? separator : "";
            continue;
        }
        if (thoughts || message->has_text || i > 0)
            dn_buffer_append_text(&build->text, separator);
        dn_join_piece(build, piece);
        separator = "\n";
    }
}

void dn_join(dn_chat_builder *build, const dn_chat_message *message, bool thoughts)
{
    join_after(build, build->text.length ? "\n\n" : "", message, thoughts);
}

static void start_line(dn_chat_builder *build, const char *text)
{
    dn_buffer_printf(&build->text, "%s%s", build->text.length ? "\n" : "", text);
}

static void add_json(dn_chat_builder *build, json_object *value, uint32_t origin)
{
    size_t start = build->text.length;
    dn_json_append(&build->text, value);
    end_run(build, start, origin);
}

void dn_join_calls(dn_chat_builder *build, const dn_chat_message *message)
{
    for (size_t i = 0; i < message->call_count; i++) {
        const dn_chat_call *call = &build->chat->calls[message->first_call + i];
        start_line(build, "<tool_call>\n{\"name\": ");
        add_json(build, build->chat->origins[call->name_origin].values[0], call->name_origin);
        dn_buffer_append_text(&build->text, ", \"arguments\": ");
        add_json(build, call->arguments, call->arguments_origin);
        dn_buffer_append_text(&build->text, "}\n</tool_call>");
    }
}

void dn_join_result(dn_chat_builder *build, const dn_chat_message *message)
{
    start_line(build, "<tool_response>\n");
    join_after(build, "", message, false);
    dn_buffer_append_text(&build->text, "\n</tool_response>");
}

json_object *dn_take_joined(dn_chat_builder *build)
{
    dn_buffer *text = &build->text;
    json_object *string = NULL;
    if (!text->failed && text->length < INT32_MAX)
        string = json_object_new_string_len(text->data ? text->data : "", (int)text->length);
    dn_buffer_truncate(text, 0);
    size_t first = build->first_run, count = build->variables->runs.count - first;
    build->first_run += count;
    return dn_build_label(build, dn_build_check(build, string), count ? first : DN_FROM_TEMPLATE,
                          count);
}

json_object *dn_take_part(dn_chat_builder *build, json_object *source, const char *type)
{
    json_object *part = dn_build_check(build, json_object_new_object());
    if (source)
        dn_build_put_members(build, part, source);
    dn_build_put(build, part, "type", dn_build_word(build, type));
    dn_build_put(build, part, type, dn_take_joined(build));
    return part;
}

json_object *dn_take_parts(dn_chat_builder *build)
{
    end_text_part(build);
    json_object *parts = build->parts;
    build->parts = NULL;
    return parts;
}
