#include "engine/engine.h"

#include "base/clock.h"
#include "base/floats.h"
#include "base/spare_time.h"
#include "engine/beams/beams.h"
#include "engine/vision/tower.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* A request pauses when this many outputs beyond one step's are unread, and goes on at half. */
enum { MOST_UNREAD = 1024 };
static const double IDLE_SECONDS_BEFORE_TRIM = 5;

typedef struct {
    dn_engine_job *job;
    void *context;
    dunlin_error *error;
    dunlin_status status;
    bool done;
} call;

struct dn_engine {
    dn_runner runner;
    dn_masker masker;
    dn_tower tower;
    dunlin_request *active; /* the step thread's */
    pthread_t thread;
    pid_t process;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool has_news, stopping;
    enum { RUNNING, STOPPING_STEPS, HELD, RESUMING } pace;
    dn_hold_mode hold_mode;
    dunlin_request *requests; /* all that exist, the newest first */
    dunlin_request *arrivals, *last_arrival;
    size_t arriving_choices;
    call *call;
    dunlin_stats stats;
    dunlin_error failure; /* the runner's */
};

static void wake(dn_engine *engine)
{
    engine->has_news = true;
    pthread_cond_broadcast(&engine->changed);
}

static void lock_and_wake(void *argument)
{
    dn_engine *engine = argument;
    pthread_mutex_lock(&engine->lock);
    wake(engine);
    pthread_mutex_unlock(&engine->lock);
}

static void forget_request(dn_engine *engine, dunlin_request *request)
{
    *(request->previous ? &request->previous->next : &engine->requests) = request->next;
    if (request->next)
        request->next->previous = request->previous;
}

static void take_arrivals(dn_engine *engine)
{
    while (engine->arrivals) {
        dunlin_request *request = engine->arrivals;
        engine->arrivals = request->next_active;
        request->next_active = engine->active;
        engine->active = request;
        dn_runner_add(&engine->runner, request);
    }
    engine->arriving_choices = 0;
}

/* Hands over staged outputs, and acts on what readers have done. */
static void exchange_with_readers(dn_engine *engine)
{
    for (dunlin_request **link = &engine->active; *link;) {
        dunlin_request *request = *link;
        dn_replica *replica = &engine->runner.replicas[request->replica];
        if (engine->failure.status != DUNLIN_OK && request->unfinished) {
            request->failure = engine->failure;
            dn_replica_fail(replica, request);
        }
        if (request->deferred && engine->pace == RESUMING) {
            request->deferred = false;
            dn_replica_update_holds(request);
        }
        if (request->cancelled)
            dn_replica_cancel(replica, request);
        bool over = !request->unfinished && !request->in_flight && !request->mask_job.busy;
        if (request->staged.first || over)
            dn_output_queue_deliver(&request->outputs, &request->staged, over);
        if (over) {
            *link = request->next_active;
            dn_tower_forget(&engine->tower, request);
            if (request->released) {
                forget_request(engine, request);
                dn_request_free(request);
            }
            continue;
        }
        size_t unread = request->outputs.unread.count;
        size_t one_step = engine->runner.setup.limits.tokens;
        if (request->paused ? unread <= MOST_UNREAD / 2 : unread > MOST_UNREAD + one_step)
            dn_replica_pause(replica, request, !request->paused);
        link = &request->next_active;
    }
}

static void answer_call(dn_engine *engine)
{
    call *asked = engine->call;
    if (!asked)
        return;
    pthread_mutex_unlock(&engine->lock);
    dn_runner_drain(&engine->runner);
    const dunlin_error *failure = &engine->runner.failure;
    asked->status = failure->status == DUNLIN_OK
                        ? asked->job(asked->context, asked->error)
                        : dn_fail(asked->error, failure->status, "%s", failure->message);
    dn_lap(engine->runner.setup.profile, DN_OP_IDLE);
    pthread_mutex_lock(&engine->lock);
    asked->done = true;
    engine->call = NULL;
    pthread_cond_broadcast(&engine->changed);
}

