/* Where a running sequence's recurrent state is, and which states of a span become snapshots.
 *
 * A later prompt can go on only from a snapshot. So they are made where prompts part: at the ends
 * of messages and of prompts, and where a prompt leaves the cached pages. */
#ifndef DUNLIN_ENGINE_SCHEDULING_RECURRENCE_H
#define DUNLIN_ENGINE_SCHEDULING_RECURRENCE_H

#include "cache/slots.h"
#include "engine/scheduling/sequence.h"

typedef struct {
    dn_slot own, source; /* the same after its first span */
    size_t position;     /* of the state in `source`. Tokens that have run since are in its tail */
} dn_recurrent_state;

typedef struct {
    dn_slots *slots;
    const dn_pages *pages; /* NULL without a prefix cache: only a request's own choices share */
    const dn_sequence *sequence;
    const dn_page_key *keys; /* of its full pages, up to the one after the span's last */
} dn_state_cache;

dn_recurrence dn_recurrence_plan(const dn_state_cache *cache, const dn_span *span,
                                 dn_recurrent_state *state);

#endif
