#include "server/workers.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/interrupt.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LANE_COUNT = 5, LARGE_LANE = 2, IDLE_LANE = 4, PLACES = 4, IDLE_PLACES = 256 };
enum { US_PER_S = 1000 * 1000, LEAST_WAIT_US = 1000 };

/* A job that is blocked, on a lock for instance, uses up its time too, but this much more slowly.
 */
enum { BLOCKED_DISCOUNT = 25 };

static const struct {
    long allowance_us; /* of a thread's own time on a core; 0 is no limit */
    int niceness;      /* above the server's */
} lanes[LANE_COUNT] = {{4 * 1000, 0}, {50 * 1000, 4}, {US_PER_S, 5}, {0, 6}, {0, 5}};

/* A thread cannot get its priority back, so each job has a new one. */
typedef struct dn_worker {
    dn_workers *all;
    dn_worker_job *job;
    pthread_t thread;
    _Atomic pid_t id; /* once it has begun */
    atomic_int niceness;
    atomic_bool interrupted;
    double began_s;
    struct event *timer;
    SLIST_ENTRY(dn_worker) link;
} worker;

struct dn_workers {
    struct event_base *loop;
    TAILQ_HEAD(job_queue, dn_worker_job) waiting[LANE_COUNT];
    bool newest_is_next[LANE_COUNT];
    size_t running[LANE_COUNT];
    SLIST_HEAD(, dn_worker) leaving; /* done with their jobs, but not yet joined */
    int niceness;

    /* A worker that is done writes its address here. A lock would let a thread of low priority hold
     * up the loop. */
    int done_fds[2];
    struct event *done;
};

static void apply_niceness(worker *self)
{
    pid_t id = atomic_load(&self->id);
    int niceness = atomic_load(&self->niceness);
    if (id && niceness)
        setpriority(PRIO_PROCESS, (id_t)id, self->all->niceness + niceness);
}

static void *work(void *argument)
{
    worker *self = argument;
    atomic_store(&self->id, gettid());
    apply_niceness(self);
    dn_interrupt_watch(&self->interrupted);
    self->job->work(self->job->argument);
    dn_interrupt_watch(NULL);
    while (write(self->all->done_fds[1], &argument, sizeof argument) < 0 && errno == EINTR)
        continue;
    return NULL;
}

static void check_after(worker *self, long wait_us)
{
    wait_us = wait_us < LEAST_WAIT_US ? LEAST_WAIT_US : wait_us;
    event_add(self->timer, &(struct timeval){wait_us / US_PER_S, wait_us % US_PER_S});
}

static void check_time(evutil_socket_t fd, short what, void *argument);

static bool start_worker(dn_workers *workers, dn_worker_job *job)
{
    worker *self = malloc(sizeof *self);
    if (!self)
        return false;
    *self = (worker){
        .all = workers,
        .job = job,
        .niceness = lanes[job->lane].niceness,
        .began_s = dn_now(),
        .timer = evtimer_new(workers->loop, check_time, self),
    };
    if (!self->timer || pthread_create(&self->thread, NULL, work, self) != 0) {
        if (self->timer)
            event_free(self->timer);
        free(self);
        return false;
    }
    job->worker = self;
    workers->running[job->lane]++;
    if (job->rewind && lanes[job->lane].allowance_us)
        check_after(self, lanes[job->lane].allowance_us);
    return true;
}

/* The oldest and the newest take turns, so that a newcomer need not wait for a crowd of slow jobs
 * to be found out, and none waits for ever. Jobs that keep their lane also keep their order. */
static dn_worker_job *take_next(dn_workers *workers, size_t lane)
{
    struct job_queue *queue = &workers->waiting[lane];
    dn_worker_job *job = TAILQ_LAST(queue, job_queue);
    if (!workers->newest_is_next[lane] || !job->rewind)
        job = TAILQ_FIRST(queue);
    workers->newest_is_next[lane] = !workers->newest_is_next[lane];
    TAILQ_REMOVE(queue, job, link);
    return job;
}

static void fill_places(dn_workers *workers)
{
    for (size_t lane = 0; lane < LANE_COUNT; lane++) {
        size_t places = lane == IDLE_LANE ? IDLE_PLACES : PLACES;
        while (workers->running[lane] < places && !TAILQ_EMPTY(&workers->waiting[lane])) {
            dn_worker_job *job = take_next(workers, lane);
            if (!start_worker(workers, job))
                job->then(job->argument, false);
        }
    }
}

