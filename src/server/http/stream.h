/* A response of server-sent events, which are written as they come. */
#ifndef DUNLIN_SERVER_HTTP_STREAM_H
#define DUNLIN_SERVER_HTTP_STREAM_H

#include "base/buffer.h"
#include "server/http/connection.h"

typedef struct {
    dn_connection *connection;
    void (*on_caught_up)(void *owner); /* all events so far are with the socket */
    void *owner;

    dn_buffer events;
    size_t sent;
    bool ended;
    struct event *silence;
} dn_http_stream;

/* Starts a stream that has its first three members and is otherwise zero. NULL when out of memory.
 */
struct MHD_Response *dn_stream_start(dn_http_stream *stream, struct event_base *loop);
/* Empties `events` into the stream, and says whether the client is keeping up. */
bool dn_stream_write(dn_http_stream *stream, dn_buffer *events, bool are_last);
void dn_stream_free(dn_http_stream *stream);

#endif
