/* What the log is told of a request that has ended. */
#ifndef DUNLIN_SERVER_HTTP_RECORD_H
#define DUNLIN_SERVER_HTTP_RECORD_H

#include "server/lifecycle.h"

#include <netinet/in.h>

/* nginx's status for a client that left before its reply. */
enum { DN_CLIENT_LEFT = 499 };

typedef struct {
    dn_request_id id;
    char client[INET6_ADDRSTRLEN], method[17], path[161]; /* each one word of ASCII */
    int status;
    dn_token_usage usage;
    double seconds;
    char *reason; /* of a failure, or NULL. It may quote the client */
} dn_request_record;

typedef void dn_request_logger(const dn_request_record *record);

#endif