static void settle_hold(dn_engine *engine)
{
    if (engine->pace == RESUMING && !engine->arrivals) {
        engine->pace = RUNNING;
        wake(engine);
    }
    if (engine->pace != STOPPING_STEPS || engine->arrivals)
        return;
    for (const dunlin_request *request = engine->active;
         request && engine->hold_mode != DN_HOLD_KEEP; request = request->next_active)
        if (!request->deferred && !request->paused)
            return;
    pthread_mutex_unlock(&engine->lock);
    dn_runner_drain(&engine->runner);
    pthread_mutex_lock(&engine->lock);
    engine->pace = HELD;
    wake(engine);
}

static void note_failure(dn_engine *engine)
{
    if (engine->runner.failure.status != engine->failure.status)
        engine->failure = engine->runner.failure;
}

static void await_news(dn_engine *engine)
{
    dn_spare_time_lift_limit();
    double trim_at = dn_now() + IDLE_SECONDS_BEFORE_TRIM;
    do {
        pthread_mutex_unlock(&engine->lock);
        if (dn_now() >= trim_at) {
            dn_runner_trim(&engine->runner);
            trim_at = INFINITY;
        }
        double deadline = fmin(trim_at, dn_runner_keep_alive(&engine->runner));
        pthread_mutex_lock(&engine->lock);
        while (!engine->has_news &&
               dn_condition_wait_until(&engine->changed, &engine->lock, deadline))
            continue;
    } while (!engine->has_news);
    dn_lap(engine->runner.setup.profile, DN_OP_IDLE);
}

/* Finds masks and beams. True if a request has news that no step need bring. */
static bool prepare_requests(dn_engine *engine)
{
    bool has_news = false;
    for (dunlin_request *request = engine->active; request; request = request->next_active) {
        size_t unfinished = request->unfinished;
        dn_replica *replica = &engine->runner.replicas[request->replica];
        dn_replica_find_masks(replica, request, &engine->masker);
        has_news |= dn_beams_advance(replica, request) || request->unfinished < unfinished;
    }
    return has_news;
}

/* A step, and then the tower's share of the time. False if there was nothing to do. */
static bool take_turns(dn_engine *engine)
{
    double start = dn_now();
    bool ran = dn_runner_step(&engine->runner);
    if (!dn_tower_work(&engine->tower, engine->active, ran ? dn_now() - start : 0))
        return ran;
    dn_lap(engine->runner.setup.profile, DN_OP_EMBEDDING);
    if (!ran)
        dn_runner_keep_alive(&engine->runner);
    return true;
}

static void *run_steps(void *argument)
{
    dn_engine *engine = argument;
    pthread_mutex_lock(&engine->lock);
    while (!engine->stopping) {
        engine->has_news = false;
        take_arrivals(engine);
        answer_call(engine);
        note_failure(engine);
        exchange_with_readers(engine);
        settle_hold(engine);
        dn_runner_stats(&engine->runner, &engine->stats);
        if (engine->pace == HELD) {
            await_news(engine);
            continue;
        }
        pthread_mutex_unlock(&engine->lock);
        dn_spare_time_limit(engine->runner.setup.spare_cores);
        bool has_news = prepare_requests(engine);
        bool ran = take_turns(engine);
        pthread_mutex_lock(&engine->lock);
        if (!ran && !has_news)
            await_news(engine);
    }
    pthread_mutex_unlock(&engine->lock);
    dn_runner_drain(&engine->runner);
    dn_spare_time_lift_limit();
    dn_tower_stop(&engine->tower);
    return NULL;
}

