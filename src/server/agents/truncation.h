/* `truncation: "auto"`. Cutting tokens would take the instructions and the tools first, so the
 * oldest messages go instead. */
#ifndef DUNLIN_SERVER_AGENTS_TRUNCATION_H
#define DUNLIN_SERVER_AGENTS_TRUNCATION_H

#include "server/call.h"

/* If the request asks for it, shortens the messages of call->body until the answer has room. */
dunlin_status dn_truncate_conversation(dn_call *call, dunlin_error *error);

#endif
