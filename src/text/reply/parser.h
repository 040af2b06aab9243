/* Splits a reply into reasoning, content and tool calls, as its text arrives. The result does not
 * depend on how the text was cut into pieces.
 *
 * A call is given out only once it is whole, so that a malformed one can still become content.
 * A marker counts only where its format puts it, and whitespace beside it then belongs to it. */
#ifndef DUNLIN_TEXT_REPLY_PARSER_H
#define DUNLIN_TEXT_REPLY_PARSER_H

#include "text/reply/parser_state.h"

/* The rules must outlive it. */
dn_reply_parser dn_reply_parser_start(const dn_reply_rules *rules);
void dn_reply_parser_push(dn_reply_parser *parser, const char *text, size_t length);
/* `cut_short` if the model had not finished. */
void dn_reply_parser_finish(dn_reply_parser *parser, bool cut_short);
/* Whether an allocation has. */
bool dn_reply_parser_failed(const dn_reply_parser *parser);
void dn_reply_parser_free(dn_reply_parser *parser);

#endif
