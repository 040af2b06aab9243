/* HTTP requests to the hub through libcurl: redirects, the token, time limits and retries. */
#ifndef DUNLIN_CHECKPOINT_HUB_HTTP_H
#define DUNLIN_CHECKPOINT_HUB_HTTP_H

#include "checkpoint/hub/settings.h"

typedef struct dn_http dn_http;

/* Takes bytes of a successful reply, which belong at `offset` in the file. While a download waits
 * for its next try, it is given none now and then, so that it can stop the wait. */
typedef dunlin_status dn_http_sink(void *user, uint64_t offset, const char *bytes, size_t length,
                                   dunlin_error *error);

typedef struct {
    const char *path;   /* escaped, and relative to the endpoint */
    dn_http_sink *sink; /* NULL asks for the headers alone */
    void *user;
    bool is_download; /* may take any time, and resumes after a break */
    uint64_t from;    /* where a download starts, if the server allows */
    bool hurried;     /* one try and a short wait: there is a cached copy to fall back on */
} dn_http_request;

enum { DN_HTTP_MAX_VALUE = 128 };

typedef struct {
    long status;
    char error_code[DN_HTTP_MAX_VALUE]; /* X-Error-Code */
    char etag[DN_HTTP_MAX_VALUE];       /* the file's, without quotes */
    int64_t size;                       /* the file's, or -1; only with the headers alone */
    int64_t wait_seconds;               /* that the server asks for before another try, or -1 */
} dn_http_reply;

/* `settings` must outlive the client. */
dunlin_status dn_http_open(const dn_hub_settings *settings, dn_http **http, dunlin_error *error);
void dn_http_close(dn_http *http);
/* The endpoint for messages: scheme, host and port, without any password. */
const char *dn_http_origin(const dn_http *http);

/* Succeeds when a server answered, with whatever status. */
dunlin_status dn_http_send(dn_http *http, const dn_http_request *request, dn_http_reply *reply,
                           dunlin_error *error);

#endif
