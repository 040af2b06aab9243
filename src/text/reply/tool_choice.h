/* Which of a chat's tools its reply may or must call. */
#ifndef DUNLIN_TEXT_REPLY_TOOL_CHOICE_H
#define DUNLIN_TEXT_REPLY_TOOL_CHOICE_H

#include "text/reply/formats.h"

/* Checks the tools, and sets the rules' tools, must_call and only_these_tools. The chat owns the
 * list. *only_tool is the "function" of the one that is named, or stays as it is. */
dunlin_status dn_read_tool_choice(const json_object *chat, bool *may_call, dn_reply_rules *rules,
                                  json_object **only_tool, dunlin_error *error);

#endif
