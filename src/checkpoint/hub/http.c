#include "checkpoint/hub/http.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "checkpoint/hub/client.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_REDIRECTS = 10,
    MAX_TRIES = 6,          /* in a row without a new byte */
    MAX_WAIT_SECONDS = 900, /* in all, without a new byte: three of the hub's windows */
    POLL_NANOSECONDS = 100000000,
    CONNECT_SECONDS = 15,
    HURRIED_SECONDS = 2,
    RECEIVE_BUFFER_BYTES = 512 << 10,
    MAX_ORIGIN_BYTES = 320,
};

struct dn_http {
    const dn_hub_settings *settings;
    CURL *curl;
    struct curl_slist *authorization;
    char origin[MAX_ORIGIN_BYTES];
    bool has_answered; /* so a network exists, and a failure to connect is worth another try */
};

/* The headers of one reply. A number is -1 when it was not sent. */
typedef struct {
    char error_code[DN_HTTP_MAX_VALUE], etag[DN_HTTP_MAX_VALUE], linked_etag[DN_HTTP_MAX_VALUE];
    int64_t length, linked_size, range_start, retry_after, limit_left, limit_reset;
} headers;

/* One try of a request, through its redirects. */
typedef struct {
    dn_http *http;
    const dn_http_request *request;
    dunlin_error *error;
    double deadline;
    char origin[MAX_ORIGIN_BYTES]; /* of the latest URL, whose query may be a secret */
    headers headers;
    char linked_etag[DN_HTTP_MAX_VALUE]; /* from any reply on the way */
    long status;
    uint64_t offset; /* of the next byte of the file */
    bool body_started, transient;
    dunlin_status sink_status;
} attempt;

static const headers no_headers = {
    .length = -1, .linked_size = -1, .range_start = -1, .retry_after = -1, .limit_reset = -1};

/* Fails for anything but an http or https URL. */
static bool get_origin(const char *url, char origin[MAX_ORIGIN_BYTES])
{
    CURLU *parts = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    bool valid = parts && curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
                 curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
                 curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                 (strcmp(scheme, "https") == 0 || strcmp(scheme, "http") == 0);
    if (valid) {
        curl_url_get(parts, CURLUPART_PORT, &port, CURLU_NO_DEFAULT_PORT);
        valid = snprintf(origin, MAX_ORIGIN_BYTES, "%s://%s%s%s", scheme, host, port ? ":" : "",
                         port ? port : "") < MAX_ORIGIN_BYTES;
    }
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return valid;
}

static int64_t leading_number(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits <= 18 ? strtoll(text, NULL, 10) : -1;
}

static void copy_unquoted(char to[DN_HTTP_MAX_VALUE], const char *value)
{
    value += strncmp(value, "W/", 2) == 0 ? 2 : 0;
    value += *value == '"';
    snprintf(to, DN_HTTP_MAX_VALUE, "%.*s", (int)strcspn(value, "\" \t\r\n"), value);
}

/* A number of seconds, or a date. */
static int64_t read_retry_after(const char *value)
{
    int64_t seconds = leading_number(value);
    time_t date = seconds < 0 ? curl_getdate(value, NULL) : -1;
    return date < 0 ? seconds : (int64_t)fmax(0, difftime(date, time(NULL)));
}

/* In a list such as `"api";r=0;t=55`, the seconds until the quota with the least left is renewed.
 * Of equal ones, the last to be renewed counts. */
static void read_rate_limit(char *value, headers *seen)
{
    char *quotas, *parameters;
    for (char *quota = strtok_r(value, ",", &quotas); quota; quota = strtok_r(NULL, ",", &quotas)) {
        int64_t remaining = -1, seconds = -1;
        for (char *each = strtok_r(quota, "; ", &parameters); each;
             each = strtok_r(NULL, "; ", &parameters)) {
            remaining = strncmp(each, "r=", 2) == 0 ? leading_number(each + 2) : remaining;
            seconds = strncmp(each, "t=", 2) == 0 ? leading_number(each + 2) : seconds;
        }
        if (seconds >= 0 && remaining >= 0 &&
            (seen->limit_reset < 0 || remaining < seen->limit_left ||
             (remaining == seen->limit_left && seconds > seen->limit_reset))) {
            seen->limit_left = remaining;
            seen->limit_reset = seconds;
        }
    }
}

