/* A name, a marker and JSON: Kimi, DeepSeek, and Mistral since 2025. */
#include "text/reply/syntax/syntax.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { MISTRAL_ID_LENGTH = 9, MOST_OWN_IDS = 128 };

/* Cuts ":N" off the name, and gives it. */
static dn_text_span split_number(dn_text_span *name)
{
    size_t length = name->length, at = length;
    while (at > 0 && isdigit((unsigned char)name->data[at - 1]))
        at--;
    if (at > 0 && at < length && name->data[at - 1] == ':')
        name->length = at - 1;
    return (dn_text_span){name->data + name->length, length - name->length};
}

/* Clients tell calls apart by their ids, and Mistral's templates take only their own kind. */
static bool is_good_id(const dn_call_reader *reader, dn_text_span id)
{
    const dn_tool_calls *calls = reader->calls;
    for (size_t i = 0; i < calls->count && calls->count < MOST_OWN_IDS; i++)
        if (calls->items[i].id && dn_spells(id, calls->items[i].id))
            return false;
    if (reader->rules->format->numbers_calls)
        return true;
    for (size_t i = 0; i < id.length; i++)
        if (!isalnum((unsigned char)id.data[i]))
            return false;
    return id.length == MISTRAL_ID_LENGTH && calls->count < MOST_OWN_IDS;
}

static bool read_fenced_arguments(dn_call_reader *reader, dn_buffer *arguments)
{
    dn_reply_cursor *in = reader->in;
    bool is_fenced = dn_take(in, "```");
    if (is_fenced)
        dn_take(in, "json");
    bool has_none = dn_sees_closing(reader) || dn_sees_call_over(reader) || dn_sees(in, "```");
    if (!has_none && !dn_read_arguments(in, arguments))
        return false;
    size_t end = in->at;
    dn_take_cut(in, is_fenced ? "```" : NULL);
    if (dn_take(in, "```") && !is_fenced && !dn_sees_closing(reader))
        in->at = end;
    return true;
}

bool dn_read_named_call(dn_call_reader *reader)
{
    const dn_tool_format *format = reader->rules->format;
    dn_reply_cursor *in = reader->in;
    /* DeepSeek's two formats differ in this, and its models mix them. */
    size_t start = in->at;

    if (!format->numbers_calls && !format->before_id) {
        dn_take(in, "function");
        reader->has_markers = dn_take(in, format->separator) && !dn_sees(in, "{");
        in->at = reader->has_markers ? in->at : start;
    }
    if (format->numbers_calls)
        dn_take(in, format->before_name);
    dn_text_span name = dn_take_name(in), id = {0};
    if (dn_take(in, format->before_id))
        id = dn_take_name(in);
    reader->has_markers |= dn_take(in, format->separator) || id.length;
    if (!reader->has_markers && !reader->opening)
        return false;

    char own_id[4 * DN_LONGEST_TOOL_NAME];
    dn_text_span number = format->numbers_calls ? split_number(&name) : (dn_text_span){0};
    if (number.length)
        id = (dn_text_span){own_id,
                            (size_t)snprintf(own_id, sizeof own_id, "%s%.*s", format->before_name,
                                             (int)(name.length + number.length), name.data)};
    if (!dn_note_callee(reader, name) && !(reader->has_markers && reader->opening))
        return false;
    dn_buffer arguments = {0};
    if (!read_fenced_arguments(reader, &arguments))
        return dn_abandon_call(reader, &arguments);
    return dn_add_call(reader, name, &arguments, is_good_id(reader, id) ? id : (dn_text_span){0});
}
