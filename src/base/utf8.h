/* Checking and repairing UTF-8. */
#ifndef DUNLIN_BASE_UTF8_H
#define DUNLIN_BASE_UTF8_H

#include "base/buffer.h"

#define DN_REPLACEMENT_CHARACTER "\xef\xbf\xbd"

/* The length of the longest prefix that is valid UTF-8. */
size_t dn_utf8_valid_length(const char *text, size_t length);
/* How many bytes at the end start a character that more bytes could complete: 0 to 3. */
size_t dn_utf8_incomplete_tail(const char *text, size_t length);
/* Appends `text` with U+FFFD for each maximal invalid run, as Python and Rust do. */
void dn_utf8_append_lossy(dn_buffer *out, const char *text, size_t length);
size_t dn_utf8_count_characters(const char *text, size_t length);

#endif
