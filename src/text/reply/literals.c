#include "text/reply/literals.h"

#include "base/json.h"

#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

static void append_escaped(dn_buffer *out, int byte)
{
    if (byte == '"' || byte == '\\')
        dn_buffer_printf(out, "\\%c", byte);
    else if (dn_is_one_of(byte, "\n\r\t"))
        dn_buffer_append_text(out, byte == '\n' ? "\\n" : byte == '\r' ? "\\r" : "\\t");
    else if (byte < ' ')
        dn_buffer_printf(out, "\\u%04x", byte);
    else
        dn_buffer_append_byte(out, (char)byte);
}

void dn_append_quoted(dn_buffer *out, dn_text_span text)
{
    dn_buffer_append_byte(out, '"');
    for (size_t i = 0; i < text.length; i++)
        append_escaped(out, (unsigned char)text.data[i]);
    dn_buffer_append_byte(out, '"');
}

static bool take_byte(dn_reply_cursor *in, const char *bytes)
{
    bool comes = dn_is_one_of(dn_peek(in), bytes);
    in->at += comes;
    return comes;
}

/* Takes all `count` of them, or none. */
static bool take_run(dn_reply_cursor *in, const char *bytes, size_t count)
{
    size_t start = in->at;
    while (in->at - start < count)
        if (!take_byte(in, bytes)) {
            in->at = start;
            return false;
        }
    return true;
}

/* \x41, \u0041 or \U00000041, from its letter. */
static bool read_code(dn_reply_cursor *in, dn_buffer *out)
{
    size_t start = in->at;
    int letter = dn_peek(in);
    size_t count = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    char digits[9] = "";
    bool is_code = take_byte(in, "xuU") && take_run(in, DIGITS "abcdefABCDEF", count);
    if (is_code)
        memcpy(digits, in->text + start + 1, count);
    unsigned long code = strtoul(digits, NULL, 16);

    if (!is_code || code > 0x10ffff) {
        in->at = start;
        return false;
    }
    if (code > 0xffff)
        dn_append_character(out, (int32_t)code);
    else
        dn_buffer_printf(out, "\\u%s%s", count == 2 ? "00" : "", digits + (count == 8 ? 4 : 0));
    return true;
}

/* After the backslash. As in Python, one that escapes nothing is itself. */
static void read_escape(dn_reply_cursor *in, dn_buffer *out)
{
    int byte = dn_peek(in);
    if (take_byte(in, "\"\\/bfnrt"))
        dn_buffer_printf(out, "\\%c", byte);
    else if (take_byte(in, "'"))
        dn_buffer_append_byte(out, '\'');
    else if (!read_code(in, out))
        append_escaped(out, '\\');
}

static bool read_string(dn_reply_cursor *in, dn_buffer *out)
{
    const char quote[] = {(char)dn_peek(in), '\0'};
    size_t quotes = take_run(in, quote, 3) ? 3 : take_run(in, quote, 1);
    dn_buffer_append_byte(out, '"');
    while (!take_run(in, quote, quotes)) {
        int byte = dn_peek(in);
        if (byte < 0)
            return false;
        in->at++;
        if (byte == '\\')
            read_escape(in, out);
        else
            append_escaped(out, byte);
    }
    dn_buffer_append_byte(out, '"');
    return true;
}

static bool take_digits(dn_reply_cursor *in)
{
    size_t start = in->at;
    while (take_byte(in, DIGITS))
        continue;
    return in->at > start;
}

static bool read_number(dn_reply_cursor *in, dn_buffer *out)
{
    size_t start = in->at;
    take_byte(in, "-");
    if (!(take_byte(in, "0") || take_digits(in)) || (take_byte(in, ".") && !take_digits(in)))
        return false;
    if (take_byte(in, "eE")) {
        take_byte(in, "+-");
        if (!take_digits(in))
            return false;
    }
    dn_buffer_append(out, in->text + start, in->at - start);
    return true;
}

static bool read_word(dn_reply_cursor *in, dn_buffer *out)
{
    static const char *const words[][2] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};
    for (size_t i = 0; i < DN_COUNT(words); i++)
        if (dn_take(in, words[i][0]) || dn_take(in, words[i][1])) {
            dn_buffer_append_text(out, words[i][0]);
            return true;
        }
    return false;
}

