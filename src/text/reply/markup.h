/* Decides what stands at one place in a reply. It changes nothing in the parser but to add calls,
 * so that a verdict which more text could change can be taken back. */
#ifndef DUNLIN_TEXT_REPLY_MARKUP_H
#define DUNLIN_TEXT_REPLY_MARKUP_H

#include "text/reply/parser_state.h"

/* What the cursor has moved past. */
typedef enum {
    DN_PLAIN_TEXT,     /* also if it has not moved */
    DN_CHANGE_OF_PART, /* to `next` */
    DN_MESSAGE_START,  /* the same, for a harmony header */
    DN_CALLS,
    DN_BROKEN_OPENING, /* the markers before what is no whole call */
    DN_INNER_MARKER,
    DN_CLOSING,
    DN_CLOSING_OF_ALL,
    DN_FENCE_LEFT_OPEN,  /* nothing: calls follow, so the code has ended */
    DN_THOUGHT_LEFT_OPEN /* the same for a thought */
} dn_markup_kind;

typedef struct {
    dn_markup_kind kind;
    dn_reply_part next;
    bool is_closed; /* of calls */
    bool is_cut;    /* of a broken call: the rest of the reply is its text */
    dn_buffer aside;
} dn_markup;

/* A quick test that spares most bytes the next function. */
bool dn_may_start_markup(const dn_reply_parser *parser, int byte);
dn_markup dn_read_markup(dn_reply_parser *parser, dn_reply_cursor *in);

#endif
