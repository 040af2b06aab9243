/* Characters as the `tokenizers` library classifies and normalizes them. All text is valid UTF-8.
 */
#ifndef DUNLIN_TEXT_TOKENIZER_UNICODE_H
#define DUNLIN_TEXT_TOKENIZER_UNICODE_H

#include "base/span.h"

bool dn_is_whitespace(int32_t code);
bool dn_is_word_character(int32_t code);
bool dn_is_numeral(int32_t code);
bool dn_is_punctuation(int32_t code);
/* As BertNormalizer sees them: tabs and line ends are no controls, but private characters are. */
bool dn_is_control(int32_t code);
bool dn_is_ideograph(int32_t code);
/* Right only for a character that has no decomposition. */
bool dn_is_nonspacing_mark(int32_t code);
bool dn_is_mark(int32_t code);
/* Whether `text` has a character newer than Unicode 14. */
bool dn_has_recent_character(dn_text_span text);

/* The end of the whitespace that starts at `at`, and the start of that which ends there. */
size_t dn_skip_whitespace(dn_text_span text, size_t at);
size_t dn_skip_whitespace_back(dn_text_span text, size_t at);
/* The end of the extended grapheme cluster that starts at `at`. */
size_t dn_end_of_grapheme(dn_text_span text, size_t at);

void dn_append_lowercase(dn_buffer *out, dn_text_span text);
/* NFD, or with the flags NFKD, NFC and NFKC. */
void dn_append_normal_form(dn_buffer *out, dn_text_span text, bool compatible, bool composed);

/* Byte-level vocabularies spell each byte as a printable character. */
void dn_append_byte_spelling(dn_buffer *out, dn_text_span bytes);
/* The byte that `code` spells, or -1. */
int dn_spelled_byte(int32_t code);

#endif
