#include "server/media/download.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "checkpoint/hub/client.h"
#include "image/image.h"
#include "server/bounds.h"

enum { POLL_MS = 50, HTTP_OK = 200 };

typedef struct {
    dn_downloader *from;
    CURL *curl;
    dn_buffer *file;
    dunlin_status status;
    dunlin_error *error;
} transfer;

static long http_status(const transfer *job)
{
    long status = 0;
    curl_easy_getinfo(job->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static dunlin_status keep(transfer *job, const char *bytes, size_t length)
{
    curl_off_t announced = -1;
    curl_easy_getinfo(job->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &announced);
    if (announced > DN_MAX_IMAGE_BYTES || job->file->length + length > DN_MAX_IMAGE_BYTES)
        return dn_fail_image_bytes(job->error);
    DN_TRY(job->from->admit(job->from->context, length, job->error));
    dn_buffer_append(job->file, bytes, length);
    return job->file->failed ? dn_fail_memory(job->error) : DUNLIN_OK;
}

/* The body of a redirect or of an error is not waited for. */
static size_t on_body(char *bytes, size_t size, size_t count, void *argument)
{
    transfer *job = argument;
    if (http_status(job) != HTTP_OK)
        return 0;
    job->status = keep(job, bytes, size * count);
    return job->status == DUNLIN_OK ? size * count : 0;
}

/* As curl_easy_perform, which would notice an interruption only once a second. */
static CURLcode perform(transfer *job)
{
    CURLM *connections = job->from->connections;
    CURLMcode code = curl_multi_add_handle(connections, job->curl);
    for (int running = 1; code == CURLM_OK && running && job->status == DUNLIN_OK;) {
        code = curl_multi_perform(connections, &running);
        if (code == CURLM_OK && running && job->status == DUNLIN_OK) {
            code = curl_multi_poll(connections, NULL, 0, POLL_MS, NULL);
            job->status = dn_interrupt_check(job->error);
        }
    }
    int left;
    const CURLMsg *done = curl_multi_info_read(connections, &left);
    CURLcode result = done ? done->data.result : CURLE_OUT_OF_MEMORY;
    curl_multi_remove_handle(connections, job->curl);
    return result;
}

static dunlin_status send_request(transfer *job, const dn_media_source *source)
{
    long left_ms = lround(fmax(job->from->deadline_s - dn_now(), 0) * 1000) + 1;
    curl_easy_setopt(job->curl, CURLOPT_CURLU, source->url);
    curl_easy_setopt(job->curl, CURLOPT_TIMEOUT_MS, left_ms);
    CURLcode result = perform(job);
    curl_easy_setopt(job->curl, CURLOPT_CURLU, NULL);
    DN_TRY(job->status);
    if (result == CURLE_OK || result == CURLE_WRITE_ERROR)
        return DUNLIN_OK;
    if (result == CURLE_OUT_OF_MEMORY)
        return dn_fail_memory(job->error);
    return dn_fail(job->error, DUNLIN_ERROR_INVALID, "cannot fetch the image from %.200s: %s",
                   source->host, curl_easy_strerror(result));
}

static dunlin_status follow(const transfer *job, dn_media_source *source)
{
    struct curl_header *location;
    char *target = NULL;
    long status = http_status(job);
    if (status / 100 != 3 ||
        curl_easy_header(job->curl, "Location", 0, CURLH_HEADER, -1, &location) != CURLHE_OK ||
        curl_url_set(source->url, CURLUPART_URL, location->value, DN_MEDIA_URL_FLAGS) !=
            CURLUE_OK ||
        curl_url_get(source->url, CURLUPART_URL, &target, 0) != CURLUE_OK)
        return dn_fail(job->error, DUNLIN_ERROR_INVALID,
                       "cannot fetch the image: %.200s answers with status %ld", source->host,
                       status);
    dn_media_source_free(source);
    dunlin_status parsed = dn_media_source_parse(job->from->settings, target, source, job->error);
    curl_free(target);
    if (source->path)
        parsed = dn_fail(job->error, DUNLIN_ERROR_INVALID, "another host may not name a file");
    if (parsed == DUNLIN_ERROR_INVALID)
        dn_error_prefix(job->error, "after a redirect");
    return parsed;
}

static dunlin_status download(transfer *job, dn_media_source *source)
{
    curl_easy_setopt(job->curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(job->curl, CURLOPT_WRITEDATA, job);
    curl_easy_setopt(job->curl, CURLOPT_CONNECTTIMEOUT, (long)DN_FETCH_SILENCE_S);
    curl_easy_setopt(job->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(job->curl, CURLOPT_LOW_SPEED_TIME, (long)DN_FETCH_SILENCE_S);
    for (int redirects = 0;; redirects++) {
        DN_TRY(send_request(job, source));
        if (http_status(job) == HTTP_OK)
            return DUNLIN_OK;
        DN_TRY(follow(job, source));
        if (redirects == DN_MAX_FETCH_REDIRECTS)
            return dn_fail(job->error, DUNLIN_ERROR_INVALID,
                           "cannot fetch the image within the limit of %d redirects",
                           DN_MAX_FETCH_REDIRECTS);
    }
}

dunlin_status dn_download_image(dn_downloader *from, dn_media_source *source, dn_buffer *file,
                                dunlin_error *error)
{
    transfer job = {from, dn_curl_new(), file, DUNLIN_OK, error};
    if (job.curl && !from->connections)
        from->connections = curl_multi_init();
    dunlin_status status =
        job.curl && from->connections ? download(&job, source) : dn_fail_memory(error);
    curl_easy_cleanup(job.curl);
    return status;
}

void dn_downloader_close(dn_downloader *from)
{
    if (from->connections)
        curl_multi_cleanup(from->connections);
}
