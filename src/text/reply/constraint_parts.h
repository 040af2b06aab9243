/* Parts of a list in structured_outputs. Each is written with the comma before it. */
#ifndef DUNLIN_TEXT_REPLY_CONSTRAINT_PARTS_H
#define DUNLIN_TEXT_REPLY_CONSTRAINT_PARTS_H

#include "text/reply/formats.h"

/* Lists start with a part that changes nothing. */
#define DN_OPEN_SEQUENCE "{\"sequence\":[{\"marker\":\"\"}"
#define DN_OPEN_CHOICE "{\"any_of\":[{\"any_of\":[]}"

/* NULL is an empty text. */
void dn_add_part(dn_buffer *out, const char *kind, const char *text);
/* A tool's arguments in the format's own syntax, or as JSON where only that can hold them to their
 * schema. Unless that `is_enforced`, the values are free. */
void dn_add_arguments(const dn_tool_format *format, json_object *tool, bool is_enforced,
                      dn_buffer *out);

#endif
