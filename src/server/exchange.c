#include "server/exchange.h"

#include "base/clock.h"
#include "base/log.h"
#include "server/bounds.h"
#include "server/connection.h"
#include "server/generation.h"
#include "server/routes.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* nginx's status for a client that left before its reply; only the log sees it. */
enum { CLIENT_LEFT = 499 };

typedef struct dn_exchange {
    dn_exchanges *all;
    struct evhttp_request *request;
    struct evhttp_connection *connection;
    dn_task *task; /* while the reply is being made */
    bool streaming, has_gap;

    double arrived_s;
    int status;
    char label[160], usage[96]; /* for the log */
    LIST_ENTRY(dn_exchange) link;
} exchange;

static const char *method_name(const struct evhttp_request *request)
{
    /* In the order of the bits of evhttp_cmd_type. */
    static const char *const names[] = {"GET",     "POST",  "HEAD",    "PUT",  "DELETE",
                                        "OPTIONS", "TRACE", "CONNECT", "PATCH"};
    for (size_t bit = 0; bit < DN_COUNT(names); bit++)
        if (evhttp_request_get_command(request) == 1U << bit)
            return names[bit];
    return "-";
}

static const char *path_of(const struct evhttp_request *request)
{
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *path = uri ? evhttp_uri_get_path(uri) : NULL;
    return path ? path : "";
}

static void write_label(exchange *x)
{
    char *peer;
    ev_uint16_t port;
    evhttp_connection_get_peer(x->connection, &peer, &port);
    snprintf(x->label, sizeof x->label, "%s %s %.80s", peer, method_name(x->request),
             path_of(x->request));
    for (char *c = x->label; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?';
}

static void end_exchange(exchange *x, int status)
{
    dn_log(DUNLIN_LOG_INFO, "%s %d%s %.3f s", x->label, status, x->usage, dn_now() - x->arrived_s);
    LIST_REMOVE(x, link);
    if (x->all->draining && LIST_EMPTY(&x->all->open))
        event_base_loopexit(x->all->runner.loop, NULL);
    free(x);
}

static void on_reply_written(struct evhttp_request *request, void *argument)
{
    (void)request;
    exchange *x = argument;
    evhttp_connection_set_closecb(x->connection, NULL, NULL);
    dn_connection_release(x->connection, &x->all->idle_timeout);
    end_exchange(x, x->status);
}

static void on_connection_closed(struct evhttp_connection *connection, void *argument)
{
    (void)connection;
    exchange *x = argument;
    if (x->task)
        dn_task_abandon(x->task);
    /* libevent detaches a request that is not fully answered, and leaves it to us. */
    if (!evhttp_request_get_connection(x->request))
        evhttp_request_free(x->request);
    end_exchange(x, CLIENT_LEFT);
}

static void add_header(const exchange *x, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(x->request), name, value);
}

static void free_text(const void *text, size_t length, void *unused)
{
    (void)length;
    (void)unused;
    free((void *)text);
}

/* Moves `text` to the request's output buffer, without a copy if it is large. */
static bool stage(const exchange *x, dn_buffer *text)
{
    struct evbuffer *output = evhttp_request_get_output_buffer(x->request);
    bool staged = !text->failed;
    if (staged && text->length > DN_MAX_UNSENT_BYTES) {
        staged = evbuffer_add_reference(output, text->data, text->length, free_text, NULL) == 0;
        if (staged)
            *text = (dn_buffer){0};
    } else if (staged && text->length > 0) {
        staged = evbuffer_add(output, text->data, text->length) == 0;
    }
    dn_buffer_truncate(text, 0);
    return staged;
}

/* Like end_stream, this may free the exchange. */
static void send_reply(exchange *x, int status, const char *content_type, dn_buffer *body)
{
    if (evhttp_request_get_command(x->request) == EVHTTP_REQ_HEAD)
        dn_buffer_truncate(body, 0);
    x->status = stage(x, body) ? status : 500;
    dn_buffer_free(body);
    add_header(x, "Content-Type", content_type ? content_type : "application/json");
    add_header(x, "X-Content-Type-Options", "nosniff");
    if (status == 429 || status == 503)
        add_header(x, "Retry-After", "1");
    if (x->all->draining)
        add_header(x, "Connection", "close");
    evhttp_send_reply(x->request, x->status, status == 429 ? "Too Many Requests" : NULL, NULL);
}

static void on_events_written(struct evhttp_connection *connection, void *argument)
{
    (void)connection;
    exchange *x = argument;
    if (x->task)
        dn_task_resume(x->task);
}

static void start_stream(exchange *x)
{
    /* An HTTP/1.0 stream can only end by closing, but libevent would honour keep-alive. */
    struct evkeyvalq *given = evhttp_request_get_input_headers(x->request);
    const char *connection = evhttp_find_header(given, "Connection");
    if (connection && strcasecmp(connection, "close") != 0)
        evhttp_remove_header(given, "Connection");
    add_header(x, "Content-Type", "text/event-stream; charset=utf-8");
    add_header(x, "Cache-Control", "no-cache");
    add_header(x, "X-Accel-Buffering", "no"); /* or nginx holds the tokens back */
    evhttp_send_reply_start(x->request, 200, NULL);
    x->streaming = true;
}

