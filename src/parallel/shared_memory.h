/* The transport of ranks that Dunlin starts on one host. It opens no socket, and its memory has no
 * name, so no other process can reach it. */
#ifndef DUNLIN_PARALLEL_SHARED_MEMORY_H
#define DUNLIN_PARALLEL_SHARED_MEMORY_H

#include "parallel/transport.h"

/* Makes the memory of a job, as a descriptor to close() that is not inherited by default. */
dunlin_status dn_shared_memory_create(size_t ranks, int *fd, dunlin_error *error);
/* Completes a transport whose `rank`, `count` and `end_job` are set. */
dunlin_status dn_shared_memory_start(int fd, dn_transport *transport, dunlin_error *error);

#endif
