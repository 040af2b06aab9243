/* The transport of ranks that a launcher has started. The library is loaded only when they join, so
 * all else runs where MPI is not installed. MPI's own errors end the job. */
#ifndef DUNLIN_PARALLEL_MPI_H
#define DUNLIN_PARALLEL_MPI_H

#include "parallel/transport.h"

/* The rank that a launcher gave this process, or -1. */
long dn_launcher_rank(void);
/* Once in a process's life. Fails in a build without MPI. */
dunlin_status dn_mpi_start(dn_transport *transport, dunlin_error *error);

#endif
