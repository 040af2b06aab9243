/* Takes a call through its route and its generation, to its end. */
#ifndef DUNLIN_SERVER_LIFECYCLE_H
#define DUNLIN_SERVER_LIFECYCLE_H

#include "server/call.h"

/* Runs the route, on call->body if that is set and else on `text`. A POST route may take a while,
 * since it renders and tokenises. Afterwards the call is done, has a generation to advance, or
 * lacks media. */
void dn_call_start(dn_call *call, const char *text, size_t length);
/* For a call that lacks media: waits for them, or fails the call. */
void dn_call_fetch(dn_call *call);
/* Runs the route of a call that now has its media. */
void dn_call_continue(dn_call *call);
/* Undoes a start from text. The call keeps its place in the queue. */
void dn_call_rewind(dn_call *call);
/* Of a call that has started and is not done: the model's requests, which are NULL once read. */
size_t dn_call_request_count(const dn_call *call);
dunlin_request *dn_call_open_request(const dn_call *call, size_t index);
/* Takes some of the waiting outputs of one prompt into the reply. Never waits. */
void dn_call_advance(dn_call *call, size_t prompt);

typedef struct {
    bool has_run; /* the model */
    size_t prompt, cached, output;
} dn_token_usage;

dn_token_usage dn_call_usage(const dn_call *call);
void dn_call_free(dn_call *call);

#endif
