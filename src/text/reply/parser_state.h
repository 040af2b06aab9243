/* What a reply's parser has found so far. */
#ifndef DUNLIN_TEXT_REPLY_PARSER_STATE_H
#define DUNLIN_TEXT_REPLY_PARSER_STATE_H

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

#endif
