/* Holds a request's choices to its structured_outputs. */
#ifndef DUNLIN_ENGINE_REQUEST_CONSTRAINT_H
#define DUNLIN_ENGINE_REQUEST_CONSTRAINT_H

#include "engine/request/sampling.h"

/* On the submitting thread, so that a large schema holds up no step. Without structured_outputs,
 * sampling->guide stays NULL. */
dunlin_status dn_constraint_compile(const dn_sampling_rules *rules, json_object *options,
                                    dn_sampling *sampling, dunlin_error *error);

/* Makes the cursor's mask a bit for each token that may come next: the end tokens too, where the
 * text may end, and only allowed_token_ids. *ready is false if patience ran out. */
dunlin_status dn_constraint_mask(const dn_sampling *sampling, dn_guide_cursor *cursor,
                                 dn_patience patience, bool *ready, dunlin_error *error);

#endif
