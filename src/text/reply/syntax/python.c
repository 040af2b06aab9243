/* [name(key=value), ...]: Llama 3.2 and 4, ToolACE and others. */
#include "text/reply/syntax/syntax.h"

static dn_text_span take_keyword(dn_reply_cursor *in)
{
    dn_skip_space(in);
    size_t start = in->at;
    while (dn_is_name_byte(dn_peek(in)) || dn_peek(in) >= 0x80)
        in->at++;
    return dn_taken_since(in, start);
}

static bool read_keywords(dn_reply_cursor *in, dn_buffer *out)
{
    if (dn_take(in, "**") || dn_sees(in, "{"))
        return dn_read_arguments(in, out);
    dn_buffer_append_text(out, "{");
    for (bool more = true; more && !dn_sees(in, ")"); more = dn_take(in, ",")) {
        dn_text_span key = take_keyword(in);
        dn_buffer_append_text(out, out->length > 1 ? ", " : "");
        dn_append_quoted(out, key);
        dn_buffer_append_text(out, ": ");
        if (key.length == 0 || !dn_take(in, "=") || !dn_read_literal(in, out))
            return false;
    }
    dn_buffer_append_text(out, "}");
    return true;
}

static bool read_call(dn_call_reader *reader)
{
    dn_reply_cursor *in = reader->in;
    dn_text_span name = dn_take_name(in);
    dn_buffer arguments = {0};
    if (!dn_take(in, "("))
        return false;
    dn_note_callee(reader, name);
    return read_keywords(in, &arguments) && dn_take(in, ")")
               ? dn_add_call(reader, name, &arguments, (dn_text_span){0})
               : dn_abandon_call(reader, &arguments);
}

bool dn_read_python_calls(dn_call_reader *reader)
{
    dn_reply_cursor *in = reader->in;
    if (!reader->opening && !reader->starts_answer)
        return false;
    bool is_opened = dn_take(in, "[");
    /* Only a bracket tells calls from a line of code, and a grammar knows them by the first. */
    if (!is_opened && !reader->opening)
        reader->starts_answer = false;
    do {
        if (!read_call(reader))
            return false;
    } while (dn_take(in, ",") && !dn_sees(in, "]"));
    if (!dn_take(in, "]"))
        return (is_opened || reader->opening) && (dn_sees_closing(reader) || dn_sees_finish(in));
    reader->has_markers = !is_opened;
    return dn_peek(in) != '('; /* a link in Markdown */
}
