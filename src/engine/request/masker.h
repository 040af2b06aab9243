/* A thread for the masks that are too slow for the step thread. Jobs take short turns, so that a
 * slow one holds up no other, and all together use one core at most. */
#ifndef DUNLIN_ENGINE_REQUEST_MASKER_H
#define DUNLIN_ENGINE_REQUEST_MASKER_H

#include "grammar/guide.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

/* While it is busy, the guide and the cursors belong to the masker. */
typedef struct dn_mask_job {
    dn_guide *guide;
    dn_guide_cursor **cursors;
    size_t count;
    atomic_bool busy, abandoned;
    STAILQ_ENTRY(dn_mask_job) link;
} dn_mask_job;

typedef struct {
    void (*on_done)(void *context);
    void *context;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    STAILQ_HEAD(, dn_mask_job) jobs;
    bool started, stopping;
    pthread_t thread;
} dn_masker;

/* `on_done` is called on its thread after each job. Stop it also after a failure. */
dunlin_status dn_masker_start(dn_masker *masker, void (*on_done)(void *context), void *context,
                              dunlin_error *error);
/* Unfinished jobs are dropped. */
void dn_masker_stop(dn_masker *masker);
void dn_masker_add(dn_masker *masker, dn_mask_job *job);

#endif
