/* The one path from a request in the form of a chat completion to the model. A route of another API
 * translates its request into that form, and brings the format of its reply. */
#ifndef DUNLIN_SERVER_GENERATION_CHAT_H
#define DUNLIN_SERVER_GENERATION_CHAT_H

#include "server/generation/state.h"

/* Sets call->generation, to which the route may add before it submits. */
dunlin_status dn_chat_prepare(dn_call *call, const dn_reply_format *format, dunlin_error *error);
dunlin_status dn_chat_submit(dn_call *call, dunlin_error *error);
/* The length of the prompt that would be submitted, even if it would not fit. */
dunlin_status dn_chat_count_tokens(const dn_call *call, size_t *count, dunlin_error *error);

/* Nine letters and digits, which is all that Mistral's template takes. */
typedef struct {
    char text[10];
} dn_call_id;

dn_call_id dn_make_call_id(const dn_generation *generation, size_t choice_index, size_t call_index);

#endif
