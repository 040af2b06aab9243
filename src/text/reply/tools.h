/* What a request's tools, in OpenAI's list, tell about a call. */
#ifndef DUNLIN_TEXT_REPLY_TOOLS_H
#define DUNLIN_TEXT_REPLY_TOOLS_H

#include "base/json.h"
#include "text/reply/cursor.h"

/* Whether a request's tool may have this name, which every format can write. */
bool dn_is_tool_name(const char *name, size_t length);

/* These give a tool's "function" object, or NULL. */
json_object *dn_tool_at(const json_object *tools, size_t index);
json_object *dn_find_tool(const json_object *tools, const char *name, size_t length);
/* Also if the model added "functions.", or left out a prefix and only one tool fits. */
json_object *dn_tool_meant(const json_object *tools, dn_text_span name);

bool dn_tool_is_strict(const json_object *tool);
bool dn_tool_has_parameter(const json_object *tool, dn_text_span key);
/* Appends the JSON of a value that was written without quotes. Only the tool's schema tells the
 * number 1 from the string. `tool` may be NULL. */
void dn_append_unquoted(dn_buffer *out, const json_object *tool, dn_text_span key,
                        dn_text_span value);

#endif
