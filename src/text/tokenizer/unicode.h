/* Characters as the `tokenizers` library classifies and normalizes them. All text is valid UTF-8.
 */
#ifndef DUNLIN_TEXT_TOKENIZER_UNICODE_H
#define DUNLIN_TEXT_TOKENIZER_UNICODE_H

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

/* Reads the character at *at and steps over it. */
static inline int32_t dn_next_character(dn_text_span text, size_t *at)
{
    int32_t code = (unsigned char)text.data[(*at)++];
    if (code < 0x80)
        return code;
    int more = code < 0xe0 ? 1 : code < 0xf0 ? 2 : 3;
    for (code &= 0x3f >> more; more > 0; more--)
        code = code << 6 | (text.data[(*at)++] & 0x3f);
    return code;
}

/* Reads the character that ends at *at and steps back over it. */
int32_t dn_previous_character(dn_text_span text, size_t *at);
void dn_append_character(dn_buffer *out, int32_t code);
/* Appends `text` with `replacement` for each occurrence of `old`, which is not empty. */
void dn_append_replacing(dn_buffer *out, dn_text_span text, dn_text_span old,
                         dn_text_span replacement);

bool dn_is_whitespace(int32_t code);
bool dn_is_word_character(int32_t code);
bool dn_is_numeral(int32_t code);
bool dn_is_punctuation(int32_t code);
/* Whether `text` has a character newer than Unicode 14. */
bool dn_has_recent_character(dn_text_span text);

/* The end of the whitespace that starts at `at`, and the start of that which ends there. */
size_t dn_skip_whitespace(dn_text_span text, size_t at);
size_t dn_skip_whitespace_back(dn_text_span text, size_t at);

void dn_append_lowercase(dn_buffer *out, dn_text_span text);
/* NFD, or with the flags NFKD, NFC and NFKC. */
void dn_append_normal_form(dn_buffer *out, dn_text_span text, bool compatible, bool composed);

/* Byte-level vocabularies spell each byte as a printable character. */
void dn_append_byte_spelling(dn_buffer *out, dn_text_span bytes);
/* The byte that `code` spells, or -1. */
int dn_spelled_byte(int32_t code);

#endif