static size_t on_header(char *bytes, size_t one, size_t length, void *user)
{
    (void)one;
    headers *seen = user;
    char name[2 * DN_HTTP_MAX_VALUE];
    snprintf(name, sizeof name, "%.*s", (int)length, bytes);
    if (strncmp(name, "HTTP/", 5) == 0)
        *seen = no_headers; /* what came before was a proxy's or an interim reply */
    char *value = strchr(name, ':');
    if (!value)
        return length;
    *value++ = '\0';
    value += strspn(value, " \t");
    if (strcasecmp(name, "X-Error-Code") == 0)
        copy_unquoted(seen->error_code, value);
    else if (strcasecmp(name, "ETag") == 0)
        copy_unquoted(seen->etag, value);
    else if (strcasecmp(name, "X-Linked-Etag") == 0)
        copy_unquoted(seen->linked_etag, value);
    else if (strcasecmp(name, "Content-Length") == 0)
        seen->length = leading_number(value);
    else if (strcasecmp(name, "X-Linked-Size") == 0)
        seen->linked_size = leading_number(value);
    else if (strcasecmp(name, "Content-Range") == 0 && strncasecmp(value, "bytes ", 6) == 0)
        seen->range_start = leading_number(value + 6);
    else if (strcasecmp(name, "Retry-After") == 0)
        seen->retry_after = read_retry_after(value);
    else if (strcasecmp(name, "RateLimit") == 0)
        read_rate_limit(value, seen);
    return length;
}

static size_t on_body(char *bytes, size_t one, size_t length, void *user)
{
    (void)one;
    attempt *turn = user;
    long status = 0;
    curl_easy_getinfo(turn->http->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200 && status != 206)
        return length;
    if (!turn->body_started && status == 200)
        turn->offset = 0; /* the server ignored the range */
    if (!turn->body_started && status == 206 && turn->headers.range_start != (int64_t)turn->offset)
        turn->sink_status =
            dn_fail(turn->error, DUNLIN_ERROR_NETWORK,
                    "%s sent another part of the file than the one asked for", turn->origin);
    else
        turn->sink_status =
            turn->request->sink(turn->request->user, turn->offset, bytes, length, turn->error);
    turn->body_started = true;
    turn->offset += length;
    return turn->sink_status == DUNLIN_OK ? length : 0;
}

static void set_lasting_options(CURL *curl)
{
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
}

static dunlin_status start(dn_http *http, dunlin_error *error)
{
    if (!get_origin(http->settings->endpoint, http->origin))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "HF_ENDPOINT must be a URL that starts with https:// or http://");
    http->curl = dn_curl_new();
    if (!http->curl)
        return dn_fail(error, DUNLIN_ERROR_NETWORK, "cannot start libcurl");
    set_lasting_options(http->curl);
    if (!http->settings->token)
        return DUNLIN_OK;
    char *line = dn_format("Authorization: Bearer %s", http->settings->token);
    http->authorization = line ? curl_slist_append(NULL, line) : NULL;
    free(line);
    return http->authorization ? DUNLIN_OK : dn_fail_memory(error);
}

dunlin_status dn_http_open(const dn_hub_settings *settings, dn_http **http, dunlin_error *error)
{
    *http = calloc(1, sizeof **http);
    if (!*http)
        return dn_fail_memory(error);
    (*http)->settings = settings;
    dunlin_status status = start(*http, error);
    if (status != DUNLIN_OK) {
        dn_http_close(*http);
        *http = NULL;
    }
    return status;
}

void dn_http_close(dn_http *http)
{
    if (!http)
        return;
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->authorization);
    free(http);
}

const char *dn_http_origin(const dn_http *http)
{
    return http->origin;
}

static dunlin_status fail_transfer(attempt *turn, CURLcode code)
{
    if (code == CURLE_OUT_OF_MEMORY)
        return dn_fail_memory(turn->error);
    bool distrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    bool unreachable = code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY ||
                       code == CURLE_COULDNT_CONNECT || code == CURLE_OPERATION_TIMEDOUT;
    turn->transient = !distrusted && (turn->http->has_answered || !unreachable);
    return dn_fail(turn->error, DUNLIN_ERROR_NETWORK, "%s %s: %s; %s",
                   turn->body_started ? "lost the connection to" : "cannot reach", turn->origin,
                   curl_easy_strerror(code),
                   distrusted ? "set SSL_CERT_FILE to the certificates that this network needs"
                              : "check the network and any proxy");
}

static void set_request_options(attempt *turn, CURL *curl)
{
    const dn_http_request *request = turn->request;
    /* Redirects are followed here, not by libcurl, so that this is the only rule for the token. */
    bool is_hub = strcasecmp(turn->origin, turn->http->origin) == 0;
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, is_hub ? turn->http->authorization : NULL);
    curl_easy_setopt(curl, request->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", turn->offset);
    curl_easy_setopt(curl, CURLOPT_RANGE, turn->offset > 0 ? range : NULL);
    long milliseconds = lround(fmax(1, (turn->deadline - dn_now()) * 1000));
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, request->is_download ? 0L : milliseconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, request->is_download ? 1L : 0L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)ceil(turn->http->settings->stall_seconds));
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &turn->headers);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, turn);
}

