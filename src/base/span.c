#include "base/span.h"

#include <utf8proc.h>

size_t dn_count_byte(dn_text_span text, char byte)
{
    size_t count = 0;
    const char *end = text.data + text.length;
    for (const char *at = text.data; (at = memchr(at, byte, (size_t)(end - at))); at++)
        count++;
    return count;
}

int32_t dn_previous_character(dn_text_span text, size_t *at)
{
    do
        --*at;
    while ((text.data[*at] & 0xc0) == 0x80);
    size_t start = *at;
    return dn_next_character(text, &start);
}

void dn_append_character(dn_buffer *out, int32_t code)
{
    utf8proc_uint8_t bytes[4];
    dn_buffer_append(out, bytes, (size_t)utf8proc_encode_char(code, bytes));
}

void dn_append_replacing(dn_buffer *out, dn_text_span text, dn_text_span old,
                         dn_text_span replacement)
{
    for (const char *found; (found = memmem(text.data, text.length, old.data, old.length));) {
        size_t before = (size_t)(found - text.data);
        dn_buffer_append(out, text.data, before);
        dn_buffer_append(out, replacement.data, replacement.length);
        text = dn_subspan(text, before + old.length, text.length);
    }
    dn_buffer_append(out, text.data, text.length);
}
