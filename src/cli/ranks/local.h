/* Starts the other ranks on this host as children, and makes this process rank 0.
 *
 * They talk through shared memory. mpirun would listen on every interface whatever it is told, and
 * kill the ranks at a SIGTERM that rank 0 answers by draining. */
#ifndef DUNLIN_CLI_RANKS_LOCAL_H
#define DUNLIN_CLI_RANKS_LOCAL_H

#include "base/error.h"

/* The command line of such a rank is this word, its number, the number of ranks and rank 0's
 * process id. */
#define DN_FOLLOW_WORD "--follow-rank-0"

/* From here on, the death of any rank ends this process, and the reverse. The token may be NULL. */
dunlin_status dn_local_ranks_start(size_t ranks, const char *hf_token, dunlin_error *error);
/* After leaving the job: waits until the others have ended. */
void dn_local_ranks_finish(void);
/* In one of the others, before it joins. `words` follow DN_FOLLOW_WORD. */
dunlin_status dn_local_ranks_enter(char *const *words, dunlin_error *error);

/* For any rank but 0: when a signal to stop goes to all, rank 0 still needs it for the drain. */
void dn_leave_stopping_to_rank_0(void);

#endif
