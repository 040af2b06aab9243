/* The listening socket. It is bound before the model loads, so that a port in use is reported at
 * once, and listens only when the model is ready. */
#ifndef DUNLIN_SERVER_HTTP_SOCKET_H
#define DUNLIN_SERVER_HTTP_SOCKET_H

#include "base/error.h"

#include <sys/types.h>

typedef struct {
    int fd;
    bool is_loopback;  /* or a Unix socket */
    char address[128]; /* as in a URL: "127.0.0.1:8000"; or the path */
    const char *path;  /* of a Unix socket, while it is ours to remove */
    dev_t device;
    ino_t inode;
} dn_socket;

/* Port 0 takes a free one. */
dunlin_status dn_socket_bind(const char *host, int port, dn_socket *bound, dunlin_error *error);
/* Replaces a socket that no process holds, and nothing else. The umask sets its permissions. `path`
 * must outlive it. */
dunlin_status dn_socket_bind_path(const char *path, dn_socket *bound, dunlin_error *error);
/* Call it while the descriptor is open, since until then no other file can have its inode. */
void dn_socket_remove_path(dn_socket *bound);
/* Removes the path and closes the descriptor, unless that was taken over. */
void dn_socket_close(dn_socket *bound);

#endif
