/* The listening socket. It is bound before the model loads, so that a port in use is reported at
 * once, and listens only when the model is ready. */
#ifndef DUNLIN_SERVER_HTTP_SOCKET_H
#define DUNLIN_SERVER_HTTP_SOCKET_H

#include "base/error.h"

typedef struct {
    int fd;
    bool is_loopback;
    char address[128]; /* as in a URL: "127.0.0.1:8000" */
} dn_socket;

/* Port 0 takes a free one. The caller closes the descriptor. */
dunlin_status dn_socket_bind(const char *host, int port, dn_socket *bound, dunlin_error *error);

#endif
