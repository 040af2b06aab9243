#include "server/http/socket.h"

#include "base/file.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* The descriptor, or -1 with errno set. */
static int bind_to(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), on = 1;
    if (fd < 0)
        return -1;
    /* Connections inherit TCP_NODELAY, without which a token would wait for the last one's ACK. */
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static void describe(dn_socket *bound)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[INET6_ADDRSTRLEN + 32] = "?", port[8] = "?";
    if (getsockname(bound->fd, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(bound->address, sizeof bound->address, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host,
             port);
    bound->is_loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
}

/* IPv4 first, since that is where clients of "localhost" most often look. */
static int bind_first(const struct addrinfo *addresses)
{
    errno = EADDRNOTAVAIL;
    for (int pass = 0; pass < 2; pass++) {
        for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
            if ((address->ai_family == AF_INET) != (pass == 0))
                continue;
            int fd = bind_to(address);
            if (fd >= 0 || errno == EADDRINUSE)
                return fd;
        }
    }
    return -1;
}

dunlin_status dn_socket_bind(const char *host, int port, dn_socket *bound, dunlin_error *error)
{
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *addresses;
    int failure = getaddrinfo(host, service, &wanted, &addresses);
    if (failure != 0)
        return dn_fail(error, DUNLIN_ERROR_NETWORK, "cannot listen on --host '%s': %s", host,
                       gai_strerror(failure));
    *bound = (dn_socket){.fd = bind_first(addresses)};
    int cause = errno;
    freeaddrinfo(addresses);
    if (bound->fd < 0)
        return dn_fail(error, DUNLIN_ERROR_NETWORK,
                       "cannot listen on %s port %d: %s; choose another %s", host, port,
                       strerror(cause), cause == EADDRNOTAVAIL ? "--host" : "--port");
    describe(bound);
    return DUNLIN_OK;
}

/* A datagram socket is told that the type is wrong while any process holds the path. A stream would
 * be refused also by a server that is still loading, and would disturb one that listens. */
static bool is_abandoned(const struct sockaddr_un *address)
{
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    bool is_refused = connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 &&
                      errno == ECONNREFUSED;
    close(probe);
    return is_refused;
}

static dunlin_status clear_path(const struct sockaddr_un *address, dunlin_error *error)
{
    const char *path = address->sun_path;
    struct stat file;
    if (lstat(path, &file) != 0)
        return DUNLIN_OK;
    if (!S_ISSOCK(file.st_mode) || !is_abandoned(address))
        return dn_fail(error, DUNLIN_ERROR_NETWORK, "cannot listen on %s: %s; choose another --uds",
                       path,
                       S_ISSOCK(file.st_mode) ? "it is in use, or another user's"
                                              : "it exists, and is no socket");
    return unlink(path) == 0 ? DUNLIN_OK : dn_fail_errno(error, "remove the old socket", path);
}

dunlin_status dn_socket_bind_path(const char *path, dn_socket *bound, dunlin_error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (*path == '\0' || strlen(path) >= sizeof address.sun_path)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "--uds must be a path of 1 to %zu bytes",
                       sizeof address.sun_path - 1);
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    DN_TRY(clear_path(&address, error));
    *bound = (dn_socket){.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                         .is_loopback = true};
    struct stat file;
    if (bound->fd < 0 || bind(bound->fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        lstat(path, &file) != 0) {
        dunlin_status status = dn_fail_errno(error, "listen on --uds", path);
        dn_socket_close(bound);
        return status;
    }
    snprintf(bound->address, sizeof bound->address, "%s", path);
    bound->path = path;
    bound->device = file.st_dev;
    bound->inode = file.st_ino;
    return DUNLIN_OK;
}

void dn_socket_remove_path(dn_socket *bound)
{
    struct stat file;
    if (bound->path && lstat(bound->path, &file) == 0 && file.st_dev == bound->device &&
        file.st_ino == bound->inode)
        unlink(bound->path);
    bound->path = NULL;
}

void dn_socket_close(dn_socket *bound)
{
    dn_socket_remove_path(bound);
    if (bound->fd >= 0)
        close(bound->fd);
    bound->fd = -1;
}
