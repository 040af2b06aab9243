#include "text/reply/calls.h"

#include "text/reply/syntax/syntax.h"

#include <string.h>

static bool is_bare(const dn_call_reader *reader)
{
    return reader->rules->format->may_be_bare && reader->starts_answer;
}

bool dn_may_start_call(const dn_reply_rules *rules, int byte)
{
    const dn_tool_format *format = rules->format;
    if (byte == format->begin[0] ||
        (format->syntax == DN_CALL_AS_FIELDS && byte == format->before_name[0]))
        return true;
    if (format->syntax == DN_CALL_AS_OBJECT ||
        (format->before_name && *format->before_name == '\n'))
        return false;
    /* The "functions." that is before some names, and is put before others by mistake. */
    for (size_t i = 0; byte != 'f' && i < dn_json_length(rules->tools); i++)
        if (byte == dn_json_text(dn_tool_at(rules->tools, i), "name")[0])
            return true;
    return byte == 'f';
}

static bool read_fenced_objects(dn_call_reader *reader)
{
    dn_take(reader->in, "json");
    return dn_read_object_calls(reader) && dn_take(reader->in, "```");
}

static bool read_body(dn_call_reader *reader)
{
    const dn_tool_format *format = reader->rules->format;
    /* Without a closing marker, the code block could be an example after the marker's mention. */
    if (reader->opening && format->end && dn_take(reader->in, "```"))
        return read_fenced_objects(reader) && dn_sees_closing(reader);
    if (format->syntax == DN_CALL_AS_PYTHON)
        return dn_read_python_calls(reader);
    /* Models of every format fall back on plain JSON. */
    if (format->syntax == DN_CALL_AS_OBJECT || dn_sees(reader->in, "{") ||
        dn_sees(reader->in, "[ {"))
        return dn_read_object_calls(reader);
    if (format->syntax == DN_CALL_AS_FIELDS)
        return dn_read_fields_call(reader);
    return format->syntax == DN_CALL_AS_NAME ? dn_read_named_call(reader)
                                             : dn_read_paired_call(reader);
}

static bool take_closing(const dn_call_reader *reader)
{
    const dn_tool_format *format = reader->rules->format;
    bool is_closed = dn_take(reader->in, format->end);
    /* The line break before the last marker is no part of the content. */
    bool is_last = (!is_closed || (format->end_all && *format->end_all == '\n')) &&
                   dn_sees(reader->in, format->end_all);
    if (is_closed && is_last)
        dn_skip_space(reader->in);
    if (is_closed || is_last)
        return true;
    if (!reader->may_go_on)
        dn_take_cut(reader->in, format->end);
    return false;
}

static bool needs_no_opening(const dn_call_reader *reader)
{
    bool has_no_closing = !reader->rules->format->end;
    /* The grammar has taken it for the answer. */
    if (reader->rules->is_constrained)
        return false;
    if (reader->is_closed)
        return true;
    if (!reader->has_markers)
        return reader->starts_answer && (has_no_closing || reader->is_spelt_out) &&
               dn_sees_call_over(reader);
    return (has_no_closing && reader->starts_answer) || dn_sees_call_over(reader) ||
           (reader->starts_line && !reader->may_go_on && dn_sees_line_break(reader->in));
}

/* A marker may be missing where what is left cannot be prose or code. */
static bool is_plainly_meant(const dn_call_reader *reader)
{
    const dn_tool_format *format = reader->rules->format;
    dn_reply_cursor *in = reader->in;
    if (!reader->opening)
        return reader->names_a_tool && (is_bare(reader) || needs_no_opening(reader));
    if (reader->is_closed || !format->end || format->may_be_bare || dn_sees_call_over(reader))
        return true;
    if (reader->may_go_on)
        return reader->has_markers && dn_sees_line_break(in) && !dn_sees_end(in) &&
               !dn_sees(in, "<");
    return reader->names_a_tool || reader->starts_line || dn_sees_line_break(in) || dn_sees_end(in);
}

static bool fits_its_schema(const dn_call_reader *reader, const dn_tool_call *call)
{
    const dn_reply_rules *rules = reader->rules;
    json_object *tool = dn_find_tool(rules->tools, call->name, strlen(call->name));
    json_object *schema = dn_json_get(tool, "parameters");
    if (!dn_tool_is_strict(tool))
        return true;
    if (!schema)
        return !strchr(call->arguments, '"');
    dunlin_status status = rules->check_arguments ? rules->check_arguments(schema, call->arguments)
                                                  : DUNLIN_ERROR_INVALID;
    reader->calls->failed |= status == DUNLIN_ERROR_MEMORY;
    return status == DUNLIN_OK;
}

/* A grammar knows calls by their opening, and not in a thought, so it has not checked others. */
static bool keeps_to_schemas(const dn_call_reader *reader, size_t first)
{
    bool will_be_read_again = reader->in->progress == DN_MORE_TO_COME && dn_ran_out(reader->in);
    bool was_guided = (reader->opening || is_bare(reader)) && !reader->follows_open_thought;
    if (was_guided || will_be_read_again)
        return true;
    for (size_t i = first; i < reader->calls->count; i++)
        if (!fits_its_schema(reader, &reader->calls->items[i]))
            return false;
    return true;
}

bool dn_read_calls(dn_call_reader *reader)
{
    const dn_tool_format *format = reader->rules->format;
    dn_reply_cursor *in = reader->in;
    size_t start = in->at, before = reader->calls->count;
    bool opens_all = dn_take(in, format->begin_all);
    reader->opening = dn_take(in, format->begin) || opens_all ? in->at : 0;
    if (read_body(reader)) {
        reader->is_closed = take_closing(reader);
        if (is_plainly_meant(reader) && keeps_to_schemas(reader, before))
            return true;
    }
    dn_tool_calls_truncate(reader->calls, before);
    in->at = start;
    return false;
}