static void free_engine(dn_engine *engine)
{
    dn_masker_stop(&engine->masker);
    for (dunlin_request *request = engine->requests, *next; request; request = next) {
        next = request->next;
        dn_request_free(request);
    }
    dn_runner_free(&engine->runner);
    pthread_cond_destroy(&engine->changed);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

static void start_tower(dn_engine *engine, dn_tower_setup setup)
{
    engine->tower =
        (dn_tower){setup, engine->runner.replicas, lock_and_wake, engine, {setup.cache_bytes}};
}

dunlin_status dn_engine_start(dn_runner_setup setup, dn_engine **engine, dunlin_error *error)
{
    dn_engine *created = calloc(1, sizeof *created);
    if (!created)
        return dn_fail_memory(error);
    created->process = getpid();
    pthread_mutex_init(&created->lock, NULL);
    dn_condition_init(&created->changed);
    dunlin_status status = dn_runner_init(&created->runner, setup, error);
    if (status == DUNLIN_OK)
        status = dn_masker_start(&created->masker, lock_and_wake, created, error);
    if (status == DUNLIN_OK) {
        start_tower(created, setup.tower);
        dn_runner_stats(&created->runner, &created->stats);
        status = dn_thread_start(&created->thread, run_steps, created, error);
    }
    if (status == DUNLIN_OK)
        *engine = created;
    else
        free_engine(created);
    return status;
}

void dn_engine_stop(dn_engine *engine)
{
    if (!engine)
        return;
    pthread_mutex_lock(&engine->lock);
    engine->stopping = true;
    wake(engine);
    pthread_mutex_unlock(&engine->lock);
    pthread_join(engine->thread, NULL);
    free_engine(engine);
}

dunlin_status dn_engine_check_process(const dn_engine *engine, dunlin_error *error)
{
    if (engine->process == getpid())
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_INVALID,
                   "a model's threads do not survive a fork; open one in each process");
}

dunlin_status dn_engine_health(dn_engine *engine, dunlin_error *error)
{
    DN_TRY(dn_engine_check_process(engine, error));
    pthread_mutex_lock(&engine->lock);
    dunlin_status status = engine->failure.status;
    if (status != DUNLIN_OK && error)
        *error = engine->failure;
    pthread_mutex_unlock(&engine->lock);
    return status;
}

static bool is_inherited(const dn_engine *engine)
{
    return dn_engine_check_process(engine, NULL) != DUNLIN_OK;
}

void dn_engine_submit(dn_engine *engine, dunlin_request *request)
{
    request->engine = engine;
    pthread_mutex_lock(&engine->lock);
    request->deferred = engine->pace != RUNNING;
    request->next = engine->requests;
    if (request->next)
        request->next->previous = request;
    engine->requests = request;
    *(engine->arrivals ? &engine->last_arrival->next_active : &engine->arrivals) = request;
    engine->last_arrival = request;
    engine->arriving_choices += request->sampling.choices;
    wake(engine);
    pthread_mutex_unlock(&engine->lock);
}

dunlin_stats dn_engine_stats(dn_engine *engine)
{
    if (is_inherited(engine))
        return (dunlin_stats){0};
    pthread_mutex_lock(&engine->lock);
    dunlin_stats stats = engine->stats;
    stats.waiting += engine->arriving_choices;
    pthread_mutex_unlock(&engine->lock);
    return stats;
}

dunlin_status dn_engine_call(dn_engine *engine, dn_engine_job *job, void *context,
                             dunlin_error *error)
{
    DN_TRY(dn_engine_check_process(engine, error));
    call own = {job, context, error};
    pthread_mutex_lock(&engine->lock);
    while (engine->call)
        pthread_cond_wait(&engine->changed, &engine->lock);
    engine->call = &own;
    wake(engine);
    while (!own.done)
        pthread_cond_wait(&engine->changed, &engine->lock);
    pthread_mutex_unlock(&engine->lock);
    return own.status;
}

void dn_engine_hold(dn_engine *engine, dn_hold_mode mode)
{
    pthread_mutex_lock(&engine->lock);
    if (engine->pace == RUNNING) {
        engine->pace = STOPPING_STEPS;
        engine->hold_mode = mode;
    }
    for (dunlin_request *request = engine->requests; request; request = request->next)
        request->cancelled |= mode == DN_HOLD_ABORT && !request->deferred;
    wake(engine);
    while (engine->pace != HELD)
        pthread_cond_wait(&engine->changed, &engine->lock);
    pthread_mutex_unlock(&engine->lock);
}

