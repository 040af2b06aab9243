/* Bodies as they arrive, within one budget for all of them. */
#ifndef DUNLIN_SERVER_HTTP_UPLOAD_H
#define DUNLIN_SERVER_HTTP_UPLOAD_H

#include "server/http/throttle.h"

/* Start from {0}. */
typedef struct dn_upload {
    dn_buffer text;
    int refusal; /* HTTP's status, once the body is given up: the rest of it is discarded */
    double began_s;
    LIST_ENTRY(dn_upload) link; /* while it has text */
} dn_upload;

typedef struct {
    size_t body_limit;
    dn_throttle throttle;
    size_t bytes; /* of the bodies that are arriving */
    LIST_HEAD(, dn_upload) arriving;
} dn_uploads;

/* To make room, this may give up any body that is arriving. `whole_bytes` is what the bodies that
 * have arrived still hold of the budget. */
void dn_upload_append(dn_uploads *all, dn_upload *upload, const char *piece, size_t length,
                      size_t whole_bytes);
/* Takes the text out of the budget, and hands it over. */
dn_buffer dn_upload_take(dn_uploads *all, dn_upload *upload);
void dn_upload_free(dn_uploads *all, dn_upload *upload);

#endif
