/* Threads for what would hold up the event loop. Nobody knows beforehand how long a job takes, so
 * each starts in a lane for quick ones, and leaves it for a slower lane when it has used the lane's
 * time. A job thus waits only for jobs about as slow as itself, and few hold memory at once.
 * Slower lanes have a lower priority, which leaves the cores to the model.
 *
 * All but `work` runs on the loop's thread. */
#ifndef DUNLIN_SERVER_WORKERS_H
#define DUNLIN_SERVER_WORKERS_H

#include "base/error.h"

#include <event2/event.h>
#include <sys/queue.h>

typedef struct dn_worker_job {
    void (*work)(void *argument);
    /* When the next lane is full, `work` is interrupted (base/interrupt.h), and this readies it to
     * start over there. With NULL, a job keeps its lane. */
    void (*rewind)(void *argument);
    /* `ran` is false if there was no memory for a thread. May free the job. */
    void (*then)(void *argument, bool ran);
    void *argument;

    /* The workers' own. */
    size_t lane;
    struct dn_worker *worker;
    bool cancelled;
    TAILQ_ENTRY(dn_worker_job) link;
} dn_worker_job;

typedef struct dn_workers dn_workers;

/* Stop the workers after a failure too. */
dunlin_status dn_workers_start(struct event_base *loop, dn_workers **started, dunlin_error *error);
/* A job that `is_large` skips the quick lanes. */
void dn_workers_submit(dn_workers *workers, dn_worker_job *job, bool is_large);
/* For a job that mostly waits, as for another host. Such jobs have a wide lane of their own. */
void dn_workers_submit_idle(dn_workers *workers, dn_worker_job *job);
/* True if the job was waiting, and is now forgotten. Otherwise it is interrupted, and `then`
 * follows. */
bool dn_workers_cancel(dn_workers *workers, dn_worker_job *job);
/* Completes every job, `then` included, and frees the workers. */
void dn_workers_stop(dn_workers *workers);

#endif
