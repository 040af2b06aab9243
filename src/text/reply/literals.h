/* Values as models write them: JSON, Python's literals, or a mixture. */
#ifndef DUNLIN_TEXT_REPLY_LITERALS_H
#define DUNLIN_TEXT_REPLY_LITERALS_H

#include "base/buffer.h"
#include "text/reply/cursor.h"

/* Takes one value and appends it as strict JSON. What is JSON already keeps its spelling, since a
 * parser would round large numbers. After false, the cursor and `out` are anywhere. */
bool dn_read_literal(dn_reply_cursor *in, dn_buffer *out);
/* The same where keys may be bare, and a string may stand unescaped between two `quote`. */
bool dn_read_marked_literal(dn_reply_cursor *in, const char *quote, dn_buffer *out);
/* Appends the JSON string of any bytes. */
void dn_append_quoted(dn_buffer *out, dn_text_span text);

#endif
