/* Runs one step: plan, forward pass, sampling, and staging each request's outputs. All of this
 * belongs to the step thread, so there are no locks here. */
#ifndef DUNLIN_ENGINE_RUNNER_H
#define DUNLIN_ENGINE_RUNNER_H

#include "engine/request.h"
#include "engine/sampler.h"
#include "engine/speculation.h"

typedef struct {
    const dn_model *model;
    const dn_compute *compute;
    dn_step_limits limits;
    size_t pages, idle_pages;
    dn_speculation_setup speculation;
} dn_runner_setup;

typedef struct {
    dn_runner_setup setup;
    dn_cache_plan cache;
    char *page_memory;
    dn_arena arena;
    dn_scheduler scheduler;
    dn_decoder decoder;
    dn_step step;
    dn_speculation speculation;
    dn_sampler *samplers; /* per thread */
    struct dn_wanted_row *rows;
    double seconds_per_token; /* of the last large step; 0 before the first */
} dn_runner;

/* The target's, with pages that also hold the drafter's part. */
dn_cache_plan dn_runner_cache_plan(const dn_runner_setup *setup);
/* Work space, without the KV pool. */
size_t dn_runner_bytes(dn_runner_setup setup);
/* Start from {0}, and free it also after a failure. */
dunlin_status dn_runner_init(dn_runner *runner, dn_runner_setup setup, dunlin_error *error);
void dn_runner_free(dn_runner *runner);

void dn_runner_add(dn_runner *runner, dunlin_request *request);
void dn_runner_cancel(dn_runner *runner, dunlin_request *request);
/* A paused request gives up its pages, and is recomputed, mostly from the cache, when it goes on.
 */
void dn_runner_pause(dn_runner *runner, dunlin_request *request, bool paused);
/* False if nothing could run. */
bool dn_runner_step(dn_runner *runner);
/* Gives the memory of free pages back to the system. */
void dn_runner_trim(dn_runner *runner);

#endif