static void copy_space(dn_reply_cursor *in, dn_buffer *out)
{
    size_t start = in->at;
    while (take_byte(in, " \t\r\n"))
        continue;
    dn_buffer_append(out, in->text + start, in->at - start);
}

static bool copy_symbol(dn_reply_cursor *in, const char *symbol, dn_buffer *out)
{
    copy_space(in, out);
    if (!take_byte(in, symbol))
        return false;
    dn_buffer_append_text(out, symbol);
    return true;
}

static bool read_marked_string(dn_reply_cursor *in, const char *quote, dn_buffer *out)
{
    dn_take(in, quote);
    size_t start = in->at;
    while (dn_peek(in) >= 0 && !(dn_peek(in) == quote[0] && dn_sees(in, quote)))
        in->at++;
    dn_append_quoted(out, dn_taken_since(in, start));
    return dn_take(in, quote);
}

/* A key may hold colons, as a URL or a time does, so it ends at the last one before its value. */
static bool read_bare_key(dn_reply_cursor *in, dn_buffer *out)
{
    size_t start = in->at, colon = start;
    for (; dn_peek(in) >= ' ' && !dn_is_one_of(dn_peek(in), colon > start ? ",{}<[(\"'" : ",{}<");
         in->at++)
        colon = dn_peek(in) == ':' ? in->at : colon;
    in->at = colon > start ? colon : in->at;
    dn_text_span key = dn_taken_since(in, start);
    while (key.length && key.data[key.length - 1] == ' ')
        key.length--;
    dn_append_quoted(out, key);
    return key.length > 0;
}

static bool read_value(dn_reply_cursor *in, const char *quote, dn_buffer *out, size_t depth);

static bool read_key(dn_reply_cursor *in, const char *quote, dn_buffer *out)
{
    copy_space(in, out);
    bool is_quoted = dn_is_one_of(dn_peek(in), "\"'") || dn_sees(in, quote);
    return (is_quoted ? read_value(in, quote, out, 0) : quote && read_bare_key(in, out)) &&
           copy_symbol(in, ":", out);
}

/* An object, a list or a tuple, which may end in a comma. */
static bool read_container(dn_reply_cursor *in, const char *quote, dn_buffer *out, size_t depth)
{
    int opening = dn_peek(in);
    const char *closing = opening == '{' ? "}" : opening == '[' ? "]" : ")";
    in->at++;
    dn_buffer_append_byte(out, opening == '{' ? '{' : '[');
    for (bool is_first = true; !dn_sees(in, closing); is_first = false) {
        size_t before_comma = out->length;
        if (!is_first && !copy_symbol(in, ",", out))
            return false;
        if (dn_sees(in, closing))
            dn_buffer_truncate(out, before_comma);
        else if ((opening == '{' && !read_key(in, quote, out)) ||
                 !read_value(in, quote, out, depth + 1))
            return false;
    }
    copy_space(in, out);
    dn_buffer_append_byte(out, opening == '{' ? '}' : ']');
    return dn_take(in, closing);
}

static bool read_value(dn_reply_cursor *in, const char *quote, dn_buffer *out, size_t depth)
{
    copy_space(in, out);
    if (quote && dn_sees(in, quote))
        return read_marked_string(in, quote, out);
    int byte = dn_peek(in);
    return dn_is_one_of(byte, "{[(")
               ? depth < DN_JSON_MAX_DEPTH && read_container(in, quote, out, depth)
           : dn_is_one_of(byte, "\"'")      ? read_string(in, out)
           : dn_is_one_of(byte, "-" DIGITS) ? read_number(in, out)
                                            : read_word(in, out);
}

bool dn_read_marked_literal(dn_reply_cursor *in, const char *quote, dn_buffer *out)
{
    dn_skip_space(in);
    return read_value(in, quote, out, 0);
}

bool dn_read_literal(dn_reply_cursor *in, dn_buffer *out)
{
    return dn_read_marked_literal(in, NULL, out);
}
