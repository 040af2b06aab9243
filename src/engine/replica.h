/* The requests of one data-parallel replica, from their arrival to their end. Most models have one.
 */
#ifndef DUNLIN_ENGINE_REPLICA_H
#define DUNLIN_ENGINE_REPLICA_H

#include "engine/speculation/speculation.h"

typedef struct {
    dn_scheduler scheduler;
    dn_speculation speculation;
    dn_profile *profile;
} dn_replica;

/* Roughly the tokens that the replica would run before it is done with the request's prompt. */
size_t dn_replica_cost(const dn_replica *replica, const dunlin_request *request);
void dn_replica_add(dn_replica *replica, dunlin_request *request);
/* Planning looks at every sequence, so a long list of texts goes in as others end. */
void dn_replica_feed(dn_replica *replica, dunlin_request *request, size_t more);
/* A paused request gives up its pages, and is recomputed, mostly from the cache, when it goes on.
 */
void dn_replica_pause(dn_replica *replica, dunlin_request *request, bool paused);
/* After a change of what a request or its choices wait for. */
void dn_replica_update_holds(dunlin_request *request);
/* The first choice has run the prompt. */
void dn_replica_end_prompt(dn_replica *replica, dunlin_request *request);

void dn_replica_finish(dn_replica *replica, dn_choice *choice);
void dn_replica_cancel(dn_replica *replica, dunlin_request *request);
/* Once `request->failure` is set. */
void dn_replica_fail(dn_replica *replica, dunlin_request *request);
void dn_replica_fail_memory(dn_replica *replica, dunlin_request *request);

/* For each request before a step. Choices whose masks are slow sit out steps until the masker is
 * done with them. */
void dn_replica_find_masks(dn_replica *replica, dunlin_request *request, dn_masker *masker);
/* Whether the choice can be drawn for, at once or after brief work. */
bool dn_replica_has_mask(dn_replica *replica, dn_choice *choice);

#endif
