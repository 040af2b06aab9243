/* The images of a chat that lie elsewhere. The library takes only data: URLs, so they become such.
 */
#ifndef DUNLIN_SERVER_MEDIA_MEDIA_H
#define DUNLIN_SERVER_MEDIA_MEDIA_H

#include "server/call.h"

/* Sets call->lacks_media if its body has any, and refuses those that are not allowed. Counts the
 * other images against the limits. */
dunlin_status dn_find_media(dn_call *call, dunlin_error *error);
/* Puts them in the body. It waits for other hosts, and heeds base/interrupt.h. */
dunlin_status dn_fetch_media(dn_call *call, dunlin_error *error);
/* Once the call holds no image any more. */
void dn_release_media(dn_call *call);

#endif
