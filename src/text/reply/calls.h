/* Reads tool calls, with the markers around them. */
#ifndef DUNLIN_TEXT_REPLY_CALLS_H
#define DUNLIN_TEXT_REPLY_CALLS_H

#include "text/reply/formats.h"

typedef struct {
    char *name;
    char *arguments; /* a JSON object */
    char *id;        /* the model's own, or NULL */
} dn_tool_call;

typedef struct {
    dn_tool_call *items;
    size_t count, capacity;
    bool failed; /* to allocate */
} dn_tool_calls;

void dn_tool_calls_truncate(dn_tool_calls *calls, size_t count);

/* One attempt. The first six members are given, and the rest start from zero. */
typedef struct {
    const dn_reply_rules *rules;
    dn_reply_cursor *in;
    dn_tool_calls *calls;
    bool starts_answer, starts_line, follows_open_thought;

    dn_buffer aside; /* what stood in a call and is no part of it; to be freed */
    size_t opening;  /* where its opening markers end; 0 without any */
    bool is_closed;
    bool names_a_tool; /* of the request's */
    bool has_markers;  /* inside it, which prose would not have */
    bool is_spelt_out; /* as an object with a name and arguments, and nothing else */
    bool may_go_on;    /* only a closing marker would tell that all its arguments came */
} dn_call_reader;

/* Whether a call can start with this byte, at the start of a word. */
bool dn_may_start_call(const dn_reply_rules *rules, int byte);
/* Adds the calls that stand at the cursor and moves past them, or does neither. */
bool dn_read_calls(dn_call_reader *reader);

#endif
