#include "server/http/server.h"

#include "base/file.h"
#include "base/log.h"
#include "server/http/exchange.h"

#include <event2/listener.h>
#include <signal.h>

enum { BACKLOG = 4096, LAST_WRITES_S = 1, ACCEPT_PAUSE_US = 100 * 1000 };

typedef struct {
    dn_exchanges exchanges;
    dn_connections *connections;
    struct evconnlistener *listener;
    struct event *terminate, *interrupt, *deadline;
    const dn_http_settings *settings;
} server;

static void stop_waiting(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    static const struct timeval last_writes = {LAST_WRITES_S, 0};
    server *self = argument;
    dn_exchanges_cut_short(&self->exchanges);
    event_base_loopexit(self->exchanges.runner.loop, &last_writes);
}

/* The listener stays, since a pause in accepting may still refer to it, but it stops listening. */
static void stop_listening(server *self)
{
    evconnlistener_disable(self->listener);
    evconnlistener_set_cb(self->listener, NULL, NULL);
    shutdown(evconnlistener_get_fd(self->listener), SHUT_RDWR);
}

static void on_signal(evutil_socket_t number, short what, void *argument)
{
    server *self = argument;
    struct timeval patience = {self->settings->shutdown_timeout_s, 0};
    /* Nobody could wake a sleeping model any more. */
    bool is_hopeless =
        self->exchanges.draining || dunlin_is_sleeping(self->exchanges.runner.service->model);
    self->exchanges.draining = true;
    stop_listening(self);
    if (LIST_EMPTY(&self->exchanges.answering))
        event_base_loopexit(self->exchanges.runner.loop, NULL);
    else if (is_hopeless || evtimer_add(self->deadline, &patience) != 0)
        stop_waiting(number, what, self);
    else
        dn_log(
            DUNLIN_LOG_INFO,
            "Shutting down: running requests have %d s to finish. A second signal ends them now.",
            self->settings->shutdown_timeout_s);
}

static void resume_accepting(evutil_socket_t fd, short what, void *listener)
{
    (void)fd;
    (void)what;
    evconnlistener_enable(listener);
}

/* Without a free descriptor accept() fails at once and for ever, so the loop would spin. */
static void pause_accepting(struct evconnlistener *listener, void *unused)
{
    (void)unused;
    static const struct timeval pause = {0, ACCEPT_PAUSE_US};
    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting,
                        listener, &pause) == 0)
        evconnlistener_disable(listener);
}

static void take_connection(struct evconnlistener *listener, evutil_socket_t fd,
                            struct sockaddr *peer, int size, void *connections)
{
    (void)listener;
    dn_connections_add(connections, fd, peer, (socklen_t)size);
}

static dunlin_status start_listening(server *self, dn_socket *bound, dunlin_error *error)
{
    self->listener =
        evconnlistener_new(self->exchanges.runner.loop, take_connection, self->connections,
                           LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, BACKLOG, bound->fd);
    if (!self->listener)
        return dn_fail_errno(error, "listen on", bound->address);
    bound->fd = -1;
    evconnlistener_set_error_cb(self->listener, pause_accepting);
    return DUNLIN_OK;
}

static dunlin_status run(server *self, dn_service *service, dn_socket *bound, dunlin_error *error)
{
    DN_TRY(dn_task_runner_open(&self->exchanges.runner, service, error));
    struct event_base *loop = self->exchanges.runner.loop;
    self->terminate = evsignal_new(loop, SIGTERM, on_signal, self);
    self->interrupt = evsignal_new(loop, SIGINT, on_signal, self);
    self->deadline = evtimer_new(loop, stop_waiting, self);
    if (!self->terminate || !self->interrupt || !self->deadline ||
        !dn_throttle_init(&self->exchanges.uploads.throttle, loop, &service->queued) ||
        evsignal_add(self->terminate, NULL) != 0 || evsignal_add(self->interrupt, NULL) != 0)
        return dn_fail_memory(error);

    dn_request_handlers handlers = dn_exchanges_handlers(&self->exchanges);
    dn_transport_settings transport = {self->settings->idle_timeout_s, bound->path != NULL,
                                       &self->settings->tls};
    DN_TRY(dn_connections_open(loop, &handlers, &transport, &self->connections, error));
    DN_TRY(start_listening(self, bound, error));
    dn_log(DUNLIN_LOG_INFO, "Serving %s at %s%s%s", service->name,
           transport.tls->certificate.data ? "https" : "http", bound->path ? "+unix:" : "://",
           bound->address);
    return event_base_dispatch(loop) < 0 ? dn_fail_errno(error, "run", "the event loop")
                                         : DUNLIN_OK;
}

dunlin_status dn_http_serve(dn_service *service, dn_socket *bound, const dn_http_settings *settings,
                            dunlin_error *error)
{
    server self = {
        .exchanges = {.access = settings->access,
                      .root_path = settings->root_path,
                      .sends_request_ids = settings->sends_request_ids,
                      .log = settings->log,
                      .uploads.body_limit = dn_max_body_bytes(service)},
        .settings = settings,
    };
    signal(SIGPIPE, SIG_IGN);
    dunlin_status status = run(&self, service, bound, error);

    dn_socket_remove_path(bound);
    if (self.listener)
        evconnlistener_free(self.listener);
    dn_connections_close(self.connections);
    dn_throttle_free(&self.exchanges.uploads.throttle);
    struct event *events[] = {self.terminate, self.interrupt, self.deadline};
    for (size_t i = 0; i < DN_COUNT(events); i++)
        if (events[i])
            event_free(events[i]);
    dn_task_runner_close(&self.exchanges.runner);
    return status;
}
