/* Fetching one request's images over HTTP. It blocks, and heeds base/interrupt.h. */
#ifndef DUNLIN_SERVER_MEDIA_DOWNLOAD_H
#define DUNLIN_SERVER_MEDIA_DOWNLOAD_H

#include "base/buffer.h"
#include "server/media/sources.h"

typedef struct {
    const dn_service_settings *settings;
    double deadline_s;
    /* Asked before more bytes are kept. */
    dunlin_status (*admit)(void *context, size_t bytes, dunlin_error *error);
    void *context;
    CURLM *connections; /* from the first download on */
} dn_downloader;

/* Fills the empty `file`. Each redirect replaces *source, and must be allowed too. */
dunlin_status dn_download_image(dn_downloader *from, dn_media_source *source, dn_buffer *file,
                                dunlin_error *error);
void dn_downloader_close(dn_downloader *from);

#endif
