#include "server/http/stream.h"

#include "server/bounds.h"

#include <string.h>

enum { BLOCK_BYTES = 4096 };

static const struct timeval longest_silence = {DN_KEEP_ALIVE_S, 0};

static ssize_t read_events(void *argument, uint64_t position, char *out, size_t room)
{
    (void)position;
    dn_http_stream *stream = argument;
    dn_buffer *events = &stream->events;
    if (events->length > 0 && stream->sent == events->length) {
        dn_buffer_truncate(events, 0);
        stream->sent = 0;
        stream->on_caught_up(stream->owner);
    }
    if (events->failed) /* with a gap, it must not look whole */
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (events->length == 0 && stream->ended)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (events->length == 0)
        return dn_connection_wait(stream->connection) ? 0 : MHD_CONTENT_READER_END_WITH_ERROR;

    size_t unsent = events->length - stream->sent, count = unsent < room ? unsent : room;
    memcpy(out, events->data + stream->sent, count);
    stream->sent += count;
    dn_connection_note_progress(stream->connection);
    return (ssize_t)count;
}

/* Clients and proxies take a long silence for a dead connection. They skip a comment. */
static void break_silence(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    dn_http_stream *stream = argument;
    if (stream->ended || stream->events.length > 0)
        return;
    dn_buffer_append_text(&stream->events, ": keep-alive\n\n");
    dn_connection_wake(stream->connection);
}

struct MHD_Response *dn_stream_start(dn_http_stream *stream, struct event_base *loop)
{
    stream->silence = event_new(loop, -1, EV_PERSIST, break_silence, stream);
    if (!stream->silence || event_add(stream->silence, &longest_silence) != 0)
        return NULL;
    return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_events, stream,
                                             NULL);
}

bool dn_stream_write(dn_http_stream *stream, dn_buffer *events, bool are_last)
{
    if (events->length > 0) {
        dn_buffer_append(&stream->events, events->data, events->length);
        event_add(stream->silence, &longest_silence);
    }
    stream->events.failed |= events->failed;
    stream->ended = are_last;
    dn_buffer_truncate(events, 0);
    dn_connection_wake(stream->connection);
    return !stream->events.failed && stream->events.length < DN_MAX_UNSENT_BYTES;
}

void dn_stream_free(dn_http_stream *stream)
{
    if (stream->silence)
        event_free(stream->silence);
    dn_buffer_free(&stream->events);
}
