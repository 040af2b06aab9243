/* The tool calls of a reply, and what every syntax reads them with. */
#ifndef DUNLIN_TEXT_REPLY_CALL_READER_H
#define DUNLIN_TEXT_REPLY_CALL_READER_H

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
