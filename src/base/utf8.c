#include "base/utf8.h"

#include "base/spare_time.h"

/* How many bytes at `text` belong to one character, and in *needed how many it takes. A byte that
 * cannot start a character needs 0. */
static size_t scan_character(const char *text, size_t length, size_t *needed)
{
    unsigned char lead = (unsigned char)text[0];
    *needed = lead < 0x80 ? 1 : lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (lead > 0xf4)
        *needed = 0;
    /* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
    unsigned char low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned char high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    size_t found = 1;
    for (; found < *needed && found < length; found++) {
        unsigned char byte = (unsigned char)text[found];
        if (byte < low || byte > high)
            break;
        low = 0x80;
        high = 0xbf;
    }
    return found;
}

size_t dn_utf8_valid_length(const char *text, size_t length)
{
    size_t at = 0, needed;
    for (size_t i = 0; at < length && scan_character(text + at, length - at, &needed) == needed;
         at += needed)
        dn_give_way_at(i++);
    return at;
}

size_t dn_utf8_incomplete_tail(const char *text, size_t length)
{
    for (size_t tail = 1, needed; tail <= 3 && tail <= length; tail++)
        if (scan_character(text + length - tail, tail, &needed) == tail && needed > tail)
            return tail;
    return 0;
}

void dn_utf8_append_lossy(dn_buffer *out, const char *text, size_t length)
{
    for (size_t at = 0, needed; at < length;) {
        size_t valid = dn_utf8_valid_length(text + at, length - at);
        dn_buffer_append(out, text + at, valid);
        at += valid;
        if (at < length) {
            dn_buffer_append_text(out, DN_REPLACEMENT_CHARACTER);
            at += scan_character(text + at, length - at, &needed);
        }
    }
}

size_t dn_utf8_count_characters(const char *text, size_t length)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += ((unsigned char)text[i] & 0xc0) != 0x80;
    return count;
}
