/* This process among the ranks of a job, and waiting for messages between them. One thread at a
 * time may use it. */
#ifndef DUNLIN_PARALLEL_RANKS_H
#define DUNLIN_PARALLEL_RANKS_H

#include "base/machine.h"
#include "parallel/transport.h"

/* Before joining: a started transport, to take in place of MPI. */
void dn_ranks_use(dn_transport transport);
/* Checks that all ranks are of one version, and binds the calling thread to this rank's share of
 * the host. With neither a transport nor a launcher it stays alone. Leave also after a failure. */
dunlin_status dn_ranks_join(dunlin_error *error);
void dn_ranks_leave(void);
/* Ends every process of the job. */
void dn_ranks_abort(void);

/* 0 and 1 in a process that has not joined. */
size_t dn_own_rank(void);
size_t dn_rank_count(void);
const char *dn_rank_host(size_t rank);
/* Among the ranks on its host. */
size_t dn_own_index_on_host(void);
/* What the host offers to this rank, beside the others on it. */
dn_machine dn_rank_machine(void);

/* A longer wait than this ends the job, which cannot go on without a rank. 0: no limit. */
void dn_ranks_set_patience(double seconds);
double dn_ranks_patience(void);

static inline dn_transfer dn_to_rank(size_t peer, const void *data, size_t bytes)
{
    return (dn_transfer){peer, (void *)data, bytes, .outgoing = true};
}

static inline dn_transfer dn_from_rank(size_t peer, void *data, size_t bytes)
{
    return (dn_transfer){peer, data, bytes};
}

void dn_post(dn_transfer *transfer);
/* Waits for transfers that were posted, spinning: a large one moves only while both ends ask. */
void dn_await(dn_transfer *transfers, size_t count);
/* Posts them all, and waits. */
void dn_exchange(dn_transfer *transfers, size_t count);
void dn_send(size_t peer, const void *data, size_t bytes);
size_t dn_receive(size_t peer, void *data, size_t room);
/* For a small message that may be long in coming: sleeps more, the longer it takes. */
void dn_receive_idly(size_t peer, void *data, size_t bytes);
/* `items` has one for each rank. Each rank fills its own, and gets the others'. */
void dn_gather_everywhere(void *items, size_t item_bytes);

#endif
