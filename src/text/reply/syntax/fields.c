/* call:NAME{key:value,...}, with bare keys and a marker for quotes: Gemma 4. */
#include "text/reply/syntax/syntax.h"

bool dn_read_fields_call(dn_call_reader *reader)
{
    const dn_tool_format *format = reader->rules->format;
    dn_reply_cursor *in = reader->in;
    reader->has_markers = dn_take(in, format->before_name);
    if (!reader->has_markers && !reader->opening)
        return false;
    dn_text_span name = dn_take_name(in);
    if (!dn_note_callee(reader, name) && !(reader->has_markers && reader->opening))
        return false;
    dn_buffer arguments = {0};
    if (!dn_sees_closing(reader) &&
        !(dn_sees(in, "{") && dn_read_marked_literal(in, format->quote, &arguments)))
        return dn_abandon_call(reader, &arguments);
    return dn_add_call(reader, name, &arguments, (dn_text_span){0});
}
