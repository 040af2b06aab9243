#include "server/media/sources.h"

#include "base/file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

/* Whether the part is `expected`, in either case. A port that is left out is its scheme's. */
static bool has_part(CURLU *url, CURLUPart part, const char *expected)
{
    char *text = NULL;
    curl_url_get(url, part, &text, CURLU_DEFAULT_PORT);
    bool is_equal = text && expected && strcasecmp(text, expected) == 0;
    curl_free(text);
    return is_equal;
}

/* Reads a host, perhaps with a port, as that of a URL, so that both are spelled alike. */
static dunlin_status parse_domain(const char *domain, CURLU *url, dunlin_error *error)
{
    bool is_bare_ipv6 = domain[0] != '[' && strchr(domain, ':') != strrchr(domain, ':');
    char *text = is_bare_ipv6 ? dn_format("http://[%s]", domain) : dn_format("http://%s", domain);
    CURLUcode code = text && url ? curl_url_set(url, CURLUPART_URL, text, 0) : CURLUE_OUT_OF_MEMORY;
    free(text);
    if (code == CURLUE_OUT_OF_MEMORY)
        return dn_fail_memory(error);
    if (code != CURLUE_OK || strpbrk(domain, "/*@?#,"))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "--allowed-media-domains takes names of hosts, such as example.com or "
                       "example.com:8080, with spaces between them, not \"%.200s\"",
                       domain);
    return DUNLIN_OK;
}

dunlin_status dn_check_media_settings(const dn_service_settings *settings, dunlin_error *error)
{
    for (size_t i = 0; i < settings->media_domains.count; i++) {
        CURLU *url = curl_url();
        dunlin_status status = parse_domain(settings->media_domains.items[i], url, error);
        curl_url_cleanup(url);
        DN_TRY(status);
    }
    if (settings->media_folder && !dn_is_folder(settings->media_folder))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "--allowed-local-media-path must be a folder, and %s is not",
                       settings->media_folder);
    return DUNLIN_OK;
}

static dunlin_status check_host(dn_names domains, const dn_media_source *source,
                                dunlin_error *error)
{
    for (size_t i = 0; i < domains.count; i++) {
        CURLU *allowed = curl_url();
        char *port = NULL;
        dunlin_status status = parse_domain(domains.items[i], allowed, error);
        bool matches = status == DUNLIN_OK && has_part(allowed, CURLUPART_HOST, source->host) &&
                       (curl_url_get(allowed, CURLUPART_PORT, &port, 0) == CURLUE_NO_PORT ||
                        has_part(source->url, CURLUPART_PORT, port));
        curl_free(port);
        curl_url_cleanup(allowed);
        if (matches || status != DUNLIN_OK)
            return status;
    }
    return dn_fail(error, DUNLIN_ERROR_INVALID,
                   "--allowed-media-domains does not let the server fetch from %.200s; send the "
                   "image as a data: URL",
                   source->host);
}

static dunlin_status fail_url(CURLUcode code, dunlin_error *error)
{
    if (code == CURLUE_OUT_OF_MEMORY)
        return dn_fail_memory(error);
    return dn_fail(error, DUNLIN_ERROR_INVALID,
                   "an image must be a valid data:, http:, https: or file: URL");
}

dunlin_status dn_media_source_parse(const dn_service_settings *settings, const char *url,
                                    dn_media_source *source, dunlin_error *error)
{
    *source = (dn_media_source){.url = curl_url()};
    CURLUcode code = source->url ? curl_url_set(source->url, CURLUPART_URL, url, DN_MEDIA_URL_FLAGS)
                                 : CURLUE_OUT_OF_MEMORY;
    if (code != CURLUE_OK)
        return fail_url(code, error);
    if (has_part(source->url, CURLUPART_SCHEME, "file")) {
        if (!settings->media_folder)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "the server reads no files without --allowed-local-media-path; send the "
                           "image as a data: URL");
        code = curl_url_get(source->url, CURLUPART_PATH, &source->path, CURLU_URLDECODE);
        return code == CURLUE_OK ? DUNLIN_OK : fail_url(code, error);
    }
    if (!has_part(source->url, CURLUPART_SCHEME, "http") &&
        !has_part(source->url, CURLUPART_SCHEME, "https"))
        return fail_url(CURLUE_UNSUPPORTED_SCHEME, error);
    code = curl_url_get(source->url, CURLUPART_HOST, &source->host, 0);
    return code == CURLUE_OK ? check_host(settings->media_domains, source, error)
                             : fail_url(code, error);
}

void dn_media_source_free(dn_media_source *source)
{
    curl_url_cleanup(source->url);
    curl_free(source->host);
    curl_free(source->path);
    *source = (dn_media_source){0};
}

static bool lies_in(const char *folder, const char *path)
{
    size_t length = strlen(folder);
    while (length > 0 && folder[length - 1] == '/')
        length--;
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

/* The file is first only held, which neither blocks nor wakes a device. The system then says where
 * that very file lies, so no link that changes meanwhile can lead outside. */
static int open_held(const char *real_folder, int held)
{
    char name[64], real_path[PATH_MAX] = "";
    snprintf(name, sizeof name, "/proc/self/fd/%d", held);
    struct stat facts;
    if (readlink(name, real_path, sizeof real_path - 1) < 0 || !lies_in(real_folder, real_path) ||
        fstat(held, &facts) != 0 || !S_ISREG(facts.st_mode))
        return -1;
    return open(name, O_RDONLY | O_CLOEXEC);
}

/* Neither the message nor a detour through ".." may tell what exists outside. */
dunlin_status dn_open_within(const char *folder, const char *path, int *fd, dunlin_error *error)
{
    char real_folder[PATH_MAX];
    bool seems_within = realpath(folder, real_folder) && !strstr(path, "/../") &&
                        (lies_in(real_folder, path) || lies_in(folder, path));
    int held = seems_within ? open(path, O_PATH | O_CLOEXEC) : -1;
    *fd = held < 0 ? -1 : open_held(real_folder, held);
    if (held >= 0)
        close(held);
    if (*fd >= 0)
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_INVALID,
                   "the URL names no file that the server can read within "
                   "--allowed-local-media-path");
}