/* Says whether the client is keeping up. */
static bool write_events(exchange *x, dn_buffer *events)
{
    struct bufferevent *stream = evhttp_connection_get_bufferevent(x->connection);
    if (!x->streaming)
        start_stream(x);
    x->has_gap |= !stage(x, events);
    if (x->has_gap) { /* it must not look whole */
        bufferevent_trigger_event(stream, BEV_EVENT_ERROR, BEV_TRIG_DEFER_CALLBACKS);
        return false;
    }
    evhttp_send_reply_chunk_with_cb(x->request, evhttp_request_get_output_buffer(x->request),
                                    on_events_written, x);
    return evbuffer_get_length(bufferevent_get_output(stream)) < DN_MAX_UNSENT_BYTES;
}

static void end_stream(exchange *x, int status, dn_buffer *events)
{
    x->status = status;
    write_events(x, events);
    dn_buffer_free(events);
    if (!x->has_gap)
        evhttp_send_reply_end(x->request);
}

static void refuse(exchange *x, int status, const char *message)
{
    dn_refusal refusal = {.status = status};
    dn_error_set(&refusal.error, DUNLIN_ERROR_INVALID, NULL, "%s", message);
    dn_buffer body = {0};
    dn_write_refusal(&body, &refusal, x->streaming);
    if (x->streaming)
        end_stream(x, status, &body);
    else
        send_reply(x, status, NULL, &body);
}

static void note_usage(exchange *x, const dn_generation *generation)
{
    if (generation)
        snprintf(x->usage, sizeof x->usage, " prompt=%zu cached=%zu output=%zu",
                 generation->prompt_tokens, generation->cached_tokens, generation->output_tokens);
}

static bool send_events(void *owner, dn_call *call)
{
    note_usage(owner, call->generation);
    return write_events(owner, &call->reply);
}

static void finish(void *owner, dn_call *call)
{
    exchange *x = owner;
    int refused = call->refusal.status;
    x->task = NULL;
    note_usage(x, call->generation);
    /* A client's mistake may quote its text, so only the server's own failures are logged. */
    if (refused == 500)
        dn_log(DUNLIN_LOG_WARNING, "%s", call->refusal.error.message);
    if (call->streaming)
        end_stream(x, refused ? refused : 200, &call->reply);
    else
        send_reply(x, refused ? refused : 200, refused ? NULL : call->route->content_type,
                   &call->reply);
}

static void run_route(exchange *x, const dn_route *route)
{
    static const dn_task_callbacks callbacks = {send_events, finish};
    enum evhttp_cmd_type methods =
        route->fields ? EVHTTP_REQ_POST : EVHTTP_REQ_GET | EVHTTP_REQ_HEAD;
    if (!(evhttp_request_get_command(x->request) & methods)) {
        add_header(x, "Allow", route->fields ? "POST" : "GET, HEAD");
        refuse(x, 405, route->fields ? "this route takes POST" : "this route takes GET");
        return;
    }
    if (route->content_policy)
        add_header(x, "Content-Security-Policy", route->content_policy);
    x->task = dn_task_new(&x->all->runner, route, &callbacks, x);
    if (x->task)
        dn_task_start(x->task, evhttp_request_get_input_buffer(x->request), NULL);
    else
        refuse(x, 500, "out of memory");
}

static void answer(exchange *x)
{
    const dn_access *access = &x->all->access;
    const dn_route *route = dn_find_route(path_of(x->request));
    dn_buffer body = {0};
    if (!dn_access_admit_origin(access, x->request)) {
        refuse(x, 403, "pages of this origin may not call the server; see --allowed-origins");
    } else if (evhttp_request_get_command(x->request) == EVHTTP_REQ_OPTIONS) {
        send_reply(x, 200, "text/plain", &body);
    } else if (!(route && route->needs_no_key) && !dn_access_has_key(access, x->request)) {
        add_header(x, "WWW-Authenticate", "Bearer");
        dn_buffer_append_text(&body, "{\"error\":\"Unauthorized\"}");
        send_reply(x, 401, NULL, &body);
    } else if (x->all->draining) {
        refuse(x, 503, "the server is shutting down");
    } else if (!route) {
        refuse(x, 404, "there is no such route; OpenAI's clients need a base URL that ends in /v1");
    } else {
        run_route(x, route);
    }
}

void dn_exchange_begin(struct evhttp_request *request, void *exchanges)
{
    exchange *x = malloc(sizeof *x);
    if (!x) {
        evhttp_send_reply(request, 500, NULL, NULL);
        return;
    }
    *x = (exchange){
        .all = exchanges,
        .request = request,
        .connection = evhttp_request_get_connection(request),
        .arrived_s = dn_now(),
    };
    LIST_INSERT_HEAD(&x->all->open, x, link);
    write_label(x);
    evhttp_request_set_on_complete_cb(request, on_reply_written, x);
    evhttp_connection_set_closecb(x->connection, on_connection_closed, x);
    dn_connection_hold(x->connection, &x->all->idle_timeout);
    answer(x);
}

void dn_exchanges_cut_short(dn_exchanges *exchanges)
{
    for (exchange *x = LIST_FIRST(&exchanges->open), *next; x; x = next) {
        next = LIST_NEXT(x, link);
        if (x->task) {
            dn_task_abandon(x->task);
            x->task = NULL;
            refuse(x, 503, "the server shut down before this request finished");
        }
    }
}
