#include "server/http/connection.h"

#include "base/file.h"
#include "server/bounds.h"
#include "server/http/traffic.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <unistd.h>

enum { CHECKS_PER_TIMEOUT = 4, LAST_REPLY_US = 100 * 1000, LINGER_S = 5, HANG_UPS_PER_TURN = 64 };

struct dn_connections {
    struct event_base *loop;
    struct MHD_Daemon *daemon;
    struct event *ready, *turn; /* both run the daemon */
    struct timeval check_interval;
    LIST_HEAD(, dn_connection) open;

    /* An epoll set of our own, since libevent's EV_CLOSED misses a reset. */
    int hang_up_fd;
    struct event *hang_up;
};

struct dn_connection {
    dn_connections *all;
    struct MHD_Connection *http;
    int fd;
    bool waiting, gone;

    struct event *check;
    uint64_t traffic;
    int silent_checks;
    LIST_ENTRY(dn_connection) link;
};

static void take_turn(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    dn_connections *all = argument;
    MHD_UNSIGNED_LONG_LONG wait_ms;
    MHD_run(all->daemon);
    /* It has no timeouts, so one means that it has more to do. */
    if (MHD_get_timeout(all->daemon, &wait_ms) == MHD_YES)
        event_add(all->turn, &(struct timeval){0, 0});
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

/* The daemon then finds the socket closed, and ends its request. */
static void drop(dn_connection *connection)
{
    connection->gone = true;
    shutdown(connection->fd, SHUT_RDWR);
    dn_connection_wake(connection);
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
static void note_hang_ups(evutil_socket_t fd, short what, void *unused)
{
    (void)what;
    (void)unused;
    struct epoll_event events[HANG_UPS_PER_TURN];
    int count = epoll_wait(fd, events, HANG_UPS_PER_TURN, 0);
    for (int i = 0; i < count; i++) {
        dn_connection *connection = events[i].data.ptr;
        connection->gone = true;
        if (connection->waiting ||
            event_add(connection->check, &(struct timeval){0, LAST_REPLY_US}) != 0)
            drop(connection);
    }
}

static bool discard_input(int fd)
{
    char discarded[1 << 16];
    ssize_t count = recv(fd, discarded, sizeof discarded, MSG_DONTWAIT);
    return count > 0 || (count < 0 && errno == EAGAIN);
}

/* Closing a socket with unread input resets it, and a client that is still sending a refused body
 * would lose the reply. So a second descriptor outlives the daemon's, until the client stops. */
static void linger(evutil_socket_t fd, short what, void *loop)
{
    if (what & EV_TIMEOUT || !discard_input(fd) ||
        event_base_once(loop, fd, EV_READ, linger, loop, &(struct timeval){LINGER_S, 0}) != 0)
        close(fd);
}

static void forget(dn_connection *connection)
{
    epoll_ctl(connection->all->hang_up_fd, EPOLL_CTL_DEL, connection->fd, NULL);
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
        .check = event_new(all->loop, -1, EV_PERSIST, check_silence, connection),
    };
    LIST_INSERT_HEAD(&all->open, connection, link);
    struct epoll_event hang_up = {.events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = connection};
    if (connection->check && event_add(connection->check, &all->check_interval) == 0 &&
        epoll_ctl(all->hang_up_fd, EPOLL_CTL_ADD, fd, &hang_up) == 0)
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
        *context = watch(all, http, fd);
        return;
    }
    dn_connection *connection = *context;
    int second_fd = connection && connection->gone ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (second_fd >= 0)
        linger(second_fd, EV_READ, all->loop);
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
    // clang-format off
    return MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME, 0,
                            NULL, NULL, handlers->advance, handlers->argument,
                            MHD_OPTION_NOTIFY_COMPLETED, handlers->end, handlers->argument,
                            MHD_OPTION_NOTIFY_CONNECTION, note_connection, all,
                            MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT_MAX,
                            MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)DN_MAX_HEADER_BYTES,
                            MHD_OPTION_END);
    // clang-format on
}

dunlin_status dn_connections_open(struct event_base *loop, const dn_request_handlers *handlers,
                                  int idle_timeout_s, dn_connections **opened, dunlin_error *error)
{
    dn_connections *all = *opened = malloc(sizeof *all);
    if (!all)
        return dn_fail_memory(error);
    long check_ms = 1000L * idle_timeout_s / CHECKS_PER_TIMEOUT;
    *all = (dn_connections){
        .loop = loop,
        .check_interval = {check_ms / 1000, check_ms % 1000 * 1000},
        .hang_up_fd = epoll_create1(EPOLL_CLOEXEC),
    };
    if (all->hang_up_fd < 0 || !(all->daemon = start_daemon(all, handlers)))
        return dn_fail_errno(error, "start", "the HTTP server");
    int daemon_fd = MHD_get_daemon_info(all->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    all->ready = event_new(loop, daemon_fd, EV_READ | EV_PERSIST, take_turn, all);
    all->turn = evtimer_new(loop, take_turn, all);
    all->hang_up = event_new(loop, all->hang_up_fd, EV_READ | EV_PERSIST, note_hang_ups, NULL);
    if (!all->ready || !all->turn || !all->hang_up || event_add(all->ready, NULL) != 0 ||
        event_add(all->hang_up, NULL) != 0)
        return dn_fail_memory(error);
    return DUNLIN_OK;
}

void dn_connections_close(dn_connections *all)
{
    if (!all)
        return;
    for (dn_connection *each = LIST_FIRST(&all->open); each; each = LIST_NEXT(each, link))
        drop(each);
    struct event *events[] = {all->ready, all->turn, all->hang_up};
    for (size_t i = 0; i < DN_COUNT(events); i++)
        if (events[i])
            event_free(events[i]);
    if (all->daemon)
        MHD_stop_daemon(all->daemon);
    if (all->hang_up_fd >= 0)
        close(all->hang_up_fd);
    free(all);
}
