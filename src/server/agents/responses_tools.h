/* The tools of a Responses request, as the functions of a chat. One in a namespace is called
 * NAMESPACE__NAME, as in vLLM. A custom tool takes its text as the one argument DN_CUSTOM_INPUT. */
#ifndef DUNLIN_SERVER_AGENTS_RESPONSES_TOOLS_H
#define DUNLIN_SERVER_AGENTS_RESPONSES_TOOLS_H

#include "server/agents/translation.h"

#define DN_CUSTOM_INPUT "input"
/* The member of call->given that leads from each function's name back to its tool's "type", "name"
 * and "namespace". */
#define DN_CALLEES "callees"

void dn_read_response_tools(dn_translation *in);
/* The function's name for a call or a choice, to release. */
json_object *dn_function_name(dn_translation *in, const json_object *named);

#endif
