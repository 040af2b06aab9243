/* An executor over several processes, each of which runs one of the device's own kind. Rank 0 takes
 * the calls, and the others follow its commands.
 *
 * The stages form a ring: a step's wanted rows come back to the first stage, which has the head.
 * Every rank takes the steps in the order of their launch, so a later step may use any page that an
 * earlier one has given up. */
#ifndef DUNLIN_EXECUTOR_RANKS_RANKS_H
#define DUNLIN_EXECUTOR_RANKS_RANKS_H

#include "executor/ranks/processes.h"

/* It has no device of its own to attach. */
extern const dn_executor_kind dn_ranks_executor;

/* These two are for once all ranks have opened it. */

/* The other ranks' whole work, until they are dismissed. */
void dn_ranks_executor_follow(dn_executor *executor);
void dn_ranks_executor_dismiss(dn_executor *executor);

#endif
