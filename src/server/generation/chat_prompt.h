/* From the messages of a request to the library's chat. */
#ifndef DUNLIN_SERVER_GENERATION_CHAT_PROMPT_H
#define DUNLIN_SERVER_GENERATION_CHAT_PROMPT_H

#include "server/call.h"

/* Appends the request's chat, with the operator's defaults. With `must_fit`, the library refuses
 * far too long a text under the field max_text_bytes. */
dunlin_status dn_write_chat(const dn_call *call, bool must_fit, dn_buffer *out,
                            dunlin_error *error);
/* The prompt of the request's chat, to dunlin_free, however long it is. */
dunlin_status dn_encode_chat(const dn_call *call, dunlin_prompt **prompt, dunlin_error *error);
/* Whether the reply starts a new message of the assistant's, or goes on with the last one. */
bool dn_chat_adds_generation_prompt(const json_object *body);

#endif
