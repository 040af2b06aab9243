#include "server/http/exchange.h"

#include "base/clock.h"
#include "base/words.h"
#include "server/http/stream.h"
#include "server/routes/routes.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct dn_exchange {
    dn_exchanges *all;
    struct MHD_Connection *http;
    dn_connection *connection;
    const dn_route *route;
    dn_refusal_writer *write_refusal; /* NULL is the usual one */
    dn_target target;
    bool is_bare_root; /* the path is the prefix, without a slash after it */
    size_t key;
    dn_upload upload;
    size_t received;

    bool answering;
    dn_task *task; /* while the reply is being made */
    dn_http_stream stream;
    bool streaming;
    int stream_failure;            /* the status in its last event */
    int status;                    /* set with the response */
    struct MHD_Response *response; /* until it is queued; NULL if there was no memory for it */

    double arrived_s;
    dn_request_record record;
    LIST_ENTRY(dn_exchange) link;
} exchange;

static void add_header(const exchange *x, const char *name, const char *value)
{
    if (x->response)
        MHD_add_response_header(x->response, name, value);
}

static void respond(exchange *x, int status, const char *content_type,
                    struct MHD_Response *response)
{
    x->status = response ? status : 500;
    x->response = response;
    add_header(x, "Content-Type", content_type ? content_type : "application/json");
    add_header(x, "X-Content-Type-Options", "nosniff");
    if (x->all->sends_request_ids)
        add_header(x, "X-Request-Id", x->record.id.text);
    if (x->route && x->route->content_policy)
        add_header(x, "Content-Security-Policy", x->route->content_policy);
    if (status == 429 || status == 503)
        add_header(x, "Retry-After", "1");
    if (x->all->draining)
        add_header(x, "Connection", "close");
    if (response)
        dn_access_add_headers(&x->all->access, x->http, response);
    dn_connection_wake(x->connection);
}

/* Takes over the body. */
static void send_whole(exchange *x, int status, const char *content_type, dn_buffer *body)
{
    struct MHD_Response *response = NULL;
    if (!body->failed)
        response =
            MHD_create_response_from_buffer_with_free_callback(body->length, body->data, free);
    if (response)
        *body = (dn_buffer){0};
    dn_buffer_free(body);
    respond(x, status, content_type, response);
}

static void resume_task(void *owner)
{
    exchange *x = owner;
    if (x->task)
        dn_task_resume(x->task);
}

static void start_stream(exchange *x)
{
    x->stream =
        (dn_http_stream){.connection = x->connection, .on_caught_up = resume_task, .owner = x};
    respond(x, 200, "text/event-stream; charset=utf-8",
            dn_stream_start(&x->stream, x->all->runner.loop));
    add_header(x, "Cache-Control", "no-cache");
    add_header(x, "X-Accel-Buffering", "no"); /* or nginx holds the tokens back */
    x->streaming = x->response != NULL;
}

static bool write_events(exchange *x, dn_buffer *events, bool are_last)
{
    if (!x->status)
        start_stream(x);
    return x->streaming && dn_stream_write(&x->stream, events, are_last);
}

static dn_refusal refusal_of(int status, const char *message)
{
    dn_refusal refusal = {.status = status};
    dn_error_set(&refusal.error, DUNLIN_ERROR_INVALID, NULL, "%s", message);
    return refusal;
}

static void note_reason(exchange *x, const char *reason)
{
    free(x->record.reason);
    x->record.reason = strdup(reason);
}

static void refuse(exchange *x, int status, const char *message)
{
    note_reason(x, message);
    dn_refusal refusal = refusal_of(status, message);
    dn_buffer body = {0};
    if (x->write_refusal)
        x->write_refusal(&body, &refusal, NULL);
    else if (status == 401) /* as vLLM has it */
        dn_buffer_append_text(&body, "{\"error\":\"Unauthorized\"}");
    else
        dn_write_refusal(&body, &refusal, NULL);
    send_whole(x, status, NULL, &body);
}

static void note_call(exchange *x, const dn_call *call)
{
    x->record.id = call->id;
    x->record.usage = dn_call_usage(call);
    if (call->refusal.status)
        note_reason(x, call->refusal.error.message);
}

