#include "server/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const char *header(struct evhttp_request *request, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(request), name);
}

/* Comparing digests hides the key's length as well as its bytes. */
static bool same_secret(const char *a, const char *b)
{
    unsigned char digest_a[SHA256_DIGEST_LENGTH], digest_b[SHA256_DIGEST_LENGTH];
    return SHA256((const unsigned char *)a, strlen(a), digest_a) &&
           SHA256((const unsigned char *)b, strlen(b), digest_b) &&
           CRYPTO_memcmp(digest_a, digest_b, sizeof digest_a) == 0;
}

bool dn_access_has_key(const dn_access *access, struct evhttp_request *request)
{
    static const char scheme[] = "Bearer ";
    if (access->keys.count == 0)
        return true;
    const char *given = header(request, "Authorization");
    if (!given || strncasecmp(given, scheme, strlen(scheme)) != 0)
        return false;
    bool matched = false;
    for (size_t i = 0; i < access->keys.count; i++)
        matched |= same_secret(given + strlen(scheme), access->keys.items[i]);
    return matched;
}

static bool is_listed(const dn_names *origins, const char *origin)
{
    size_t length = strlen(origin);
    for (size_t i = 0; i < origins->count; i++) {
        const char *listed = origins->items[i];
        if (strcmp(listed, "*") == 0 ||
            (strncasecmp(listed, origin, length) == 0 &&
             (listed[length] == '\0' || strcmp(listed + length, "/") == 0)))
            return true;
    }
    return false;
}

static bool is_address_or_localhost(const char *host_and_port)
{
    char host[INET_ADDRSTRLEN + 1];
    struct in_addr address;
    snprintf(host, sizeof host, "%.*s", (int)strcspn(host_and_port, ":"), host_and_port);
    return host[0] == '[' || strcasecmp(host, "localhost") == 0 ||
           inet_pton(AF_INET, host, &address) == 1;
}

/* Any site can point its own name at this machine, and its pages then look like the server's own.
 * So a name proves nothing, unless a key guards the server anyway. */
static bool is_own(const dn_access *access, struct evhttp_request *request, const char *origin)
{
    const char *host = header(request, "Host"), *scheme_end = strstr(origin, "://");
    return host && scheme_end && strcasecmp(scheme_end + 3, host) == 0 &&
           (access->keys.count > 0 || is_address_or_localhost(host));
}

bool dn_access_admit_origin(const dn_access *access, struct evhttp_request *request)
{
    const char *origin = header(request, "Origin");
    if (!origin)
        return true;
    /* Leaving the headers out is not enough: a browser sends a plain POST without asking first. */
    if (!is_listed(&access->origins, origin))
        return is_own(access, request, origin);

    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Access-Control-Allow-Origin", origin);
    evhttp_add_header(headers, "Access-Control-Expose-Headers", "Retry-After");
    evhttp_add_header(headers, "Vary", "Origin");
    if (evhttp_request_get_command(request) == EVHTTP_REQ_OPTIONS) {
        const char *wanted = header(request, "Access-Control-Request-Headers");
        evhttp_add_header(headers, "Access-Control-Allow-Methods", "GET, POST");
        evhttp_add_header(headers, "Access-Control-Max-Age", "600");
        if (wanted)
            evhttp_add_header(headers, "Access-Control-Allow-Headers", wanted);
    }
    return true;
}
