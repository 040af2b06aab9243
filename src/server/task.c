#include "server/task.h"

#include "base/log.h"
#include "server/bounds.h"
#include "server/lifecycle.h"

#include <stdlib.h>
#include <sys/resource.h>

/* Parsing more than this is not quick, and cannot be interrupted. */
enum { LARGE_BODY_BYTES = 512 << 10 };

typedef struct {
    dn_task *task;
    struct event *readable;
} watcher;

struct dn_task {
    dn_task_runner *runner;
    const dn_task_callbacks *callbacks;
    void *owner;
    dn_call call;

    /* While `with_worker`, the call and the text are the worker's. */
    dn_worker_job job;
    dn_buffer text;
    bool with_worker;

    watcher *watchers; /* one for each prompt */
    size_t watcher_count;
    bool watching;
};

/* Each connection and each prompt takes a descriptor, and the usual soft limit is only 1024. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

dunlin_status dn_task_runner_open(dn_task_runner *runner, dn_service *service, dunlin_error *error)
{
    raise_descriptor_limit();
    *runner = (dn_task_runner){.service = service, .loop = event_base_new()};
    if (!runner->loop)
        return dn_fail(error, DUNLIN_ERROR_IO, "cannot create an event loop");
    return dn_workers_start(runner->loop, &runner->workers, error);
}

void dn_task_runner_close(dn_task_runner *runner)
{
    dn_workers_stop(runner->workers);
    if (runner->loop)
        event_base_free(runner->loop);
}

static void free_text(dn_task *task)
{
    task->runner->unread_bytes -= task->text.length;
    dn_buffer_free(&task->text);
}

static void free_task(dn_task *task)
{
    for (size_t i = 0; i < task->watcher_count; i++)
        event_free(task->watchers[i].readable);
    free(task->watchers);
    free_text(task);
    dn_call_free(&task->call);
    free(task);
}

static void finish(dn_task *task)
{
    task->callbacks->finish(task->owner, &task->call);
    free_task(task);
}

static void finish_out_of_memory(dn_task *task)
{
    (void)dn_fail_memory(&task->call.refusal.error);
    dn_call_fail(&task->call);
    finish(task);
}

/* While nobody takes a request's outputs, the engine pauses it. */
static void set_watching(dn_task *task, bool watching)
{
    if (watching == task->watching)
        return;
    task->watching = watching;
    for (size_t i = 0; i < task->watcher_count; i++) {
        struct event *readable = task->watchers[i].readable;
        if (!watching) {
            event_del(readable);
        } else if (dn_call_open_request(&task->call, i) && event_add(readable, NULL) != 0) {
            finish_out_of_memory(task);
            return;
        }
    }
}

static void deliver(dn_task *task)
{
    dn_call *call = &task->call;
    if (call->done)
        finish(task);
    else
        set_watching(task, !call->streaming || task->callbacks->send_events(task->owner, call));
}

static void take_outputs(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    watcher *woken = argument;
    dn_task *task = woken->task;
    size_t prompt = (size_t)(woken - task->watchers);
    dn_call_advance(&task->call, prompt);
    if (!dn_call_open_request(&task->call, prompt))
        event_del(woken->readable);
    deliver(task);
}

static bool make_watchers(dn_task *task)
{
    size_t count = dn_call_request_count(&task->call);
    task->watchers = calloc(count, sizeof *task->watchers);
    for (size_t i = 0; task->watchers && i < count; i++) {
        watcher *made = &task->watchers[i];
        made->task = task;
        made->readable =
            event_new(task->runner->loop, dunlin_request_fd(dn_call_open_request(&task->call, i)),
                      EV_READ | EV_PERSIST, take_outputs, made);
        if (!made->readable)
            return false;
        task->watcher_count++;
    }
    return task->watchers != NULL;
}

static void start_on_worker(void *argument)
{
    dn_task *task = argument;
    dn_call_start(&task->call, task->text.data ? task->text.data : "", task->text.length);
}

/* Even a start that succeeded is not trusted, since a part of it may have been cut short. */
static void rewind_call(void *argument)
{
    dn_task *task = argument;
    dn_call_rewind(&task->call);
}

static void fetch_on_worker(void *argument)
{
    dn_task *task = argument;
    dn_call_fetch(&task->call);
}

static void continue_on_worker(void *argument)
{
    dn_task *task = argument;
    dn_call_continue(&task->call);
}

/* Whether the call needs a worker again, for its media or after them. */
static bool resubmit(dn_task *task)
{
    dn_worker_job *job = &task->job;
    if (!task->call.body) /* the route has read it, or the call has failed */
        return false;
    job->rewind = NULL; /* which would lose the media */
    job->work = task->call.lacks_media ? fetch_on_worker : continue_on_worker;
    if (task->call.lacks_media)
        dn_workers_submit_idle(task->runner->workers, job);
    else
        dn_workers_submit(task->runner->workers, job, true);
    return true;
}

static void return_from_worker(void *argument, bool ran)
{
    dn_task *task = argument;
    if (ran && !task->job.cancelled && resubmit(task))
        return;
    task->with_worker = false;
    free_text(task);
    if (task->job.cancelled) {
        bool stopped = task->call.refusal.error.status == DUNLIN_ERROR_STOPPED;
        dn_log(DUNLIN_LOG_DEBUG, "a client left, and preparing its request %s",
               stopped ? "was stopped" : "ran to its end");
        free_task(task);
    } else if (ran && (task->call.done || make_watchers(task))) {
        deliver(task);
    } else {
        finish_out_of_memory(task);
    }
}

dn_task *dn_task_new(dn_task_runner *runner, const dn_route *route,
                     const dn_task_callbacks *callbacks, void *owner)
{
    dn_task *task = malloc(sizeof *task);
    if (!task)
        return NULL;
    *task = (dn_task){
        .runner = runner,
        .callbacks = callbacks,
        .owner = owner,
        .call = dn_call_new(runner->service, route, callbacks->send_events != NULL),
        .job = {.work = start_on_worker, .then = return_from_worker, .argument = task},
    };
    return task;
}

void dn_task_set_origin(dn_task *task, size_t key, dn_target target, const dn_request_id *id)
{
    task->call.id = *id;
    task->call.target = target;
    task->call.key = key;
}

void dn_task_start(dn_task *task, dn_buffer *text, json_object *parsed)
{
    dn_call *call = &task->call;
    call->body = parsed;
    if (text) {
        task->text = *text;
        task->runner->unread_bytes += text->length;
        task->job.rewind = call->route->changes_server ? NULL : rewind_call;
        *text = (dn_buffer){0};
    }
    if (!call->route->fields) {
        dn_call_start(call, "", 0);
        finish(task);
    } else if (dn_call_keep_query(call, &call->refusal.error) != DUNLIN_OK ||
               dn_call_enqueue(call, 1, &call->refusal.error) != DUNLIN_OK) {
        dn_call_fail(call);
        finish(task);
    } else {
        task->with_worker = true;
        dn_workers_submit(task->runner->workers, &task->job,
                          task->text.length > LARGE_BODY_BYTES || call->route->changes_server);
    }
}

const dn_call *dn_task_call(const dn_task *task)
{
    return task->with_worker ? NULL : &task->call;
}

void dn_task_resume(dn_task *task)
{
    set_watching(task, true);
}

void dn_task_fail(dn_task *task, const dn_refusal *refusal)
{
    task->call.refusal = *refusal;
    dn_call_fail(&task->call);
    finish(task);
}

void dn_task_abandon(dn_task *task)
{
    if (!task->with_worker || dn_workers_cancel(task->runner->workers, &task->job))
        free_task(task);
}
