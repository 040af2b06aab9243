#include "server/http/connection.h"

#include "base/file.h"
#include "server/bounds.h"
#include "server/http/linger.h"
#include "server/http/traffic.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <unistd.h>

enum { CHECKS_PER_TIMEOUT = 4, LAST_REPLY_US = 100 * 1000, EVENTS_PER_TURN = 64 };
enum { TURNS_IN_A_ROW = 64, REST_US = 10 * 1000 };

struct dn_connections {
    struct event_base *loop;
    struct MHD_Daemon *daemon;
    struct event *ready, *turn; /* both run the daemon */
    int turns_left;             /* until it rests between them, if nothing happens */
    dn_transport_settings transport;
    dn_throttle *throttle;
    dn_lingerers lingerers; /* at a pace of their own, since they need no key */
    struct timeval check_interval;
    LIST_HEAD(, dn_connection) open;

    /* An epoll set of our own, since libevent's EV_CLOSED misses a reset. */
    int clients_fd;
    struct event *client_event;
};

struct dn_connection {
    dn_connections *all;
    struct MHD_Connection *http;
    int fd;
    bool waiting, gone;
    dn_throttled_reader reader;

    struct event *check;
    uint64_t traffic;
    int silent_checks;
    LIST_ENTRY(dn_connection) link;
};

void dn_connection_note_progress(dn_connection *connection)
{
    connection->all->turns_left = TURNS_IN_A_ROW;
}

bool dn_connection_wait(dn_connection *connection)
{
    connection->waiting = !connection->gone;
    if (connection->waiting)
        MHD_suspend_connection(connection->http);
    return connection->waiting;
}

void dn_connection_wake(dn_connection *connection)
{
    if (!connection->waiting)
        return;
    connection->waiting = false;
    connection->silent_checks = 0;
    MHD_resume_connection(connection->http);
    event_active(connection->all->turn, EV_READ, 0);
}

static void resume_reading(void *connection)
{
    dn_connection_wake(connection);
}

void dn_connection_throttle(dn_connection *connection, size_t bytes)
{
    /* Chunks that are already read still come after the wait begins. */
    if (!connection->waiting &&
        dn_throttle_spend(connection->all->throttle, &connection->reader, bytes))
        dn_connection_wait(connection);
}

/* The daemon then finds the socket closed, and ends its request. It no longer polls a stream that
 * ended just after a wait, but it visits and frees any connection with a timeout of its own. */
static void drop(dn_connection *connection)
{
    connection->gone = true;
    shutdown(connection->fd, SHUT_RDWR);
    event_add(connection->check, &(struct timeval){0, LAST_REPLY_US});
    if (!connection->waiting)
        MHD_set_connection_option(connection->http, MHD_CONNECTION_OPTION_TIMEOUT, 1U);
    dn_connection_wake(connection);
    event_active(connection->all->turn, EV_READ, 0);
}

static void check_silence(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    dn_connection *connection = argument;
    if (connection->waiting)
        return;
    uint64_t traffic = dn_socket_traffic(connection->fd);
    connection->silent_checks = traffic == connection->traffic ? connection->silent_checks + 1 : 0;
    connection->traffic = traffic;
    if (connection->gone || connection->silent_checks > CHECKS_PER_TIMEOUT)
        drop(connection);
}

/* A reply that needs no waiting still goes out to a client that has closed only its sending half.
 */
static void note_client_events(evutil_socket_t fd, short what, void *unused)
{
    (void)what;
    (void)unused;
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(fd, events, EVENTS_PER_TURN, 0);
    for (int i = 0; i < count; i++) {
        dn_connection *connection = events[i].data.ptr;
        connection->silent_checks = 0;
        if (connection->gone || !(events[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)))
            continue;
        connection->gone = true;
        if (connection->waiting ||
            event_add(connection->check, &(struct timeval){0, LAST_REPLY_US}) != 0)
            drop(connection);
    }
}

static void take_turn(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    dn_connections *all = argument;
    MHD_UNSIGNED_LONG_LONG wait_ms;
    if (what & EV_READ)
        all->turns_left = TURNS_IN_A_ROW;
    else if (all->turns_left > 0)
        all->turns_left--;
    /* Once the daemon has read or refilled a socket, its event is gone. */
    if (all->transport.is_unix)
        note_client_events(all->clients_fd, EV_READ, NULL);
    MHD_run(all->daemon);
    /* Live connections have no timeouts, so one means that it has more to do. Version 0.9.75 says
     * so for ever once the line before a chunk has filled its buffer. */
    if (MHD_get_timeout(all->daemon, &wait_ms) == MHD_YES)
        event_add(all->turn, &(struct timeval){0, all->turns_left > 0 ? 0 : REST_US});
}

