#include "server/json_out.h"

#include "base/utf8.h"

#include <inttypes.h>
#include <string.h>

/* JSON allows the last three unescaped, but clients that split a stream with Python's splitlines
 * would cut an event at them. */
static const struct {
    const char *raw, *escaped;
} escapes[] = {
    {"\"", "\\\""},
    {"\\", "\\\\"},
    {"\n", "\\n"},
    {"\xc2\x85", "\\u0085"},
    {"\xe2\x80\xa8", "\\u2028"},
    {"\xe2\x80\xa9", "\\u2029"},
};

static bool may_need_escape(unsigned char byte)
{
    return byte < 0x20 || byte == '"' || byte == '\\' || byte == 0xc2 || byte == 0xe2;
}

/* Writes what starts `text`, and gives how many bytes that was. */
static size_t write_escape(dn_buffer *out, const char *text, size_t length)
{
    for (size_t i = 0; i < DN_COUNT(escapes); i++) {
        size_t width = strlen(escapes[i].raw);
        if (width <= length && memcmp(text, escapes[i].raw, width) == 0) {
            dn_buffer_append_text(out, escapes[i].escaped);
            return width;
        }
    }
    if ((unsigned char)text[0] < 0x20)
        dn_buffer_printf(out, "\\u%04x", (unsigned)text[0]);
    else
        dn_buffer_append_byte(out, text[0]);
    return 1;
}

static void write_valid(dn_buffer *out, const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        size_t start = at;
        while (at < length && !may_need_escape((unsigned char)text[at]))
            at++;
        dn_buffer_append(out, text + start, at - start);
        if (at < length)
            at += write_escape(out, text + at, length - at);
    }
}

void dn_write_escaped(dn_buffer *out, const char *text, size_t length)
{
    if (dn_utf8_valid_length(text, length) == length) {
        write_valid(out, text, length);
        return;
    }
    dn_buffer repaired = {0};
    dn_utf8_append_lossy(&repaired, text, length);
    out->failed |= repaired.failed;
    write_valid(out, repaired.data, repaired.length);
    dn_buffer_free(&repaired);
}

void dn_write_string(dn_buffer *out, const char *text, size_t length)
{
    dn_buffer_append_byte(out, '"');
    dn_write_escaped(out, text, length);
    dn_buffer_append_byte(out, '"');
}

void dn_write_text(dn_buffer *out, const char *text)
{
    if (text)
        dn_write_string(out, text, strlen(text));
    else
        dn_buffer_append_text(out, "null");
}

void dn_write_reply_id(dn_buffer *out, const char *prefix, const char *id)
{
    dn_buffer_printf(out, "{\"id\":\"%s-", prefix);
    dn_write_escaped(out, id, strlen(id));
    dn_buffer_append_byte(out, '"');
}

void dn_write_ids(dn_buffer *out, const int32_t *ids, size_t count)
{
    dn_buffer_append_byte(out, '[');
    for (size_t i = 0; i < count; i++)
        dn_buffer_printf(out, "%s%" PRId32, i ? "," : "", ids[i]);
    dn_buffer_append_byte(out, ']');
}

void dn_write_piece(dn_buffer *out, const dn_buffer *piece)
{
    out->failed |= piece->failed;
    dn_buffer_append(out, piece->data, piece->length);
}

void dn_write_list(dn_buffer *out, const dn_buffer *first, const dn_buffer *second)
{
    size_t start = out->length;
    if (first)
        dn_write_piece(out, first);
    dn_write_piece(out, second);
    if (out->length > start)
        out->data[start] = '[';
    else
        dn_buffer_append_byte(out, '[');
    dn_buffer_append_byte(out, ']');
}
