/* Requests of OpenAI's Responses API. */
#ifndef DUNLIN_SERVER_AGENTS_RESPONSES_REQUEST_H
#define DUNLIN_SERVER_AGENTS_RESPONSES_REQUEST_H

#include "server/call.h"

dunlin_status dn_translate_responses(dn_call *call, dunlin_error *error);

#endif
