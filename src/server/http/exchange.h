/* One HTTP request, from its headers until its reply is written or its client is gone. */
#ifndef DUNLIN_SERVER_HTTP_EXCHANGE_H
#define DUNLIN_SERVER_HTTP_EXCHANGE_H

#include "server/http/access.h"
#include "server/http/connection.h"
#include "server/http/record.h"
#include "server/http/upload.h"
#include "server/task.h"

typedef struct {
    dn_task_runner runner;
    dn_access access;
    const char *root_path; /* or NULL */
    bool sends_request_ids;
    dn_request_logger *log;
    dn_uploads uploads;
    bool draining; /* new requests are refused, and the loop ends with the last answer */
    LIST_HEAD(, dn_exchange) answering;
} dn_exchanges;

dn_request_handlers dn_exchanges_handlers(dn_exchanges *exchanges);
/* Ends every reply that is still being made with a 503. */
void dn_exchanges_cut_short(dn_exchanges *exchanges);

#endif
