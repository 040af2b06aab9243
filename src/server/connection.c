#include "server/connection.h"

#include "base/log.h"
#include "server/bounds.h"
#include "server/call.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_PAGE_BYTES = 1024, LINGER_S = 5, WRITE_BYTES = 1 << 20 };

/* A process has one server. The buffers' callbacks have no other place to find this. */
static size_t body_limit;

/* Closing a socket with unread input resets it, and a client still sending would lose the reply.
 * So a second descriptor outlives libevent's, and drops input until the client stops. */
static void linger(evutil_socket_t fd, short what, void *loop)
{
    static const struct timeval patience = {LINGER_S, 0};
    char dropped[1 << 16];
    ssize_t count = what & EV_TIMEOUT ? 0 : recv(fd, dropped, sizeof dropped, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN) ||
        event_base_once(loop, fd, EV_READ, linger, loop, &patience) != 0)
        close(fd);
}

static void write_refusal(struct evbuffer *output, int status)
{
    dn_refusal refusal = {.status = status == 413 ? 413 : 400};
    if (status == 413)
        dn_error_set(
            &refusal.error, DUNLIN_ERROR_INVALID, NULL,
            "the request's body is larger than the limit of %zu MiB, or its chunks are malformed",
            body_limit >> 20);
    else
        dn_error_set(&refusal.error, DUNLIN_ERROR_INVALID, NULL,
                     "the request is not valid HTTP, or its headers pass the limit of %d KiB",
                     DN_MAX_HEADER_BYTES >> 10);
    dn_buffer body = {0};
    dn_write_refusal(&body, &refusal, false);
    evbuffer_add_printf(output,
                        "HTTP/1.1 %d %s\r\nContent-Type: application/json\r\nConnection: close\r\n"
                        "Content-Length: %zu\r\n\r\n%s",
                        refusal.status, status == 413 ? "Request Entity Too Large" : "Bad Request",
                        body.length, body.data ? body.data : "");
    dn_buffer_free(&body);
    dn_log(DUNLIN_LOG_INFO, "- - - %d %s", refusal.status, refusal.error.message);
}

/* libevent refuses with a page of HTML and offers no hook, so the page is swapped while it is still
 * in the output buffer. No reply of ours ends as that page does. */
static void replace_error_page(struct evbuffer *output, const struct evbuffer_cb_info *change,
                               void *argument)
{
    static const char ending[] = "</BODY></HTML>\n", start[] = "HTTP/1.1 ";
    size_t length = evbuffer_get_length(output);
    if (change->n_added < strlen(ending) || length >= MAX_PAGE_BYTES)
        return;
    char page[MAX_PAGE_BYTES] = "";
    evbuffer_unfreeze(output, 1); /* a bufferevent keeps the front of its output frozen */
    if (evbuffer_copyout(output, page, length) == (ev_ssize_t)length &&
        strcmp(page + length - strlen(ending), ending) == 0) {
        evbuffer_drain(output, length);
        write_refusal(output, (int)strtol(page + strlen(start), NULL, 10));
        struct bufferevent *stream = argument;
        int fd = fcntl(bufferevent_getfd(stream), F_DUPFD_CLOEXEC, 0);
        if (fd >= 0)
            linger(fd, EV_READ, bufferevent_get_base(stream));
    }
    evbuffer_freeze(output, 1);
}

/* libevent buffers without limit a chunk's size line, and what comes during a reply. A watermark
 * for reading would make it spin, so a client that sends more than any request is dropped. */
static void bound_input(struct evbuffer *input, const struct evbuffer_cb_info *change,
                        void *argument)
{
    struct bufferevent *stream = argument;
    if (change->n_added > 0 && evbuffer_get_length(input) > body_limit + DN_MAX_HEADER_BYTES) {
        bufferevent_disable(stream, EV_READ);
        bufferevent_trigger_event(stream, BEV_EVENT_READING | BEV_EVENT_EOF,
                                  BEV_TRIG_DEFER_CALLBACKS);
    }
}

static struct bufferevent *new_connection(struct event_base *loop, void *unused)
{
    (void)unused;
    struct bufferevent *stream = bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!stream)
        return NULL;
    bufferevent_set_max_single_write(stream, WRITE_BYTES);
    if (evbuffer_add_cb(bufferevent_get_output(stream), replace_error_page, stream) &&
        evbuffer_add_cb(bufferevent_get_input(stream), bound_input, stream))
        return stream;
    bufferevent_free(stream);
    return NULL;
}

void dn_connections_configure(struct evhttp *http, size_t max_body_bytes,
                              const struct timeval *idle)
{
    body_limit = max_body_bytes;
    evhttp_set_max_body_size(http, (ev_ssize_t)max_body_bytes);
    evhttp_set_max_headers_size(http, DN_MAX_HEADER_BYTES);
    evhttp_set_timeout_tv(http, idle);
    evhttp_set_bevcb(http, new_connection, NULL);
}

void dn_connection_hold(struct evhttp_connection *connection, const struct timeval *idle)
{
    struct bufferevent *stream = evhttp_connection_get_bufferevent(connection);
    bufferevent_data_cb on_written;
    bufferevent_event_cb on_event;
    void *argument;
    /* libevent's reader ends the process if a pipelined request reaches it during a reply. */
    bufferevent_getcb(stream, NULL, &on_written, &on_event, &argument);
    bufferevent_setcb(stream, NULL, on_written, on_event, argument);
    bufferevent_set_timeouts(stream, NULL, idle);
    bufferevent_enable(stream, EV_READ);
}

void dn_connection_release(struct evhttp_connection *connection, const struct timeval *idle)
{
    bufferevent_set_timeouts(evhttp_connection_get_bufferevent(connection), idle, idle);
}
