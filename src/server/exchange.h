/* One HTTP request, from its last byte until its reply is written or its client is gone. */
#ifndef DUNLIN_SERVER_EXCHANGE_H
#define DUNLIN_SERVER_EXCHANGE_H

#include "server/access.h"
#include "server/task.h"

typedef struct {
    dn_task_runner runner;
    dn_access access;
    struct timeval idle_timeout;
    bool draining; /* new requests are refused, and the loop ends with the last exchange */
    LIST_HEAD(, dn_exchange) open;
} dn_exchanges;

/* For evhttp_set_gencb, with a dn_exchanges. */
void dn_exchange_begin(struct evhttp_request *request, void *exchanges);
/* Ends every reply that is still being made with a 503. */
void dn_exchanges_cut_short(dn_exchanges *exchanges);

#endif
