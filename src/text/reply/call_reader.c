#include "text/reply/call_reader.h"

#include "text/reply/literals.h"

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

bool dn_add_call(dn_call_reader *reader, dn_text_span name, dn_buffer *arguments, dn_text_span id)
{
    dn_tool_calls *calls = reader->calls;
    json_object *tool = dn_note_callee(reader, name);
    if (arguments->length == 0)
        dn_buffer_append_text(arguments, "{}");
    json_object *parsed = parse(arguments, &calls->failed);
    bool may_be_unknown =
        !reader->rules->only_these_tools && dn_is_tool_name(name.data, name.length);
    bool is_valid = parsed && (tool || may_be_unknown);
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
           dn_sees(reader->in, format->begin_all) ||
           (format->syntax == DN_CALL_AS_PAIRS && dn_sees(reader->in, format->before_name));
}
