/* The step thread, and everything that other threads exchange with it. One lock guards all of that,
 * and the step thread takes it once a step. */
#ifndef DUNLIN_ENGINE_ENGINE_H
#define DUNLIN_ENGINE_ENGINE_H

#include "engine/runner.h"

typedef struct dn_engine dn_engine;

dunlin_status dn_engine_start(dn_runner_setup setup, dn_crew *crew, dn_engine **engine,
                              dunlin_error *error);
/* Also frees the requests that were not released. */
void dn_engine_stop(dn_engine *engine);

/* Fails in the child of a fork, which has neither the engine's threads nor the use of its locks.
 * There, only dn_engine_stats may be called. */
dunlin_status dn_engine_check_process(const dn_engine *engine, dunlin_error *error);

void dn_engine_submit(dn_engine *engine, dunlin_request *request);
dunlin_stats dn_engine_stats(dn_engine *engine);
/* Runs `job` on the step thread between two steps, when the thread pool is free, and waits. */
void dn_engine_call(dn_engine *engine, void (*job)(void *context), void *context);

/* engine.c also defines the functions of dunlin.h that take a request. */

#endif
