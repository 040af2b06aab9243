/* What stands between a call's markers, in each dn_call_syntax. After false, the cursor and the
 * calls are anywhere. */
#ifndef DUNLIN_TEXT_REPLY_SYNTAX_SYNTAX_H
#define DUNLIN_TEXT_REPLY_SYNTAX_SYNTAX_H

#include "text/reply/call_reader.h"
#include "text/reply/literals.h"

bool dn_read_object_calls(dn_call_reader *reader);
bool dn_read_named_call(dn_call_reader *reader);
bool dn_read_paired_call(dn_call_reader *reader);
bool dn_read_fields_call(dn_call_reader *reader);
bool dn_read_python_calls(dn_call_reader *reader);
/* Takes a harmony header, and the arguments if it is a call's. *next is the part that follows. */
bool dn_read_message_start(dn_call_reader *reader, dn_reply_part now, dn_reply_part *next);

#endif
