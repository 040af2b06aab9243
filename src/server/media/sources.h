/* Where the operator lets clients' images come from, beside their requests. */
#ifndef DUNLIN_SERVER_MEDIA_SOURCES_H
#define DUNLIN_SERVER_MEDIA_SOURCES_H

#include "server/service.h"

#include <curl/curl.h>

/* For curl_url_set: spaces and letters beyond ASCII are escaped, as a browser would. */
enum { DN_MEDIA_URL_FLAGS = CURLU_ALLOW_SPACE | CURLU_URLENCODE };

/* Refuses a domain or a folder that could never match. */
dunlin_status dn_check_media_settings(const dn_service_settings *settings, dunlin_error *error);

/* A URL that the settings allow. */
typedef struct {
    CURLU *url;
    char *host; /* of an http or https URL; all of it that a message may show */
    char *path; /* of a file: URL, unescaped */
} dn_media_source;

/* Touches neither the network nor the file. Free the source after a failure too. */
dunlin_status dn_media_source_parse(const dn_service_settings *settings, const char *url,
                                    dn_media_source *source, dunlin_error *error);
void dn_media_source_free(dn_media_source *source);

/* Opens `path` for reading if it leads to a regular file within `folder`. */
dunlin_status dn_open_within(const char *folder, const char *path, int *fd, dunlin_error *error);

#endif
