/* What libevent 2.1's HTTP server has no setting for, added underneath it at the bufferevent. */
#ifndef DUNLIN_SERVER_CONNECTION_H
#define DUNLIN_SERVER_CONNECTION_H

#include <event2/bufferevent.h>
#include <event2/http.h>

/* Sets the limits of all connections, and gives libevent's own refusals (a body too large, broken
 * HTTP) OpenAI's shape. */
void dn_connections_configure(struct evhttp *http, size_t max_body_bytes,
                              const struct timeval *idle);

/* While a request is being answered: notice a client that leaves, and let it be silent. */
void dn_connection_hold(struct evhttp_connection *connection, const struct timeval *idle);
/* Back to waiting for a request. */
void dn_connection_release(struct evhttp_connection *connection, const struct timeval *idle);

#endif
