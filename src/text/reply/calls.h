/* Reads tool calls, with the markers around them. */
#ifndef DUNLIN_TEXT_REPLY_CALLS_H
#define DUNLIN_TEXT_REPLY_CALLS_H

#include "text/reply/call_reader.h"

/* Whether a call can start with this byte, at the start of a word. */
bool dn_may_start_call(const dn_reply_rules *rules, int byte);
/* Adds the calls that stand at the cursor and moves past them, or does neither. */
bool dn_read_calls(dn_call_reader *reader);

#endif
