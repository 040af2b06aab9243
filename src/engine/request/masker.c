#include "engine/request/masker.h"

#include "base/interrupt.h"
#include "base/pool.h"

#include <sys/resource.h>
#include <unistd.h>

/* Where cores are short, the steps of all requests go before the masks of a few. */
enum { NICENESS = 5 };

/* True if the job is over. */
static bool take_turn(dn_mask_job *job)
{
    dn_interrupt_watch(&job->abandoned);
    if (dn_guide_work(job->guide, job->cursors[job->count - 1], DN_ONE_TURN))
        job->count--;
    dn_interrupt_watch(NULL);
    return job->count == 0;
}

static void *run_jobs(void *argument)
{
    dn_masker *masker = argument;
    id_t self = (id_t)gettid();
    setpriority(PRIO_PROCESS, self, getpriority(PRIO_PROCESS, self) + NICENESS);
    pthread_mutex_lock(&masker->lock);
    while (!masker->stopping) {
        dn_mask_job *job = STAILQ_FIRST(&masker->jobs);
        if (!job) {
            pthread_cond_wait(&masker->changed, &masker->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&masker->jobs, link);
        pthread_mutex_unlock(&masker->lock);
        bool over = take_turn(job);
        if (over) {
            job->busy = false;
            masker->on_done(masker->context);
        }
        pthread_mutex_lock(&masker->lock);
        if (!over)
            STAILQ_INSERT_TAIL(&masker->jobs, job, link);
    }
    pthread_mutex_unlock(&masker->lock);
    return NULL;
}

dunlin_status dn_masker_start(dn_masker *masker, void (*on_done)(void *context), void *context,
                              dunlin_error *error)
{
    *masker = (dn_masker){on_done, context, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                          STAILQ_HEAD_INITIALIZER(masker->jobs)};
    DN_TRY(dn_thread_start(&masker->thread, run_jobs, masker, error));
    masker->started = true;
    return DUNLIN_OK;
}

void dn_masker_stop(dn_masker *masker)
{
    if (!masker->started)
        return;
    pthread_mutex_lock(&masker->lock);
    masker->stopping = true;
    pthread_cond_signal(&masker->changed);
    pthread_mutex_unlock(&masker->lock);
    pthread_join(masker->thread, NULL);
}

void dn_masker_add(dn_masker *masker, dn_mask_job *job)
{
    job->busy = true;
    pthread_mutex_lock(&masker->lock);
    STAILQ_INSERT_TAIL(&masker->jobs, job, link);
    pthread_cond_signal(&masker->changed);
    pthread_mutex_unlock(&masker->lock);
}
