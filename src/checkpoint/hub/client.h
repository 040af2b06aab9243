#ifndef DUNLIN_CHECKPOINT_HUB_CLIENT_H
#define DUNLIN_CHECKPOINT_HUB_CLIENT_H

#include <curl/curl.h>

/* A handle of libcurl with Dunlin's name and the user's certificates, which follows no redirect.
 * NULL if it cannot be made. */
CURL *dn_curl_new(void);

#endif
