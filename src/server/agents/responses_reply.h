/* Replies of OpenAI's Responses API, and their events. */
#ifndef DUNLIN_SERVER_AGENTS_RESPONSES_REPLY_H
#define DUNLIN_SERVER_AGENTS_RESPONSES_REPLY_H

#include "server/generation/state.h"

extern const dn_reply_format dn_response_format;

/* Before submission: keeps what the reply repeats of the request, and what the store needs. */
dunlin_status dn_response_prepare(dn_call *call, dunlin_error *error);
dn_refusal_writer dn_response_write_refusal;

#endif
