/* The HTTP server's life: listening, the event loop, and shutting down. */
#ifndef DUNLIN_SERVER_HTTP_SERVER_H
#define DUNLIN_SERVER_HTTP_SERVER_H

#include "server/http/access.h"
#include "server/http/record.h"
#include "server/http/socket.h"
#include "server/http/tls.h"

typedef struct {
    dn_access access;
    dn_tls tls;
    const char *root_path; /* or NULL */
    bool sends_request_ids;
    dn_request_logger *log;
    int idle_timeout_s, shutdown_timeout_s;
} dn_http_settings;

/* Serves until SIGTERM or SIGINT. Takes over the socket's descriptor, and sets it to -1. */
dunlin_status dn_http_serve(dn_service *service, dn_socket *bound, const dn_http_settings *settings,
                            dunlin_error *error);

#endif
