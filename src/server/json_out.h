/* Writes JSON straight into a buffer. Replies grow token by token, and text is far smaller and
 * cheaper to extend than a tree. */
#ifndef DUNLIN_SERVER_JSON_OUT_H
#define DUNLIN_SERVER_JSON_OUT_H

#include "base/buffer.h"

/* The inside of a string. Bytes that are not UTF-8 become U+FFFD. */
void dn_write_escaped(dn_buffer *out, const char *text, size_t length);
void dn_write_string(dn_buffer *out, const char *text, size_t length);
/* A string, or null for NULL. */
void dn_write_text(dn_buffer *out, const char *text);
/* Opens an object, with the "id" PREFIX-ID. */
void dn_write_reply_id(dn_buffer *out, const char *prefix, const char *id);
void dn_write_ids(dn_buffer *out, const int32_t *ids, size_t count);
/* Appends `piece`, and passes on its failure to allocate. */
void dn_write_piece(dn_buffer *out, const dn_buffer *piece);
/* A list of the items in `first`, which may be NULL, and `second`. Each item starts with a comma.
 */
void dn_write_list(dn_buffer *out, const dn_buffer *first, const dn_buffer *second);

#endif
