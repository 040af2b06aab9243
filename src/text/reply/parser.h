/* Splits a reply into reasoning, content and tool calls, as its text arrives. The result does not
 * depend on how the text was cut into pieces.
 *
 * A call is given out only once it is whole, so that a malformed one can still become content.
 * A marker counts only where its format puts it, and whitespace beside it then belongs to it. */
#ifndef DUNLIN_TEXT_REPLY_PARSER_H
#define DUNLIN_TEXT_REPLY_PARSER_H

#include "text/reply/calls.h"

/* What the text so far says about the next byte. */
typedef struct {
    char last, before_last;
    bool line_has_text;
    size_t line_ticks; /* the backticks that the line consists of so far */
    bool in_fence;
} dn_text_context;

typedef struct {
    /* These grow. Whoever takes the text empties the buffers. */
    dn_buffer reasoning, content;
    dn_tool_calls calls;

    const dn_reply_rules *rules;
    dn_reply_part part;
    dn_buffer held;  /* not yet judged */
    dn_buffer space; /* whitespace that only more text would make part of it */
    dn_text_context context;
    bool has_begun, has_thought, has_text;
    bool left_thought_open;
    bool trims, follows_marker;
    bool in_call, in_section; /* their closing markers are still to come */

    /* These keep the time linear. All count bytes. */
    size_t judged, reread;
    size_t wanted;      /* to be held before the next attempt */
    size_t plain_until; /* nothing before this is a marker */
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
