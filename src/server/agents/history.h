/* Between the items of a Responses request and the store. An item's id is KIND_RESPONSE_INDEX, so
 * it tells which response holds it. */
#ifndef DUNLIN_SERVER_AGENTS_HISTORY_H
#define DUNLIN_SERVER_AGENTS_HISTORY_H

#include "server/agents/translation.h"

#define DN_RESPONSE_PREFIX "resp_"
/* The member of call->given with the items of the earlier turns. */
#define DN_HISTORY "previous_response_id's items"

/* Sets DN_HISTORY, makes "input" a list, and puts items in place of references to them. */
void dn_recall_history(dn_translation *in, dn_call *call);
/* Appends all those items as the store has them, and changes them on the way. */
dunlin_status dn_write_history(json_object *given, const char *response_id, dn_buffer *out,
                               dunlin_error *error);
/* Fails with a 404. */
dunlin_status dn_refuse_unknown_response(dn_call *call, const char *field, dn_text_span id,
                                         dunlin_error *error);

#endif
