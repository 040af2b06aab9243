/* What names a request in the log, in a header and in its reply. Clients may choose it, so it
 * proves nothing and need not be unique. */
#ifndef DUNLIN_SERVER_REQUEST_ID_H
#define DUNLIN_SERVER_REQUEST_ID_H

#include "server/bounds.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char text[DN_MAX_REQUEST_ID_BYTES + 1]; /* printable ASCII */
    bool is_clients;
} dn_request_id;

dn_request_id dn_request_id_draw(void);
/* Takes the first usable id that the client gives. */
void dn_request_id_offer(dn_request_id *id, const char *text, size_t length);

#endif
