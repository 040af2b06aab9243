/* Closing a socket with unread input resets it, and a client that is still sending a refused body
 * would lose the reply. So a second descriptor outlives the daemon's, until the client stops. */
#ifndef DUNLIN_SERVER_HTTP_LINGER_H
#define DUNLIN_SERVER_HTTP_LINGER_H

#include "server/http/throttle.h"

/* Start from {0}, and initialise the throttle. */
typedef struct {
    dn_throttle throttle;
    LIST_HEAD(, dn_lingerer) open;
} dn_lingerers;

/* The caller still closes `fd`. */
void dn_linger(dn_lingerers *all, struct event_base *loop, int fd);
void dn_lingerers_free(dn_lingerers *all);

#endif
