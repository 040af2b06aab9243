/* Reads text that may still grow. A cursor records how far it has looked, so its user knows whether
 * more text could change a verdict. */
#ifndef DUNLIN_TEXT_REPLY_CURSOR_H
#define DUNLIN_TEXT_REPLY_CURSOR_H

#include "base/span.h"

enum { DN_LONGEST_TOOL_NAME = 256 };

typedef enum { DN_MORE_TO_COME, DN_FINISHED, DN_CUT_SHORT } dn_reply_state;

typedef struct {
    const char *text;
    size_t length, at;
    size_t seen; /* bytes; one more than the length, once it has looked for more */
    dn_reply_state progress;
} dn_reply_cursor;

/* The next byte, or -1 at the end. */
static inline int dn_peek(dn_reply_cursor *in)
{
    in->seen = in->at < in->seen ? in->seen : in->at + 1;
    return in->at < in->length ? (unsigned char)in->text[in->at] : -1;
}

static inline bool dn_ran_out(const dn_reply_cursor *in)
{
    return in->seen > in->length;
}

static inline dn_text_span dn_taken_since(const dn_reply_cursor *in, size_t start)
{
    return (dn_text_span){in->text + start, in->at - start};
}

bool dn_spells(dn_text_span span, const char *text);
/* Whether it is one of `bytes`, as neither -1 nor NUL is. */
bool dn_is_one_of(int byte, const char *bytes);
bool dn_is_name_byte(int byte);

void dn_skip_space(dn_reply_cursor *in);
/* Takes `text`, with any whitespace in place of its own and before it. NULL and "" never come. */
bool dn_take(dn_reply_cursor *in, const char *text);
/* Takes as much of `text` as came before the reply was cut short. */
bool dn_take_cut(dn_reply_cursor *in, const char *text);
/* Takes what a tool's name may consist of, which may be nothing. */
dn_text_span dn_take_name(dn_reply_cursor *in);

/* These only look, past whitespace. */
bool dn_sees(dn_reply_cursor *in, const char *text);
bool dn_sees_end(dn_reply_cursor *in);
bool dn_sees_line_break(dn_reply_cursor *in);
/* The end, where the model chose to stop. */
bool dn_sees_finish(dn_reply_cursor *in);

#endif
