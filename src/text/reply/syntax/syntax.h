/* What stands between a call's markers, in each dn_call_syntax. After false, the cursor and the
 * calls are anywhere. */
#ifndef DUNLIN_TEXT_REPLY_SYNTAX_SYNTAX_H
#define DUNLIN_TEXT_REPLY_SYNTAX_SYNTAX_H

#include "text/reply/calls.h"
#include "text/reply/literals.h"

bool dn_read_object_calls(dn_call_reader *reader);
bool dn_read_named_call(dn_call_reader *reader);
bool dn_read_paired_call(dn_call_reader *reader);
bool dn_read_python_calls(dn_call_reader *reader);
/* Takes a harmony header, and the arguments if it is a call's. *next is the part that follows. */
bool dn_read_message_start(dn_call_reader *reader, dn_reply_part now, dn_reply_part *next);

/* The request's tool of this name, or NULL. */
json_object *dn_note_callee(dn_call_reader *reader, dn_text_span name);
/* Takes an object, or a string that holds one, and appends the object. */
bool dn_read_arguments(dn_reply_cursor *in, dn_buffer *out);
/* Frees `arguments`, which may be empty. `id` may be too. */
bool dn_add_call(dn_call_reader *reader, dn_text_span name, dn_buffer *arguments, dn_text_span id);
/* Frees `arguments`, and gives false. */
bool dn_abandon_call(dn_call_reader *reader, dn_buffer *arguments);
/* Whether a closing marker comes next. */
bool dn_sees_closing(const dn_call_reader *reader);
/* Whether the model stops here, or begins another call. */
bool dn_sees_call_over(const dn_call_reader *reader);

#endif
