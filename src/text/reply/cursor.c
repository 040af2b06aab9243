#include "text/reply/cursor.h"

#include <string.h>

#define WHITESPACE " \t\n\r\f\v"

bool dn_spells(dn_text_span span, const char *text)
{
    return dn_text_span_equals(span, (dn_text_span){text, strlen(text)});
}

bool dn_is_one_of(int byte, const char *bytes)
{
    return byte > 0 && strchr(bytes, byte);
}

bool dn_is_name_byte(int byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
           dn_is_one_of(byte, "0123456789_-./:");
}

void dn_skip_space(dn_reply_cursor *in)
{
    while (dn_is_one_of(dn_peek(in), WHITESPACE))
        in->at++;
}

bool dn_take(dn_reply_cursor *in, const char *text)
{
    size_t start = in->at;
    if (!text || !*text)
        return false;
    for (dn_skip_space(in); *text; text++) {
        if (*text == ' ' || *text == '\n') {
            dn_skip_space(in);
        } else if (dn_peek(in) == (unsigned char)*text) {
            in->at++;
        } else {
            in->at = start;
            return false;
        }
    }
    return true;
}

bool dn_take_cut(dn_reply_cursor *in, const char *text)
{
    dn_reply_cursor tried = {in->text, in->length, .at = in->at};
    if (in->progress != DN_CUT_SHORT || dn_take(&tried, text) || !dn_ran_out(&tried))
        return false;
    in->at = in->length;
    return true;
}

dn_text_span dn_take_name(dn_reply_cursor *in)
{
    dn_skip_space(in);
    size_t start = in->at;
    /* With room for a prefix and a number. */
    while (in->at - start < 2 * (size_t)DN_LONGEST_TOOL_NAME && dn_is_name_byte(dn_peek(in)))
        in->at++;
    return dn_taken_since(in, start);
}

bool dn_sees(dn_reply_cursor *in, const char *text)
{
    size_t start = in->at;
    bool comes = dn_take(in, text);
    in->at = start;
    return comes;
}

static int peek_past(dn_reply_cursor *in, const char *skipped)
{
    size_t start = in->at;
    while (dn_is_one_of(dn_peek(in), skipped))
        in->at++;
    int byte = dn_peek(in);
    in->at = start;
    return byte;
}

bool dn_sees_end(dn_reply_cursor *in)
{
    return peek_past(in, WHITESPACE) < 0;
}

bool dn_sees_line_break(dn_reply_cursor *in)
{
    return peek_past(in, " \t\r") == '\n';
}

bool dn_sees_finish(dn_reply_cursor *in)
{
    return dn_sees_end(in) && in->progress == DN_FINISHED;
}