static void forget(dn_connection *connection)
{
    dn_throttle_forget(connection->all->throttle, &connection->reader);
    epoll_ctl(connection->all->clients_fd, EPOLL_CTL_DEL, connection->fd, NULL);
    if (connection->check)
        event_free(connection->check);
    LIST_REMOVE(connection, link);
    free(connection);
}

static dn_connection *watch(dn_connections *all, struct MHD_Connection *http, int fd)
{
    dn_connection *connection = malloc(sizeof *connection);
    if (!connection)
        return NULL;
    *connection = (dn_connection){
        .all = all,
        .http = http,
        .fd = fd,
        .reader = {.resume = resume_reading, .owner = connection},
        .check = event_new(all->loop, -1, EV_PERSIST, check_silence, connection),
    };
    LIST_INSERT_HEAD(&all->open, connection, link);
    /* A Unix socket does not count its bytes, so its reads and writes are watched too. */
    uint32_t others = all->transport.is_unix ? EPOLLIN | EPOLLOUT | EPOLLET : EPOLLONESHOT;
    struct epoll_event watched = {.events = EPOLLRDHUP | others, .data.ptr = connection};
    if (connection->check && event_add(connection->check, &all->check_interval) == 0 &&
        epoll_ctl(all->clients_fd, EPOLL_CTL_ADD, fd, &watched) == 0)
        return connection;
    forget(connection);
    return NULL;
}

static void note_connection(void *argument, struct MHD_Connection *http, void **context,
                            enum MHD_ConnectionNotificationCode change)
{
    dn_connections *all = argument;
    int fd = MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        dn_tls_guard(all->transport.tls, http);
        *context = watch(all, http, fd);
        return;
    }
    dn_connection *connection = *context;
    if (!connection || !connection->gone)
        dn_linger(&all->lingerers, all->loop, fd);
    if (connection)
        forget(connection);
}

dn_connection *dn_connection_of(struct MHD_Connection *http)
{
    return MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

void dn_connections_add(dn_connections *all, int fd, const struct sockaddr *peer, socklen_t size)
{
    MHD_add_connection(all->daemon, fd, peer, size);
}

static struct MHD_Daemon *start_daemon(dn_connections *all, const dn_request_handlers *handlers)
{
    struct MHD_OptionItem tls[DN_TLS_OPTIONS];
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
                     dn_tls_daemon_options(all->transport.tls, tls);
    // clang-format off
    return MHD_start_daemon(flags, 0, NULL, NULL, handlers->advance, handlers->argument,
                            MHD_OPTION_NOTIFY_COMPLETED, handlers->end, handlers->argument,
                            MHD_OPTION_NOTIFY_CONNECTION, note_connection, all,
                            MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT_MAX,
                            MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)DN_MAX_HEADER_BYTES,
                            MHD_OPTION_ARRAY, tls,
                            MHD_OPTION_END);
    // clang-format on
}

dunlin_status dn_connections_open(struct event_base *loop, const dn_request_handlers *handlers,
                                  const dn_transport_settings *transport, dn_connections **opened,
                                  dunlin_error *error)
{
    dn_connections *all = *opened = malloc(sizeof *all);
    if (!all)
        return dn_fail_memory(error);
    long check_ms = 1000L * transport->idle_timeout_s / CHECKS_PER_TIMEOUT;
    *all = (dn_connections){
        .loop = loop,
        .transport = *transport,
        .throttle = handlers->throttle,
        .check_interval = {check_ms / 1000, check_ms % 1000 * 1000},
        .clients_fd = epoll_create1(EPOLL_CLOEXEC),
    };
    if (!dn_throttle_init(&all->lingerers.throttle, loop, all->throttle->model_work))
        return dn_fail_memory(error);
    if (all->clients_fd < 0 || !(all->daemon = start_daemon(all, handlers)))
        return dn_fail_errno(error, "start", "the HTTP server");
    int daemon_fd = MHD_get_daemon_info(all->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    all->ready = event_new(loop, daemon_fd, EV_READ | EV_PERSIST, take_turn, all);
    all->turn = evtimer_new(loop, take_turn, all);
    all->client_event =
        event_new(loop, all->clients_fd, EV_READ | EV_PERSIST, note_client_events, NULL);
    if (!all->ready || !all->turn || !all->client_event || event_add(all->ready, NULL) != 0 ||
        event_add(all->client_event, NULL) != 0)
        return dn_fail_memory(error);
    return DUNLIN_OK;
}

void dn_connections_close(dn_connections *all)
{
    if (!all)
        return;
    for (dn_connection *each = LIST_FIRST(&all->open); each; each = LIST_NEXT(each, link))
        drop(each);
    struct event *events[] = {all->ready, all->turn, all->client_event};
    for (size_t i = 0; i < DN_COUNT(events); i++)
        if (events[i])
            event_free(events[i]);
    if (all->daemon)
        MHD_stop_daemon(all->daemon);
    dn_lingerers_free(&all->lingerers);
    if (all->clients_fd >= 0)
        close(all->clients_fd);
    free(all);
}
