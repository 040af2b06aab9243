/* The server's workers, with jobs that stay busy until they are released or interrupted. */
#include "base/interrupt.h"
#include "server/workers.h"
#include "unit.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

enum { JOBS = 16, PLACES = 4, SECONDS_BEFORE_GIVING_UP = 120 };

typedef struct {
    dn_worker_job job;
    atomic_bool released;
    atomic_int starts, niceness;
    pthread_mutex_t gate; /* a test holds it to block the job */
    bool cut_short, done;
    int rewinds;
} busy_job;

typedef struct {
    struct event_base *loop;
    dn_workers *workers;
    busy_job jobs[JOBS];
    int niceness;
} fixture;

static void work(void *argument)
{
    busy_job *self = argument;
    self->starts++;
    pthread_mutex_lock(&self->gate);
    pthread_mutex_unlock(&self->gate);
    do {
        self->niceness = getpriority(PRIO_PROCESS, 0);
        self->cut_short = dn_interrupt_check(NULL) != DUNLIN_OK;
    } while (!self->cut_short && !self->released);
}

static void rewind_job(void *argument)
{
    ((busy_job *)argument)->rewinds++;
}

static void then(void *argument, bool ran)
{
    ((busy_job *)argument)->done = ran;
}

static int set_up(void **state)
{
    static fixture f;
    f = (fixture){.loop = event_base_new(), .niceness = getpriority(PRIO_PROCESS, 0)};
    for (size_t i = 0; i < JOBS; i++)
        f.jobs[i] = (busy_job){.job = {work, rewind_job, then, &f.jobs[i]},
                               .gate = PTHREAD_MUTEX_INITIALIZER};
    *state = &f;
    return dn_workers_start(f.loop, &f.workers, NULL) != DUNLIN_OK;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    for (size_t i = 0; i < JOBS; i++)
        f->jobs[i].released = true;
    dn_workers_stop(f->workers);
    event_base_free(f->loop);
    return 0;
}

static void turn(fixture *f)
{
    event_base_loop(f->loop, EVLOOP_NONBLOCK);
    usleep(1000);
}

static void finish(fixture *f, busy_job *job)
{
    job->released = true;
    while (!job->done)
        turn(f);
}

/* Fills the lane that large jobs start in. They keep it, since they cannot rewind. */
static void fill_slow_lane(fixture *f)
{
    for (size_t i = 0; i < PLACES; i++) {
        f->jobs[i].job.rewind = NULL;
        dn_workers_submit(f->workers, &f->jobs[i].job, true);
    }
}

static void a_slow_job_goes_on_at_a_lower_priority(void **state)
{
    fixture *f = *state;
    if (f->niceness == 19)
        skip();
    dn_workers_submit(f->workers, &f->jobs[0].job, false);
    while (!f->jobs[0].starts || f->jobs[0].niceness <= f->niceness)
        turn(f);
    finish(f, &f->jobs[0]);
    assert_int_equal(f->jobs[0].starts, 1);

    f->jobs[1].job.rewind = NULL;
    dn_workers_submit(f->workers, &f->jobs[1].job, false);
    finish(f, &f->jobs[1]);
    assert_int_equal(f->jobs[1].niceness, f->niceness);
}

static void a_quick_job_passes_slow_ones(void **state)
{
    fixture *f = *state;
    f->jobs[JOBS - 1].released = true;
    for (size_t i = 0; i < JOBS; i++)
        dn_workers_submit(f->workers, &f->jobs[i].job, false);
    while (!f->jobs[JOBS - 1].done)
        turn(f);
    for (size_t i = 0; i < JOBS - 1; i++)
        assert_false(f->jobs[i].done);
}

static void a_quick_job_passes_blocked_ones(void **state)
{
    fixture *f = *state;
    for (size_t i = 0; i < PLACES; i++)
        pthread_mutex_lock(&f->jobs[i].gate);
    a_quick_job_passes_slow_ones(state);
    for (size_t i = 0; i < PLACES; i++)
        pthread_mutex_unlock(&f->jobs[i].gate);
}

static void a_slow_job_without_a_place_starts_over_when_it_gets_one(void **state)
{
    fixture *f = *state;
    busy_job *late = &f->jobs[PLACES];
    fill_slow_lane(f);
    dn_workers_submit(f->workers, &late->job, false);
    while (!late->rewinds)
        turn(f);
    assert_null(late->job.worker);
    finish(f, &f->jobs[0]);
    finish(f, late);
    assert_int_equal(late->starts, 2);
    assert_false(late->cut_short);
}

static void the_oldest_and_the_newest_both_get_a_place(void **state)
{
    fixture *f = *state;
    fill_slow_lane(f);
    for (size_t i = PLACES; i < JOBS; i++)
        dn_workers_submit(f->workers, &f->jobs[i].job, true);
    finish(f, &f->jobs[0]);
    finish(f, &f->jobs[1]);
    assert_non_null(f->jobs[PLACES].job.worker);
    assert_non_null(f->jobs[JOBS - 1].job.worker);
}

static void cancelling_stops_a_running_job_and_forgets_a_waiting_one(void **state)
{
    fixture *f = *state;
    busy_job *running = &f->jobs[0], *waiting = &f->jobs[PLACES];
    fill_slow_lane(f);
    dn_workers_submit(f->workers, &waiting->job, true);
    assert_true(dn_workers_cancel(f->workers, &waiting->job));
    assert_false(dn_workers_cancel(f->workers, &running->job));
    while (!running->done)
        turn(f);
    assert_true(running->cut_short);
    assert_null(waiting->job.worker);
    assert_int_equal(waiting->starts, 0);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    alarm(SECONDS_BEFORE_GIVING_UP);
    const struct CMUnitTest tests[] = {
        CASE(a_slow_job_goes_on_at_a_lower_priority),
        CASE(a_quick_job_passes_slow_ones),
        CASE(a_quick_job_passes_blocked_ones),
        CASE(a_slow_job_without_a_place_starts_over_when_it_gets_one),
        CASE(the_oldest_and_the_newest_both_get_a_place),
        CASE(cancelling_stops_a_running_job_and_forgets_a_waiting_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
