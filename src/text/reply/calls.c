#include "text/reply/syntax/syntax.h"

#include <stdlib.h>
#include <string.h>

void dn_tool_calls_truncate(dn_tool_calls *calls, size_t count)
{
    for (; calls->count > count; calls->count--) {
        dn_tool_call *call = &calls->items[calls->count - 1];
        free(call->name);
        free(call->arguments);
        free(call->id);
    }
}

json_object *dn_note_callee(dn_call_reader *reader, dn_text_span name)
{
    json_object *tool = dn_tool_meant(reader->rules->tools, name);
    reader->names_a_tool |= tool != NULL;
    return tool;
}

static json_object *parse(const dn_buffer *text, bool *failed)
{
    json_object *value = NULL;
    *failed |=
        text->failed || dn_json_read(&(dn_json_reader){.strict = true}, text->data, text->length,
                                     "a call", &value, NULL) == DUNLIN_ERROR_MEMORY;
    return value;
}

bool dn_read_arguments(dn_reply_cursor *in, dn_buffer *out)
{
    if (dn_sees(in, "{"))
        return dn_read_literal(in, out);
    dn_buffer quoted = {0};
    json_object *string =
        dn_sees(in, "\"") && dn_read_literal(in, &quoted) ? parse(&quoted, &out->failed) : NULL;
    dn_reply_cursor inner = {json_object_get_string(string),
                             (size_t)json_object_get_string_len(string), .progress = DN_FINISHED};
    bool read =
        string && (dn_sees_end(&inner) ||
                   (dn_sees(&inner, "{") && dn_read_literal(&inner, out) && dn_sees_end(&inner)));
    json_object_put(string);
    dn_buffer_free(&quoted);
    return read;
}

bool dn_abandon_call(dn_call_reader *reader, dn_buffer *arguments)
{
    reader->calls->failed |= arguments->failed;
    dn_buffer_free(arguments);
    return false;
}

static bool is_bare(const dn_call_reader *reader)
{
    return reader->rules->format->may_be_bare && reader->starts_answer;
}

bool dn_add_call(dn_call_reader *reader, dn_text_span name, dn_buffer *arguments, dn_text_span id)
{
    dn_tool_calls *calls = reader->calls;
    json_object *tool = dn_note_callee(reader, name);
    if (arguments->length == 0)
        dn_buffer_append_text(arguments, "{}");
    json_object *parsed = parse(arguments, &calls->failed);
    bool is_valid = parsed && (tool || dn_is_tool_name(name.data, name.length));
    json_object_put(parsed);
    if (!is_valid)
        return dn_abandon_call(reader, arguments);
    if (!dn_reserve(&calls->items, &calls->capacity, calls->count + 1, sizeof(dn_tool_call))) {
        calls->failed = true;
        return dn_abandon_call(reader, arguments);
    }
    dn_tool_call *call = &calls->items[calls->count++];
    *call =
        (dn_tool_call){tool ? strdup(dn_json_text(tool, "name")) : strndup(name.data, name.length),
                       dn_buffer_take(arguments), id.length ? strndup(id.data, id.length) : NULL};
    if (call->name && call->arguments && (call->id || !id.length))
        return true;
    dn_tool_calls_truncate(calls, calls->count - 1);
    calls->failed = true;
    return false;
}

bool dn_sees_closing(const dn_call_reader *reader)
{
    const dn_tool_format *format = reader->rules->format;
    return dn_sees(reader->in, format->end) || dn_sees(reader->in, format->end_all);
}

bool dn_sees_call_over(const dn_call_reader *reader)
{
    const dn_tool_format *format = reader->rules->format;
    return dn_sees_finish(reader->in) || dn_sees(reader->in, format->begin) ||
           (format->syntax == DN_CALL_AS_PAIRS && dn_sees(reader->in, format->before_name));
}

bool dn_may_start_call(const dn_reply_rules *rules, int byte)
{
    const dn_tool_format *format = rules->format;
    if (byte == format->begin[0])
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
    return format->syntax == DN_CALL_AS_NAME ? dn_read_named_call(reader)
                                             : dn_read_paired_call(reader);
}

static bool take_closing(const dn_call_reader *reader)
{
    const dn_tool_format *format = reader->rules->format;
    if (dn_take(reader->in, format->end) || dn_sees(reader->in, format->end_all))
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
