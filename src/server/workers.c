#include "server/workers.h"

#include "base/file.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Enough that one huge prompt does not delay the others; they sleep when there is no work. */
enum { THREAD_COUNT = 4 };

STAILQ_HEAD(job_queue, dn_worker_job);

struct dn_workers {
    pthread_mutex_t lock; /* guards the queues and `stopping` */
    pthread_cond_t changed;
    struct job_queue waiting, finished;
    bool stopping;

    int wake_fd; /* readable while jobs are finished */
    struct event *wake;
    pthread_t threads[THREAD_COUNT];
    size_t thread_count;
};

static dn_worker_job *take(struct job_queue *queue)
{
    dn_worker_job *job = STAILQ_FIRST(queue);
    if (job)
        STAILQ_REMOVE_HEAD(queue, link);
    return job;
}

static void *work(void *argument)
{
    dn_workers *workers = argument;
    pthread_mutex_lock(&workers->lock);
    for (dn_worker_job *job; (job = take(&workers->waiting)) || !workers->stopping;) {
        if (!job) {
            pthread_cond_wait(&workers->changed, &workers->lock);
            continue;
        }
        pthread_mutex_unlock(&workers->lock);
        job->work(job->argument);
        pthread_mutex_lock(&workers->lock);
        STAILQ_INSERT_TAIL(&workers->finished, job, link);
        eventfd_write(workers->wake_fd, 1);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

static void collect(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    dn_workers *workers = argument;
    struct job_queue finished = STAILQ_HEAD_INITIALIZER(finished);
    eventfd_t count;
    pthread_mutex_lock(&workers->lock);
    eventfd_read(fd, &count);
    STAILQ_CONCAT(&finished, &workers->finished);
    pthread_mutex_unlock(&workers->lock);
    for (dn_worker_job *job; (job = take(&finished));)
        job->then(job->argument);
}

dunlin_status dn_workers_start(struct event_base *loop, dn_workers **started, dunlin_error *error)
{
    dn_workers *workers = *started = malloc(sizeof *workers);
    if (!workers)
        return dn_fail_memory(error);
    *workers = (dn_workers){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .waiting = STAILQ_HEAD_INITIALIZER(workers->waiting),
        .finished = STAILQ_HEAD_INITIALIZER(workers->finished),
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    if (workers->wake_fd < 0)
        return dn_fail_errno(error, "create", "an event descriptor");
    workers->wake = event_new(loop, workers->wake_fd, EV_READ | EV_PERSIST, collect, workers);
    if (!workers->wake || event_add(workers->wake, NULL) != 0)
        return dn_fail_memory(error);
    for (; workers->thread_count < THREAD_COUNT; workers->thread_count++) {
        errno = pthread_create(&workers->threads[workers->thread_count], NULL, work, workers);
        if (errno != 0)
            return dn_fail_errno(error, "start", "a thread");
    }
    return DUNLIN_OK;
}

void dn_workers_submit(dn_workers *workers, dn_worker_job *job)
{
    pthread_mutex_lock(&workers->lock);
    STAILQ_INSERT_TAIL(&workers->waiting, job, link);
    pthread_cond_signal(&workers->changed);
    pthread_mutex_unlock(&workers->lock);
}

void dn_workers_stop(dn_workers *workers)
{
    if (!workers)
        return;
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->changed);
    pthread_mutex_unlock(&workers->lock);
    for (size_t i = 0; i < workers->thread_count; i++)
        pthread_join(workers->threads[i], NULL);
    if (workers->wake) {
        collect(workers->wake_fd, EV_READ, workers);
        event_free(workers->wake);
    }
    if (workers->wake_fd >= 0)
        close(workers->wake_fd);
    free(workers);
}
