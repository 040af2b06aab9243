/* Lets a chat template prove its format of calls: it renders a sample, and the format is the one
 * that reads it back. */
#ifndef DUNLIN_TEXT_REPLY_PROBE_H
#define DUNLIN_TEXT_REPLY_PROBE_H

#include "text/reply/formats.h"

/* Appends the prompt for `chat`, to which it may add members. */
typedef dunlin_status dn_chat_renderer(const void *context, json_object *chat, dn_buffer *prompt);

/* *format is NULL if there is none. A template that cannot write a call has the format that its
 * `source` mentions. Only a lack of memory is a failure. */
dunlin_status dn_probe_tool_format(dn_chat_renderer *render, const void *context,
                                   const char *source, const dn_tool_format **format,
                                   dunlin_error *error);

#endif
