/* Runs libmicrohttpd on the event loop, and watches its connections for clients that have left or
 * fallen silent. The library cannot: it does not poll a connection that waits for its reply. */
#ifndef DUNLIN_SERVER_HTTP_CONNECTION_H
#define DUNLIN_SERVER_HTTP_CONNECTION_H

#include "base/error.h"
#include "server/http/throttle.h"
#include "server/http/tls.h"

#include <event2/event.h>
#include <microhttpd.h>

typedef struct dn_connections dn_connections;
typedef struct dn_connection dn_connection;

typedef struct {
    MHD_AccessHandlerCallback advance;
    MHD_RequestCompletedCallback end;
    void *argument;
    dn_throttle *throttle; /* of bodies */
} dn_request_handlers;

typedef struct {
    int idle_timeout_s;
    bool is_unix;
    const dn_tls *tls;
} dn_transport_settings;

/* Close them after a failure too. That ends every request. */
dunlin_status dn_connections_open(struct event_base *loop, const dn_request_handlers *handlers,
                                  const dn_transport_settings *transport, dn_connections **opened,
                                  dunlin_error *error);
void dn_connections_close(dn_connections *all);
/* Takes over an accepted socket. */
void dn_connections_add(dn_connections *all, int fd, const struct sockaddr *peer, socklen_t size);

/* NULL if there was no memory for it. */
dn_connection *dn_connection_of(struct MHD_Connection *http);
/* Without this, the daemon soon gets its turns only slowly. */
void dn_connection_note_progress(dn_connection *connection);
/* For a handler or a response's reader that has nothing to give yet: it is not called again, and
 * the client may be silent, until dn_connection_wake. False if the client has left. */
bool dn_connection_wait(dn_connection *connection);
void dn_connection_wake(dn_connection *connection);
/* For a handler that has taken a piece of a large body. The next may then come later. */
void dn_connection_throttle(dn_connection *connection, size_t bytes);

#endif
