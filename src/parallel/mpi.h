/* The few MPI calls that Dunlin makes. The library is loaded only when ranks join, so a single
 * process runs where MPI is not installed. MPI's own errors end the job. */
#ifndef DUNLIN_PARALLEL_MPI_H
#define DUNLIN_PARALLEL_MPI_H

#include "base/error.h"

/* Messages between two ranks arrive in order within a channel. */
typedef enum { DN_CHANNEL_MAIN, DN_CHANNEL_RETURN } dn_channel;

enum { DN_MAX_TRANSFER_BYTES = INT32_MAX };

typedef struct {
    size_t peer;
    void *data;
    size_t bytes; /* of a receipt: the room, and once it is complete what came */
    bool outgoing, complete;
    dn_channel channel;
    void *request;
} dn_transfer;

/* Fails in a build without MPI, with a message that starts with `wanted_for`. */
dunlin_status dn_mpi_require(const char *wanted_for, dunlin_error *error);
/* Once in a process's life. */
dunlin_status dn_mpi_start(size_t *rank, size_t *count, dunlin_error *error);
void dn_mpi_stop(void);
void dn_mpi_abort(void);

void dn_mpi_post(dn_transfer *transfer);
/* Makes progress, and sets `complete` if it is. */
void dn_mpi_test(dn_transfer *transfer);

#endif