void dn_engine_resume(dn_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->pace = RESUMING;
    wake(engine);
    while (engine->pace != RUNNING)
        pthread_cond_wait(&engine->changed, &engine->lock);
    pthread_mutex_unlock(&engine->lock);
}

void dn_engine_restart(dn_engine *engine, dn_executor *executor, dn_tower_setup tower)
{
    for (dunlin_request *request = engine->active; request; request = request->next_active)
        dn_tower_forget(&engine->tower, request);
    dn_tower_stop(&engine->tower);
    start_tower(engine, tower);
    dn_runner_restart(&engine->runner, executor);
}

void dn_engine_trim(dn_engine *engine)
{
    dn_runner_trim(&engine->runner);
}

void dn_engine_fail(dn_engine *engine, const dunlin_error *cause)
{
    engine->runner.failure = *cause;
    dn_runner_give_up(&engine->runner);
}

typedef struct {
    dn_runner *runner;
    bool preempts, was_reset;
} cache_reset;

static dunlin_status reset_cache(void *context, dunlin_error *error)
{
    (void)error;
    cache_reset *reset = context;
    dn_runner *runner = reset->runner;
    for (size_t i = 0; !reset->preempts && i < runner->setup.replicas; i++)
        if (runner->replicas[i].scheduler.running)
            return DUNLIN_OK;
    for (size_t i = 0; i < runner->setup.replicas; i++)
        dn_scheduler_forget(&runner->replicas[i].scheduler);
    reset->was_reset = true;
    return DUNLIN_OK;
}

dunlin_status dn_engine_reset_cache(dn_engine *engine, bool preempts, bool *was_reset,
                                    dunlin_error *error)
{
    cache_reset reset = {&engine->runner, preempts};
    dunlin_status status = dn_engine_call(engine, reset_cache, &reset, error);
    *was_reset = reset.was_reset;
    return status;
}

dunlin_status dunlin_next(dunlin_request *request, int timeout_ms, const dunlin_output **output,
                          dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    dn_engine *engine = request->engine;
    if (is_inherited(engine)) {
        *output = NULL;
        request->failure_told = true;
        return dn_engine_check_process(engine, error);
    }
    pthread_mutex_lock(&engine->lock);
    *output = dn_output_queue_take(&request->outputs, &engine->lock, timeout_ms);
    if (*output && request->outputs.unread.count == MOST_UNREAD / 2)
        wake(engine);
    dunlin_status status =
        !*output && request->outputs.closed ? request->failure.status : DUNLIN_OK;
    request->failure_told |= status != DUNLIN_OK;
    if (status != DUNLIN_OK && error)
        *error = request->failure;
    pthread_mutex_unlock(&engine->lock);
    return status;
}

bool dunlin_done(dunlin_request *request)
{
    if (is_inherited(request->engine))
        return request->failure_told;
    pthread_mutex_lock(&request->engine->lock);
    bool done = request->outputs.closed && !request->outputs.unread.first &&
                (request->failure.status == DUNLIN_OK || request->failure_told);
    pthread_mutex_unlock(&request->engine->lock);
    return done;
}

int dunlin_request_fd(dunlin_request *request)
{
    if (is_inherited(request->engine))
        return -1;
    pthread_mutex_lock(&request->engine->lock);
    int fd = dn_output_queue_fd(&request->outputs);
    pthread_mutex_unlock(&request->engine->lock);
    return fd;
}

void dunlin_cancel(dunlin_request *request)
{
    if (is_inherited(request->engine))
        return;
    pthread_mutex_lock(&request->engine->lock);
    request->cancelled = true;
    wake(request->engine);
    pthread_mutex_unlock(&request->engine->lock);
}

void dunlin_release(dunlin_request *request)
{
    if (!request || is_inherited(request->engine))
        return;
    dn_engine *engine = request->engine;
    pthread_mutex_lock(&engine->lock);
    request->cancelled = request->released = true;
    bool over = request->outputs.closed;
    if (over)
        forget_request(engine, request);
    else
        wake(engine);
    pthread_mutex_unlock(&engine->lock);
    if (over)
        dn_request_free(request);
}