static void abandon_task(exchange *x)
{
    const dn_call *call = dn_task_call(x->task);
    if (call)
        note_call(x, call);
    dn_task_abandon(x->task);
    x->task = NULL;
}

static bool send_events(void *owner, dn_call *call)
{
    note_call(owner, call);
    return write_events(owner, &call->reply, false);
}

static void finish(void *owner, dn_call *call)
{
    exchange *x = owner;
    int refused = call->refusal.status;
    x->task = NULL;
    note_call(x, call);
    if (call->streaming) {
        write_events(x, &call->reply, true);
        x->stream_failure = refused;
    } else {
        send_whole(x, refused ? refused : 200, refused ? NULL : call->route->content_type,
                   &call->reply);
    }
}

static void refuse_body(exchange *x, int status)
{
    char too_large[80];
    snprintf(too_large, sizeof too_large, "the request's body is larger than the limit of %zu MiB",
             x->all->uploads.body_limit >> 20);
    refuse(x, status,
           status == 413   ? too_large
           : status == 429 ? "the server has its limit of request bodies to read; try again shortly"
                           : "out of memory");
}

static void refuse_if_draining(exchange *x)
{
    if (!x->status && x->all->draining)
        refuse(x, 503, "the server is shutting down");
}

static uint64_t declared_length(const exchange *x)
{
    const char *length = dn_request_header(x->http, "Content-Length");
    return length ? strtoull(length, NULL, 10) : 0;
}

static const char *methods_of(const dn_route *route)
{
    return route->fields         ? "POST"
           : route->takes_delete ? "GET, HEAD, DELETE"
           : route->takes_post   ? "GET, HEAD, POST"
                                 : "GET, HEAD";
}

static bool takes_method(const dn_route *route, const char *method)
{
    return dn_among(route->fields ? "POST" : "GET|HEAD", method) ||
           (route->takes_delete && strcmp(method, "DELETE") == 0) ||
           (route->takes_post && strcmp(method, "POST") == 0);
}

static void refuse_method(exchange *x)
{
    char message[64];
    snprintf(message, sizeof message, "this route takes %s", methods_of(x->route));
    refuse(x, 405, message);
    add_header(x, "Allow", methods_of(x->route));
}

static void refuse_path(exchange *x)
{
    const char *path = x->target.path;
    char longer[256];
    snprintf(longer, sizeof longer, "/v1%s", path);
    bool has_prefix = strncmp(path, "/v1/", 4) == 0 && path[4];
    refuse(x, 404,
           dn_find_route(longer)
               ? "there is no such route; the client needs a base URL that ends in /v1"
           : has_prefix && dn_find_route(path + 3)
               ? "there is no such route; the client needs a base URL that does not end in /v1"
               : "there is no such route");
}

/* The page's links are relative, so its address must end in a slash. So is this one, which keeps
 * whatever a proxy has put before the path. */
static void redirect_to_page(exchange *x)
{
    char *location = dn_format(".%s/", strrchr(x->target.path, '/'));
    dn_buffer body = {.failed = !location};
    send_whole(x, 307, "text/plain", &body);
    add_header(x, "Location", location);
    free(location);
}

/* Responds to a request that needs no more than its headers to be turned away. */
static void screen(exchange *x, const char *method)
{
    const dn_access *access = &x->all->access;
    const char *coding = dn_request_header(x->http, "Transfer-Encoding");
    dn_buffer body = {0};
    if (!dn_access_allows_origin(access, x->http)) {
        refuse(x, 403, "pages of this origin may not call the server; see --allowed-origins");
    } else if (strcmp(method, "OPTIONS") == 0) {
        send_whole(x, 200, "text/plain", &body);
    } else if (!(x->route && x->route->needs_no_key) &&
               !dn_access_has_key(access, x->http, &x->key)) {
        refuse(x, 401, "the request has no valid API key");
        add_header(x, "WWW-Authenticate", "Bearer");
    } else if (!x->route) {
        refuse_path(x);
    } else if (!takes_method(x->route, method)) {
        refuse_method(x);
    } else if (x->is_bare_root) {
        redirect_to_page(x);
    } else if (coding && strcasecmp(coding, "chunked") != 0) {
        refuse(x, 400, "Transfer-Encoding must be chunked");
    } else if (declared_length(x) > x->all->uploads.body_limit) {
        refuse_body(x, 413);
    }
    refuse_if_draining(x);
}

