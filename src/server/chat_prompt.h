/* From the messages of a request to its prompt. */
#ifndef DUNLIN_SERVER_CHAT_PROMPT_H
#define DUNLIN_SERVER_CHAT_PROMPT_H

#include "server/call.h"

extern const dn_typed_field dn_chat_prompt_fields[];

/* Fails unless there are messages, each with a role. Release *prompt with dunlin_free. */
dunlin_status dn_chat_prompt_encode(const dn_call *call, bool must_fit, dunlin_prompt **prompt,
                                    dunlin_error *error);
/* Whether the reply starts a new message of the assistant's, or goes on with the last one. */
bool dn_chat_adds_generation_prompt(const json_object *body);

#endif
