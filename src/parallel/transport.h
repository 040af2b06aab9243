/* How messages get from one rank to another: through MPI, or on one host through shared memory. */
#ifndef DUNLIN_PARALLEL_TRANSPORT_H
#define DUNLIN_PARALLEL_TRANSPORT_H

#include "base/error.h"

/* Messages between two ranks arrive in order within a channel. */
typedef enum { DN_CHANNEL_MAIN, DN_CHANNEL_RETURN } dn_channel;

enum { DN_CHANNEL_COUNT = DN_CHANNEL_RETURN + 1, DN_MAX_TRANSFER_BYTES = INT32_MAX };

/* Stays in its place from its posting until it is complete. */
typedef struct {
    size_t peer;
    void *data;
    size_t bytes; /* of a receipt: the room, and once it is complete what came */
    bool outgoing, complete;
    dn_channel channel;
    void *request; /* the transport's own */
} dn_transfer;

typedef struct {
    size_t rank, count;
    void (*post)(dn_transfer *transfer);
    /* Makes progress with all that is posted, and sets `complete` if this one is. */
    void (*test)(dn_transfer *transfer);
    void (*stop)(void);
    /* Ends every process of the job. */
    void (*end_job)(void);
} dn_transport;

#endif
