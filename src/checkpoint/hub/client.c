#include "checkpoint/hub/client.h"

#include "checkpoint/hub/settings.h"

#include <pthread.h>
#include <stdlib.h>

static void start_libcurl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

CURL *dn_curl_new(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libcurl);
    CURL *curl = curl_easy_init();
    if (!curl)
        return NULL;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "dunlin/" DUNLIN_VERSION);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Otherwise a request that timed out still waits for a name server that hangs. */
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
#endif
    const char *file = dn_hub_variable("SSL_CERT_FILE", "CURL_CA_BUNDLE");
    if (file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, file);
    const char *folder = getenv("SSL_CERT_DIR");
    if (folder && *folder)
        curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
    return curl;
}
