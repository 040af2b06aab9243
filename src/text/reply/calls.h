/* Reads the whole text of tool calls. */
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

/* Whether a request's tool may have this name, which every format can write. */
bool dn_is_tool_name(const char *name, size_t length);

/* `text` is what stands between the format's `begin` and `end`. Adds all its calls, or none if it
 * is malformed. In a format without an end, text may follow them: *used gets where they stop. */
bool dn_read_calls(const dn_reply_rules *rules, const char *text, size_t length, bool is_bare,
                   dn_tool_calls *calls, size_t *used);
/* The same for a call whose name stood elsewhere. */
bool dn_read_arguments(const char *name, size_t name_length, const char *text, size_t length,
                       dn_tool_calls *calls);

#endif
