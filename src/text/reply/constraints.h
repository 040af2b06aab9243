/* Writes the structured_outputs that hold a model to its reply's format: free reasoning, and then
 * tool calls or a constrained answer. */
#ifndef DUNLIN_TEXT_REPLY_CONSTRAINTS_H
#define DUNLIN_TEXT_REPLY_CONSTRAINTS_H

#include "text/reply/formats.h"

typedef struct {
    const char *answer;     /* structured_outputs for the content, as JSON; NULL: any text */
    json_object *only_tool; /* the "function" of the one to call; NULL: any */
} dn_reply_demands;

/* Appends nothing if the model is free. */
void dn_write_constraint(const dn_reply_rules *rules, dn_reply_demands demands, dn_buffer *out);

#endif
