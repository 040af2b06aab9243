/* {"name": ..., "arguments": ...}: Hermes, Llama, Phi, and Mistral before 2025. */
#include "text/reply/syntax/syntax.h"

#include <string.h>

typedef struct {
    dn_text_span name;
    dn_buffer arguments;
    dn_buffer others; /* members, each after a comma */
    bool has_arguments, is_wrapped;
} call_members;

static bool take_quoted_name(dn_reply_cursor *in, dn_text_span *name)
{
    const char *quote = dn_sees(in, "'") ? "'" : "\"";
    size_t start = in->at;
    if (dn_take(in, quote)) {
        *name = dn_take_name(in);
        if (dn_take(in, quote))
            return true;
    }
    in->at = start;
    return false;
}

static bool names_arguments(dn_call_reader *reader, const call_members *call, dn_text_span key)
{
    return dn_spells(key, "arguments") || dn_spells(key, "parameters") ||
           ((dn_spells(key, "args") || dn_spells(key, "input")) && call->name.data &&
            dn_sees(reader->in, "{") &&
            !dn_tool_has_parameter(dn_tool_meant(reader->rules->tools, call->name), key));
}

static bool read_members(dn_call_reader *reader, call_members *call);

static bool read_member(dn_call_reader *reader, call_members *call)
{
    dn_reply_cursor *in = reader->in;
    dn_text_span key;
    if (!take_quoted_name(in, &key) || !dn_take(in, ":"))
        return false;
    if (dn_spells(key, "name") && !call->name.data) {
        /* Without a marker, only a tool's name tells a call from an answer in JSON. */
        return take_quoted_name(in, &call->name) &&
               (dn_note_callee(reader, call->name) || reader->opening);
    }
    if (!call->has_arguments && names_arguments(reader, call, key)) {
        call->has_arguments = true;
        return dn_take(in, "null") || dn_read_arguments(in, &call->arguments);
    }
    /* As OpenAI's API, and the prompt's list of tools, have it. */
    if (dn_spells(key, "function") && !call->name.data && !call->is_wrapped && dn_sees(in, "{")) {
        call->is_wrapped = true;
        return read_members(reader, call);
    }
    bool is_label = dn_spells(key, "id") || dn_spells(key, "type");
    size_t before = call->others.length;
    dn_buffer_printf(&call->others, ", \"%.*s\": ", (int)key.length, key.data);
    if (!(is_label || reader->opening) || !dn_read_literal(in, &call->others))
        return false;
    bool is_flat = call->name.data && !call->has_arguments && reader->opening;
    if (is_label && !is_flat)
        dn_buffer_truncate(&call->others, before);
    return true;
}

static bool read_members(dn_call_reader *reader, call_members *call)
{
    dn_reply_cursor *in = reader->in;
    if (!dn_take(in, "{"))
        return false;
    do {
        if (!read_member(reader, call))
            return false;
    } while (dn_take(in, ",") && !dn_sees(in, "}"));
    return call->name.data && (dn_take(in, "}") || dn_sees_closing(reader));
}

static bool read_object(dn_call_reader *reader)
{
    call_members call = {0};
    bool read = read_members(reader, &call);
    reader->is_spelt_out |= read && call.has_arguments;
    /* Other members are the arguments, unless those came too. */
    dn_buffer *home = call.has_arguments ? &reader->aside : &call.arguments;
    if (read && call.others.length)
        dn_buffer_printf(home, "{%s}", call.others.data + strlen(", "));
    dn_abandon_call(reader, &call.others);
    return read ? dn_add_call(reader, call.name, &call.arguments, (dn_text_span){0})
                : dn_abandon_call(reader, &call.arguments);
}

static bool read_list(dn_call_reader *reader)
{
    dn_reply_cursor *in = reader->in;
    do {
        if (!read_object(reader))
            return false;
    } while (dn_take(in, ",") && !dn_sees(in, "]"));
    return dn_take(in, "]") || dn_sees_closing(reader) || dn_sees_finish(in);
}

bool dn_read_object_calls(dn_call_reader *reader)
{
    dn_reply_cursor *in = reader->in;
    if (dn_take(in, "["))
        return read_list(reader);
    if (!read_object(reader))
        return false;
    size_t end;
    do {
        end = in->at;
        if (!dn_take(in, ";"))
            dn_take(in, ",");
    } while (dn_sees(in, "{") && read_object(reader));
    in->at = end;
    /* A brace too many, or a last semicolon. */
    if (!(dn_take(in, "}") || dn_take(in, ";")) ||
        !(dn_sees_closing(reader) || dn_sees_call_over(reader)))
        in->at = end;
    return true;
}
