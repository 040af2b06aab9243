/* Anthropic's requests. */
#ifndef DUNLIN_SERVER_AGENTS_MESSAGES_REQUEST_H
#define DUNLIN_SERVER_AGENTS_MESSAGES_REQUEST_H

#include "server/call.h"

dunlin_status dn_translate_messages(dn_call *call, dunlin_error *error);

#endif
