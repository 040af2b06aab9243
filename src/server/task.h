/* Drives a call from the event loop: starts it on a worker, then polls the model's requests. All
 * functions and callbacks here run on the loop's thread. */
#ifndef DUNLIN_SERVER_TASK_H
#define DUNLIN_SERVER_TASK_H

#include "server/call.h"
#include "server/workers.h"

typedef struct dn_task dn_task;

/* Who waits for a call. */
typedef struct {
    /* Takes the events in call->reply. False pauses the task until dn_task_resume. */
    bool (*send_events)(void *owner, dn_call *call);
    /* Takes the reply, or the last events, of a call that is done. The task is then freed. */
    void (*finish)(void *owner, dn_call *call);
} dn_task_callbacks;

typedef struct {
    dn_service *service;
    struct event_base *loop;
    dn_workers *workers;
    size_t unread_bytes; /* of the bodies that wait for a worker, or are with one */
} dn_task_runner;

/* Close the runner after a failure too, and only once its tasks are finished or abandoned. */
dunlin_status dn_task_runner_open(dn_task_runner *runner, dn_service *service, dunlin_error *error);
void dn_task_runner_close(dn_task_runner *runner);

/* NULL when out of memory. The route may stream if `send_events` is set. */
dn_task *dn_task_new(dn_task_runner *runner, const dn_route *route,
                     const dn_task_callbacks *callbacks, void *owner);
/* As dn_call's members. */
void dn_task_set_origin(dn_task *task, size_t key, dn_target target, const dn_request_id *id);
/* Takes over the body: `text`, or else `parsed`. May finish before it returns. */
void dn_task_start(dn_task *task, dn_buffer *text, json_object *parsed);
/* NULL while a worker has it. */
const dn_call *dn_task_call(const dn_task *task);
void dn_task_resume(dn_task *task);
/* Finishes a task that has begun to stream, with a failure. */
void dn_task_fail(dn_task *task, const dn_refusal *refusal);
/* Stops the work and frees the task, with no more callbacks. Not for use inside them. */
void dn_task_abandon(dn_task *task);

#endif
