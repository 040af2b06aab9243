/* Who may call the server: API keys, and the origins of web pages. */
#ifndef DUNLIN_SERVER_HTTP_ACCESS_H
#define DUNLIN_SERVER_HTTP_ACCESS_H

#include "server/service.h"

#include <microhttpd.h>

typedef struct {
    dn_names keys;    /* with none, no key is needed */
    dn_names origins; /* "*" allows all */
    bool allows_credentials;
} dn_access;

/* NULL if it is absent. */
const char *dn_request_header(struct MHD_Connection *request, const char *name);

/* What is wrong with a key that the operator gave, or NULL. */
const char *dn_access_key_fault(const char *key);
/* *key is the place of the request's key among them, from 1; or 0 if none is needed. */
bool dn_access_has_key(const dn_access *access, struct MHD_Connection *request, size_t *key);

/* False for a page of an origin that is not allowed. */
bool dn_access_allows_origin(const dn_access *access, struct MHD_Connection *request);
/* Adds what a browser needs to let a page of another origin read the response. */
void dn_access_add_headers(const dn_access *access, struct MHD_Connection *request,
                           struct MHD_Response *response);

#endif