static void leave_lane(worker *self, long used_us)
{
    dn_workers *workers = self->all;
    size_t next = self->job->lane + 1;
    if (workers->running[next] == PLACES) {
        atomic_store(&self->interrupted, true);
        return;
    }
    atomic_store(&self->niceness, lanes[next].niceness);
    apply_niceness(self);
    workers->running[self->job->lane++]--;
    workers->running[next]++;
    if (lanes[next].allowance_us)
        check_after(self, lanes[next].allowance_us - used_us);
    fill_places(workers);
}

static void check_time(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    worker *self = argument;
    clockid_t clock;
    struct timespec used;
    if (pthread_getcpuclockid(self->thread, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return; /* it has just ended */
    long used_us = used.tv_sec * US_PER_S + used.tv_nsec / 1000;
    long blocked_us = (long)((dn_now() - self->began_s) * US_PER_S / BLOCKED_DISCOUNT);
    used_us = used_us > blocked_us ? used_us : blocked_us;
    long allowance_us = lanes[self->job->lane].allowance_us;
    if (used_us < allowance_us)
        check_after(self, allowance_us - used_us);
    else
        leave_lane(self, used_us);
}

static void end_work(worker *self)
{
    dn_workers *workers = self->all;
    dn_worker_job *job = self->job;
    event_free(self->timer);
    SLIST_INSERT_HEAD(&workers->leaving, self, link);
    workers->running[job->lane]--;
    job->worker = NULL;
    if (atomic_load(&self->interrupted) && !job->cancelled) {
        job->rewind(job->argument);
        job->lane++;
        TAILQ_INSERT_TAIL(&workers->waiting[job->lane], job, link);
    } else {
        job->then(job->argument, true);
    }
}

/* A thread of low priority may be slow even to exit, so the loop does not wait for it. */
static void join_leaving(dn_workers *workers, bool wait)
{
    for (worker **at = &SLIST_FIRST(&workers->leaving), *self; (self = *at);) {
        if ((wait ? pthread_join(self->thread, NULL) : pthread_tryjoin_np(self->thread, NULL))) {
            at = &SLIST_NEXT(self, link);
        } else {
            *at = SLIST_NEXT(self, link);
            free(self);
        }
    }
}

static void collect(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    dn_workers *workers = argument;
    void *done[LANE_COUNT * PLACES];
    ssize_t bytes = read(fd, done, sizeof done);
    for (ssize_t i = 0; i < bytes / (ssize_t)sizeof *done; i++)
        end_work(done[i]);
    join_leaving(workers, false);
    fill_places(workers);
}

dunlin_status dn_workers_start(struct event_base *loop, dn_workers **started, dunlin_error *error)
{
    dn_workers *workers = *started = malloc(sizeof *workers);
    if (!workers)
        return dn_fail_memory(error);
    *workers = (dn_workers){
        .loop = loop,
        .niceness = getpriority(PRIO_PROCESS, 0),
        .done_fds = {-1, -1},
    };
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        TAILQ_INIT(&workers->waiting[lane]);
    if (pipe2(workers->done_fds, O_CLOEXEC) != 0)
        return dn_fail_errno(error, "create", "a pipe");
    workers->done = event_new(loop, workers->done_fds[0], EV_READ | EV_PERSIST, collect, workers);
    return workers->done && event_add(workers->done, NULL) == 0 ? DUNLIN_OK : dn_fail_memory(error);
}

static void submit(dn_workers *workers, dn_worker_job *job, size_t lane)
{
    job->lane = lane;
    TAILQ_INSERT_TAIL(&workers->waiting[lane], job, link);
    fill_places(workers);
}

void dn_workers_submit(dn_workers *workers, dn_worker_job *job, bool is_large)
{
    submit(workers, job, is_large ? LARGE_LANE : 0);
}

void dn_workers_submit_idle(dn_workers *workers, dn_worker_job *job)
{
    submit(workers, job, IDLE_LANE);
}

bool dn_workers_cancel(dn_workers *workers, dn_worker_job *job)
{
    job->cancelled = true;
    if (job->worker)
        atomic_store(&job->worker->interrupted, true);
    else
        TAILQ_REMOVE(&workers->waiting[job->lane], job, link);
    return !job->worker;
}

void dn_workers_stop(dn_workers *workers)
{
    if (!workers)
        return;
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        while (workers->running[lane] > 0)
            collect(workers->done_fds[0], EV_READ, workers);
    join_leaving(workers, true);
    if (workers->done)
        event_free(workers->done);
    for (size_t end = 0; end < DN_COUNT(workers->done_fds); end++)
        if (workers->done_fds[end] >= 0)
            close(workers->done_fds[end]);
    free(workers);
}
