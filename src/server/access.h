/* Who may call the server: API keys, and the origins of web pages. */
#ifndef DUNLIN_SERVER_ACCESS_H
#define DUNLIN_SERVER_ACCESS_H

#include "server/service.h"

#include <event2/http.h>

typedef struct {
    dn_names keys;    /* with none, no key is needed */
    dn_names origins; /* "*" allows all */
} dn_access;

bool dn_access_has_key(const dn_access *access, struct evhttp_request *request);
/* False for a page of an origin that is not allowed. Otherwise adds the headers that a browser
 * needs, also those of a preflight. */
bool dn_access_admit_origin(const dn_access *access, struct evhttp_request *request);

#endif