static void run_route(exchange *x)
{
    static const dn_task_callbacks callbacks = {send_events, finish};
    x->task = dn_task_new(&x->all->runner, x->route, &callbacks, x);
    if (!x->task) {
        refuse(x, 500, "out of memory");
        return;
    }
    dn_buffer text = dn_upload_take(&x->all->uploads, &x->upload);
    dn_task_set_origin(x->task, x->key, x->target, &x->record.id);
    dn_task_start(x->task, &text, NULL);
}

static void begin_answer(exchange *x)
{
    x->answering = true;
    x->arrived_s = dn_now();
    LIST_INSERT_HEAD(&x->all->answering, x, link);
    if (x->upload.refusal)
        refuse_body(x, x->upload.refusal);
    refuse_if_draining(x);
    if (!x->status)
        run_route(x);
}

/* A request's target may be a whole URL. */
static const char *path_of(const char *target)
{
    const char *scheme_end = target[0] == '/' ? NULL : strstr(target, "://");
    return scheme_end ? strchrnul(scheme_end + 3, '/') : target;
}

/* A proxy may pass the prefix on or strip it, so paths count with and without. */
static const char *within_root(const char *root, const char *path)
{
    if (!root || dn_find_route(path))
        return path;
    root += strspn(root, "/");
    size_t length = strlen(root);
    while (length > 0 && root[length - 1] == '/')
        length--;
    bool is_within = path[0] == '/' && strncmp(path + 1, root, length) == 0 &&
                     (path[length + 1] == '/' || !path[length + 1]);
    return is_within ? path + length + 1 : path;
}

static void copy_word(char *word, size_t size, const char *text)
{
    snprintf(word, size, "%s", text);
    for (char *c = word; *c; c++)
        if (*c <= ' ' || *c > '~')
            *c = '?';
}

static void begin_record(exchange *x, const char *method, const char *path)
{
    dn_request_record *record = &x->record;
    *record = (dn_request_record){.id = dn_request_id_draw(), .client = "-"};
    const char *id = dn_request_header(x->http, "X-Request-Id");
    dn_request_id_offer(&record->id, id, id ? strlen(id) : 0);
    getnameinfo(MHD_get_connection_info(x->http, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
                sizeof(struct sockaddr_in6), record->client, sizeof record->client, NULL, 0,
                NI_NUMERICHOST);
    copy_word(record->method, sizeof record->method, method);
    copy_word(record->path, sizeof record->path, path);
}

static void end_record(exchange *x, bool was_delivered)
{
    dn_request_record *record = &x->record;
    record->status = !was_delivered      ? DN_CLIENT_LEFT
                     : x->stream_failure ? x->stream_failure
                                         : x->status;
    record->seconds = dn_now() - x->arrived_s;
    x->all->log(record);
    free(record->reason);
    if (x->route && x->route->is_probe)
        return;
    dn_http_handler handler = {"none"};
    if (x->route)
        handler = (dn_http_handler){x->route->path, x->route->argument};
    dn_metrics_count_request(&x->all->runner.service->metrics, handler, record->method,
                             record->status, record->seconds);
}

typedef struct {
    const char *key, *value;
    size_t to_pass;
} query_search;

static enum MHD_Result match_argument(void *context, enum MHD_ValueKind kind, const char *key,
                                      const char *value)
{
    (void)kind;
    query_search *search = context;
    if (!value || strcasecmp(key, search->key) != 0 || search->to_pass-- > 0)
        return MHD_YES;
    search->value = value;
    return MHD_NO;
}

static const char *read_query(void *http, const char *key, size_t index)
{
    query_search search = {key, .to_pass = index};
    MHD_get_connection_values(http, MHD_GET_ARGUMENT_KIND, match_argument, &search);
    return search.value;
}

static exchange *new_exchange(dn_exchanges *all, struct MHD_Connection *http, const char *method,
                              const char *path)
{
    dn_connection *connection = dn_connection_of(http);
    exchange *x = connection ? malloc(sizeof *x) : NULL;
    if (!x)
        return NULL;
    const char *within = within_root(all->root_path, path);
    bool is_bare_root = *path && !*within;
    path = is_bare_root ? path : within;
    *x = (exchange){
        .all = all,
        .http = http,
        .connection = connection,
        .route = is_bare_root ? &dn_route_page : dn_find_route(path),
        .write_refusal = dn_find_refusal_writer(path),
        .target = {path, strcmp(method, "DELETE") == 0, read_query, http},
        .is_bare_root = is_bare_root,
        .arrived_s = dn_now(),
    };
    begin_record(x, method, path);
    return x;
}

/* Takes over the response. NULL is one that there was no memory for. */
static enum MHD_Result queue(struct MHD_Connection *http, int status, struct MHD_Response *response)
{
    if (!response)
        response = MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT);
    enum MHD_Result queued = MHD_queue_response(http, (unsigned)status, response);
    MHD_destroy_response(response);
    return queued;
}