static dunlin_status exchange(attempt *turn, const char *url)
{
    CURL *curl = turn->http->curl;
    if (!get_origin(url, turn->origin))
        return dn_fail(turn->error, DUNLIN_ERROR_NETWORK,
                       "%s redirects to something that is not an http or https URL",
                       turn->http->origin);
    if (curl_easy_setopt(curl, CURLOPT_URL, url) != CURLE_OK)
        return dn_fail_memory(turn->error);
    set_request_options(turn, curl);
    turn->headers = no_headers;
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &turn->status);
    turn->http->has_answered |= turn->status != 0;
    DN_TRY(turn->sink_status);
    if (code != CURLE_OK)
        return fail_transfer(turn, code);
    if (turn->headers.linked_etag[0])
        memcpy(turn->linked_etag, turn->headers.linked_etag, sizeof turn->linked_etag);
    return DUNLIN_OK;
}

/* The hub's redirect to a large file describes it. The storage behind has other etags. */
static bool redirect_is_the_answer(const attempt *turn)
{
    return !turn->request->sink && turn->status / 100 == 3 && turn->linked_etag[0] &&
           turn->headers.linked_size >= 0;
}

static dunlin_status follow_redirects(attempt *turn, const char *url)
{
    for (int hops = 0; hops <= MAX_REDIRECTS; hops++) {
        DN_TRY(exchange(turn, url));
        if (redirect_is_the_answer(turn))
            turn->status = 200;
        curl_easy_getinfo(turn->http->curl, CURLINFO_REDIRECT_URL, &url);
        if (turn->status / 100 != 3 || !url) {
            turn->transient = turn->status == 408 || turn->status == 429 || turn->status >= 500;
            return DUNLIN_OK;
        }
    }
    return dn_fail(turn->error, DUNLIN_ERROR_NETWORK, "%s redirects more than %d times",
                   turn->http->origin, MAX_REDIRECTS);
}

static int64_t asked_wait(const attempt *turn)
{
    const headers *seen = &turn->headers;
    /* The hub rounds the time of the renewal down. */
    int64_t renewal = turn->status == 429 && seen->limit_reset >= 0 ? seen->limit_reset + 1 : -1;
    return renewal > seen->retry_after ? renewal : seen->retry_after;
}

static dunlin_status pause_before_retry(const attempt *turn, double seconds)
{
    const dn_http_request *request = turn->request;
    if (turn->status == 429 && seconds >= 1)
        dn_log(DUNLIN_LOG_WARNING, "%s limits the rate of requests; waiting %g s%s", turn->origin,
               seconds, turn->http->settings->token ? "" : " (the limit is higher with HF_TOKEN)");
    else
        dn_log(seconds >= 1 ? DUNLIN_LOG_INFO : DUNLIN_LOG_DEBUG,
               "a request to %s failed; trying again in %g s", turn->origin, seconds);
    for (double end = dn_now() + seconds; dn_now() < end;) {
        DN_TRY(dn_interrupt_check(turn->error));
        if (request->is_download)
            DN_TRY(request->sink(request->user, turn->offset, "", 0, turn->error));
        nanosleep(&(struct timespec){.tv_nsec = POLL_NANOSECONDS}, NULL);
    }
    return DUNLIN_OK;
}

static void fill_reply(const attempt *turn, dn_http_reply *reply)
{
    const headers *seen = &turn->headers;
    reply->status = turn->status;
    reply->wait_seconds = asked_wait(turn);
    reply->size = seen->linked_size >= 0 ? seen->linked_size : seen->length;
    memcpy(reply->error_code, seen->error_code, sizeof reply->error_code);
    memcpy(reply->etag, turn->linked_etag[0] ? turn->linked_etag : seen->etag, sizeof reply->etag);
}

dunlin_status dn_http_send(dn_http *http, const dn_http_request *request, dn_http_reply *reply,
                           dunlin_error *error)
{
    char *url = dn_format("%s/%s", http->settings->endpoint, request->path);
    if (!url)
        return dn_fail_memory(error);
    double seconds = http->settings->answer_seconds;
    if (request->hurried)
        seconds = fmin(seconds, HURRIED_SECONDS);
    uint64_t offset = request->from, farthest = offset;
    double waited = 0;
    /* Every try starts at the hub again, because the storage's signed URLs expire. */
    for (int failures = 1;; failures++) {
        attempt turn = {.http = http,
                        .request = request,
                        .error = error,
                        .deadline = dn_now() + seconds,
                        .offset = offset};
        dunlin_status status = follow_redirects(&turn, url);
        if (request->is_download)
            offset = turn.offset;
        if (offset > farthest) {
            farthest = offset;
            failures = 1;
            waited = 0;
        }
        fill_reply(&turn, reply);
        double pause =
            reply->wait_seconds >= 0 ? (double)reply->wait_seconds : ldexp(0.25, failures - 1);
        waited += pause;
        bool retries = turn.transient && !request->hurried && failures < MAX_TRIES &&
                       waited <= MAX_WAIT_SECONDS;
        if (retries)
            status = pause_before_retry(&turn, pause);
        if (!retries || status != DUNLIN_OK) {
            free(url);
            return status;
        }
    }
}
