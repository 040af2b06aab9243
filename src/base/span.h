/* Parts of a text, and stepping through them by character. */
#ifndef DUNLIN_BASE_SPAN_H
#define DUNLIN_BASE_SPAN_H

#include "base/buffer.h"

#include <string.h>

/* Borrowed bytes, which may hold NULs. */
typedef struct {
    const char *data;
    size_t length;
} dn_text_span;

static inline dn_text_span dn_text_span_of(const dn_buffer *buffer)
{
    return (dn_text_span){buffer->data ? buffer->data : "", buffer->length};
}

static inline dn_text_span dn_subspan(dn_text_span text, size_t start, size_t end)
{
    return (dn_text_span){text.data + start, end - start};
}

static inline bool dn_text_span_starts_with(dn_text_span text, dn_text_span prefix)
{
    return text.length >= prefix.length && memcmp(text.data, prefix.data, prefix.length) == 0;
}

static inline bool dn_text_span_equals(dn_text_span a, dn_text_span b)
{
    return a.length == b.length && dn_text_span_starts_with(a, b);
}

size_t dn_count_byte(dn_text_span text, char byte);

/* Reads the character at *at, in valid UTF-8, and steps over it. */
static inline int32_t dn_next_character(dn_text_span text, size_t *at)
{
    int32_t code = (unsigned char)text.data[(*at)++];
    if (code < 0x80)
        return code;
    int more = code < 0xe0 ? 1 : code < 0xf0 ? 2 : 3;
    for (code &= 0x3f >> more; more > 0 && *at < text.length; more--)
        code = code << 6 | (text.data[(*at)++] & 0x3f);
    return code;
}

/* Reads the character that ends at *at and steps back over it. */
int32_t dn_previous_character(dn_text_span text, size_t *at);
void dn_append_character(dn_buffer *out, int32_t code);
/* Appends `text` with `replacement` for each occurrence of `old`, which is not empty. */
void dn_append_replacing(dn_buffer *out, dn_text_span text, dn_text_span old,
                         dn_text_span replacement);

/* FNV-1a, going on from `hash`. */
static inline uint64_t dn_hash_text(uint64_t hash, dn_text_span text)
{
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (unsigned char)text.data[i]) * 0x100000001b3;
    return hash;
}

#define DN_HASH_START UINT64_C(0xcbf29ce484222325)

#endif