/* Called after the headers, for each piece of the body, after the body, and after each wait. */
static enum MHD_Result advance(void *exchanges, struct MHD_Connection *http, const char *target,
                               const char *method, const char *version, const char *piece,
                               size_t *piece_length, void **context)
{
    (void)version;
    exchange *x = *context;
    if (!x) {
        x = *context = new_exchange(exchanges, http, method, path_of(target));
        if (!x)
            return queue(http, 500, NULL);
        screen(x, method);
        /* To respond now closes the connection, which is worth it only to be spared a body. */
        bool has_body = declared_length(x) > 0 || dn_request_header(http, "Transfer-Encoding");
        if (!has_body || (!x->status && x->route->fields))
            return MHD_YES;
    } else if (*piece_length > 0) {
        dn_upload_append(&x->all->uploads, &x->upload, piece, *piece_length,
                         x->all->runner.unread_bytes);
        dn_connection_note_progress(x->connection);
        x->received += *piece_length;
        if (x->received > DN_BYTES_PER_BEAT)
            dn_connection_throttle(x->connection, *piece_length);
        *piece_length = 0;
        return MHD_YES;
    }
    dn_connection_note_progress(x->connection);
    if (!x->answering)
        begin_answer(x);
    if (!x->status)
        return dn_connection_wait(x->connection) ? MHD_YES : MHD_NO;
    struct MHD_Response *response = x->response;
    x->response = NULL;
    return queue(http, x->status, response);
}

static void end(void *exchanges, struct MHD_Connection *http, void **context,
                enum MHD_RequestTerminationCode cause)
{
    (void)http;
    dn_exchanges *all = exchanges;
    exchange *x = *context;
    if (!x)
        return;
    if (x->task)
        abandon_task(x);
    end_record(x, cause == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    if (x->response)
        MHD_destroy_response(x->response);
    dn_stream_free(&x->stream);
    dn_upload_free(&all->uploads, &x->upload);
    if (x->answering)
        LIST_REMOVE(x, link);
    if (all->draining && LIST_EMPTY(&all->answering))
        event_base_loopexit(all->runner.loop, NULL);
    free(x);
}

dn_request_handlers dn_exchanges_handlers(dn_exchanges *exchanges)
{
    return (dn_request_handlers){advance, end, exchanges, &exchanges->uploads.throttle};
}

void dn_exchanges_cut_short(dn_exchanges *exchanges)
{
    dn_refusal refusal = refusal_of(503, "the server shut down before this request finished");
    for (exchange *x = LIST_FIRST(&exchanges->answering); x; x = LIST_NEXT(x, link)) {
        if (x->task && x->status) {
            dn_task_fail(x->task, &refusal);
        } else if (x->task) {
            abandon_task(x);
            refuse(x, refusal.status, refusal.error.message);
        }
    }
}
