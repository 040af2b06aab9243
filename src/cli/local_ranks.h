/* Starts the other ranks on this host, through mpirun, and makes this process rank 0.
 *
 * mpirun starts a shell as rank 0, whose only work is to hand over the environment that says how to
 * join. So the process that the user started keeps its terminal, files, signals and exit status. */
#ifndef DUNLIN_CLI_LOCAL_RANKS_H
#define DUNLIN_CLI_LOCAL_RANKS_H

#include "base/error.h"

/* From here on, the death of any rank ends this process, and the reverse. The token may be NULL. */
dunlin_status dn_local_ranks_start(size_t ranks, const char *hf_token, dunlin_error *error);
/* After leaving the job: waits until the others have ended. */
void dn_local_ranks_finish(void);

#endif
