#include "server/http/linger.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static const struct timeval longest_silence = {5, 0};

typedef struct dn_lingerer {
    dn_lingerers *all;
    int fd;
    struct event *readable;
    dn_throttled_reader reader;
    LIST_ENTRY(dn_lingerer) link;
} lingerer;

static void end(lingerer *self)
{
    dn_throttle_forget(&self->all->throttle, &self->reader);
    if (self->readable)
        event_free(self->readable);
    if (self->fd >= 0)
        close(self->fd);
    LIST_REMOVE(self, link);
    free(self);
}

static void await_input(void *argument)
{
    lingerer *self = argument;
    if (!self->readable || event_add(self->readable, &longest_silence) != 0)
        end(self);
}

static void discard_input(evutil_socket_t fd, short what, void *argument)
{
    lingerer *self = argument;
    char discarded[1 << 16];
    ssize_t count = what & EV_READ ? recv(fd, discarded, sizeof discarded, MSG_DONTWAIT) : 0;
    if (count == 0 || (count < 0 && errno != EAGAIN))
        end(self);
    else if (count < 0 || !dn_throttle_spend(&self->all->throttle, &self->reader, (size_t)count))
        await_input(self);
}

void dn_linger(dn_lingerers *all, struct event_base *loop, int fd)
{
    shutdown(fd, SHUT_WR); /* which the daemon leaves out after TLS's own farewell */
    lingerer *self = malloc(sizeof *self);
    if (!self)
        return;
    *self = (lingerer){
        .all = all,
        .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
        .reader = {.resume = await_input, .owner = self},
    };
    LIST_INSERT_HEAD(&all->open, self, link);
    if (self->fd >= 0)
        self->readable = event_new(loop, self->fd, EV_READ, discard_input, self);
    await_input(self);
}

void dn_lingerers_free(dn_lingerers *all)
{
    for (lingerer *each = LIST_FIRST(&all->open), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        end(each);
    }
    dn_throttle_free(&all->throttle);
}
