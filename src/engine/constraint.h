/* Holds a request's choices to its structured_outputs. */
#ifndef DUNLIN_ENGINE_CONSTRAINT_H
#define DUNLIN_ENGINE_CONSTRAINT_H

#include "engine/sampling.h"

/* On the submitting thread, so that a large schema holds up no step. Without structured_outputs,
 * sampling->guide stays NULL. */
dunlin_status dn_constraint_compile(const dn_sampling_rules *rules, json_object *options,
                                    dn_sampling *sampling, dunlin_error *error);
/* A bit for each token that may come next: the end tokens too, where the text may end. */
dunlin_status dn_constraint_mask(const dn_sampling *sampling, dn_state state, uint64_t *mask,
                                 dunlin_error *error);

#endif
