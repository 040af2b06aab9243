/* The step thread, and everything that other threads exchange with it. One lock guards all of that,
 * and the step thread takes it once a step. */
#ifndef DUNLIN_ENGINE_ENGINE_H
#define DUNLIN_ENGINE_ENGINE_H

#include "engine/runner.h"

typedef struct dn_engine dn_engine;
typedef dunlin_status dn_engine_job(void *context, dunlin_error *error);

dunlin_status dn_engine_start(dn_runner_setup setup, dn_engine **engine, dunlin_error *error);
/* Also frees the requests that were not released. */
void dn_engine_stop(dn_engine *engine);

/* Fails in the child of a fork, which has neither the engine's threads nor the use of its locks.
 * There, only dn_engine_stats may be called. */
dunlin_status dn_engine_check_process(const dn_engine *engine, dunlin_error *error);
/* Also fails, with the cause, once the executor has failed. Then so does every request. */
dunlin_status dn_engine_health(dn_engine *engine, dunlin_error *error);

void dn_engine_submit(dn_engine *engine, dunlin_request *request);
dunlin_stats dn_engine_stats(dn_engine *engine);
/* Runs `job` on the step thread between two steps, when the executor is idle, and waits. */
dunlin_status dn_engine_call(dn_engine *engine, dn_engine_job *job, void *context,
                             dunlin_error *error);
/* As dunlin_reset_prefix_cache. */
dunlin_status dn_engine_reset_cache(dn_engine *engine, bool preempts, bool *was_reset,
                                    dunlin_error *error);

/* What becomes of the requests that an engine already has when it is held. */
typedef enum { DN_HOLD_ABORT, DN_HOLD_WAIT, DN_HOLD_KEEP } dn_hold_mode;

/* Returns once no step runs, and none will until it is resumed. Requests may still come and be
 * cancelled. One that is paused for its reader is kept, not waited for. */
void dn_engine_hold(dn_engine *engine, dn_hold_mode mode);
/* Returns once the requests that came meanwhile count as running ones for the next hold. */
void dn_engine_resume(dn_engine *engine);

/* These three are for a job of dn_engine_call, while it is held. */

/* Forgets prefixes, images' rows and adapters' slots, and takes these. `executor` is NULL while
 * there is none. */
void dn_engine_restart(dn_engine *engine, dn_executor *executor, dn_tower_setup tower);
/* Gives the memory of free pages and slots back to the system. */
void dn_engine_trim(dn_engine *engine);
/* As if the executor had failed. */
void dn_engine_fail(dn_engine *engine, const dunlin_error *cause);

/* engine.c also defines the functions of dunlin.h that take a request. */

#endif
