#include "server/http/access.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

const char *dn_request_header(struct MHD_Connection *request, const char *name)
{
    return MHD_lookup_connection_value(request, MHD_HEADER_KIND, name);
}

/* Files and variables leave blank space or a byte-order mark around a key or an origin. */
static const char *trim(const char *text, size_t *length)
{
    static const char mark[] = "\xef\xbb\xbf";
    if (strncmp(text, mark, strlen(mark)) == 0)
        text += strlen(mark);
    while (isspace((unsigned char)*text))
        text++;
    *length = strlen(text);
    while (*length > 0 && isspace((unsigned char)text[*length - 1]))
        --*length;
    return text;
}

const char *dn_access_key_fault(const char *key)
{
    size_t length;
    key = trim(key, &length);
    for (size_t i = 0; i < length; i++)
        if (iscntrl((unsigned char)key[i]))
            return "cannot hold a line break or another control character";
    return length == 0 ? "cannot be empty" : NULL;
}

static bool digest_key(const char *key, unsigned char digest[SHA256_DIGEST_LENGTH])
{
    size_t length;
    key = trim(key, &length);
    return SHA256((const unsigned char *)key, length, digest) != NULL;
}

/* Comparing digests hides a key's length as well as its bytes. */
static size_t find_key(const dn_access *access, const char *text)
{
    unsigned char given[SHA256_DIGEST_LENGTH], known[SHA256_DIGEST_LENGTH];
    size_t key = 0;
    if (!text || !digest_key(text, given))
        return 0;
    for (size_t i = access->keys.count; i-- > 0;)
        if (digest_key(access->keys.items[i], known) &&
            CRYPTO_memcmp(given, known, sizeof known) == 0)
            key = i + 1;
    return key;
}

bool dn_access_has_key(const dn_access *access, struct MHD_Connection *request, size_t *key)
{
    static const char scheme[] = "Bearer ";
    *key = 0;
    if (access->keys.count == 0)
        return true;
    const char *header = dn_request_header(request, "Authorization");
    if (header && strncasecmp(header, scheme, strlen(scheme)) == 0)
        *key = find_key(access, header + strlen(scheme));
    if (*key == 0) /* Anthropic's clients */
        *key = find_key(access, dn_request_header(request, "x-api-key"));
    return *key > 0;
}

static bool is_listed(const dn_names *origins, const char *origin)
{
    size_t length = strlen(origin);
    for (size_t i = 0; i < origins->count; i++) {
        size_t listed_length;
        const char *listed = trim(origins->items[i], &listed_length);
        if (listed_length == length + 1 && listed[length] == '/')
            listed_length--;
        if ((listed_length == 1 && listed[0] == '*') ||
            (listed_length == length && strncasecmp(listed, origin, length) == 0))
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
static bool is_own(const dn_access *access, struct MHD_Connection *request, const char *origin)
{
    const char *host = dn_request_header(request, "Host"), *scheme_end = strstr(origin, "://");
    return host && scheme_end && strcasecmp(scheme_end + 3, host) == 0 &&
           (access->keys.count > 0 || is_address_or_localhost(host));
}

/* Leaving the headers out is not enough: a browser sends a plain POST without asking first. */
bool dn_access_allows_origin(const dn_access *access, struct MHD_Connection *request)
{
    const char *origin = dn_request_header(request, "Origin");
    return !origin || is_listed(&access->origins, origin) || is_own(access, request, origin);
}

void dn_access_add_headers(const dn_access *access, struct MHD_Connection *request,
                           struct MHD_Response *response)
{
    const char *origin = dn_request_header(request, "Origin");
    if (!origin || !is_listed(&access->origins, origin))
        return;
    MHD_add_response_header(response, "Access-Control-Allow-Origin", origin);
    MHD_add_response_header(response, "Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
    MHD_add_response_header(response, "Access-Control-Allow-Methods", "GET, POST, DELETE");
    MHD_add_response_header(response, "Access-Control-Max-Age", "600");
    if (access->allows_credentials)
        MHD_add_response_header(response, "Access-Control-Allow-Credentials", "true");
    MHD_add_response_header(response, "Vary", "Origin");
    const char *wanted = dn_request_header(request, "Access-Control-Request-Headers");
    if (wanted)
        MHD_add_response_header(response, "Access-Control-Allow-Headers", wanted);
}
