/* Lets the refusal of a translated request name what the client wrote, and not the chat that was
 * made of it. */
#ifndef DUNLIN_SERVER_AGENTS_PLACES_H
#define DUNLIN_SERVER_AGENTS_PLACES_H

#include "base/json.h"

/* The member of call->given that leads from a chat's fields, and from places such as messages[2]
 * and messages[2].content[0], to the request's own. It is there once translation has succeeded. */
#define DN_PLACES "places"

/* `given` may be NULL. */
void dn_restate_refusal(const json_object *given, dunlin_error *error);

#endif
