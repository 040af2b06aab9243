/* A few threads for what would hold up the event loop. Jobs start in the order given. */
#ifndef DUNLIN_SERVER_WORKERS_H
#define DUNLIN_SERVER_WORKERS_H

#include "base/error.h"

#include <event2/event.h>
#include <sys/queue.h>

typedef struct dn_worker_job {
    void (*work)(void *argument); /* on a worker */
    void (*then)(void *argument); /* afterwards, on the loop; may free the job */
    void *argument;
    STAILQ_ENTRY(dn_worker_job) link;
} dn_worker_job;

typedef struct dn_workers dn_workers;

/* Stop the workers after a failure too. */
dunlin_status dn_workers_start(struct event_base *loop, dn_workers **started, dunlin_error *error);
void dn_workers_submit(dn_workers *workers, dn_worker_job *job);
/* Completes every job, `then` included, and frees the workers. */
void dn_workers_stop(dn_workers *workers);

#endif
