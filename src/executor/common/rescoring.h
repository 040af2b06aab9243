/* Accelerators give only the usual log-probabilities. Other scores are made on the host, by the
 * CPU's sampler, from the logits of the rows that ask. The device's token stands. */
#ifndef DUNLIN_EXECUTOR_COMMON_RESCORING_H
#define DUNLIN_EXECUTOR_COMMON_RESCORING_H

#include "executor/executor.h"

typedef struct dn_rescorer dn_rescorer;

/* `pool` has `threads`. */
dunlin_status dn_rescorer_create(size_t vocab, dn_pool *pool, size_t threads,
                                 dn_rescorer **rescorer, dunlin_error *error);
void dn_rescorer_free(dn_rescorer *rescorer);

/* Draws of the target that have just finished. No step may have been launched since theirs. */
typedef struct {
    dn_executor *executor;
    dn_ticket ticket;
    size_t replica;
    const dn_draw *draws;
    dn_drawn *results;
    size_t count;
} dn_finished_draws;

/* Corrects the scores of those that are not the usual ones. Fails only as the executor does. */
dunlin_status dn_rescore(dn_rescorer *rescorer, dn_finished_draws finished, dunlin_error *error);

#endif
