/* Splits a reply into reasoning, content and tool calls, as its text arrives. The result does not
 * depend on how the text was cut into pieces.
 *
 * A call is given out only once it is whole, so that a malformed one can still become content.
 * Whitespace beside a marker belongs to the marker. */
#ifndef DUNLIN_TEXT_REPLY_PARSER_H
#define DUNLIN_TEXT_REPLY_PARSER_H

#include "text/reply/calls.h"

typedef struct {
    /* These grow. Whoever takes the text empties the buffers. */
    dn_buffer reasoning, content;
    dn_tool_calls calls;

    const dn_reply_rules *rules;
    dn_reply_part part;
    dn_buffer held;   /* not yet judged */
    dn_buffer space;  /* whitespace that only more text would make part of it */
    dn_buffer callee; /* of a harmony message */
    bool trims, has_text, is_bare;
    size_t searched, attempts; /* of a call, for its end */
} dn_reply_parser;

/* The rules must outlive it. */
dn_reply_parser dn_reply_parser_start(const dn_reply_rules *rules);
void dn_reply_parser_push(dn_reply_parser *parser, const char *text, size_t length);
/* `cut_short` if the model had not finished. */
void dn_reply_parser_finish(dn_reply_parser *parser, bool cut_short);
/* Whether an allocation has. */
bool dn_reply_parser_failed(const dn_reply_parser *parser);
void dn_reply_parser_free(dn_reply_parser *parser);

#endif
