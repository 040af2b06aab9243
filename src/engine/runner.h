/* The step loop: plans a step in every replica, launches them together, and draws from them. All of
 * this belongs to the step thread, so there are no locks here. */
#ifndef DUNLIN_ENGINE_RUNNER_H
#define DUNLIN_ENGINE_RUNNER_H

#include "engine/adapters/slots.h"
#include "engine/draws.h"
#include "engine/scheduling/mixing.h"
#include "engine/vision/job.h"
#include "executor/common/rescoring.h"

typedef struct {
    const dn_model *model; /* whole */
    dn_step_limits limits;
    size_t replicas, stages;
    size_t pages, idle_pages, slots, snapshots; /* of each replica */
    size_t adapter_slots;
    bool is_host, pools;
    size_t spare_cores;
    dn_speculation_setup speculation;
    dn_executor *executor; /* these two may be NULL for sizing */
    dn_profile *profile;
    dn_tower_setup tower; /* for the engine around it */
    dn_pool *pool;        /* of `threads`, for scores that the executor does not give */
    size_t threads;
} dn_runner_setup;

typedef struct {
    dn_runner_setup setup;
    dn_arena arena;
    dn_replica *replicas;
    dn_draw_set *draws; /* beside those */
    float *states;      /* or, if the model pools, a step's for each */

    /* A ring of the launches that can be in flight. */
    size_t depth, launched, retired;
    dn_ticket *tickets;
    dn_step *steps;         /* [launch][replica] */
    dn_microbatch *batches; /* beside those */

    dn_rescorer *rescorer; /* NULL until it is needed */
    dn_adapter_slots adapters;
    dn_mixing mixing;
    dunlin_error failure; /* of the executor. Then no request is in flight, and nothing runs */
} dn_runner;

size_t dn_runner_bytes(dn_runner_setup setup);
/* Start from {0}, and free it also after a failure. */
dunlin_status dn_runner_init(dn_runner *runner, dn_runner_setup setup, dunlin_error *error);
void dn_runner_free(dn_runner *runner);

/* Chooses the request's replica, by cached prefix and load. */
void dn_runner_add(dn_runner *runner, dunlin_request *request);
/* Launches a step, completes one, or both. False if there was nothing to do. */
bool dn_runner_step(dn_runner *runner);
/* Completes every step in flight. */
void dn_runner_drain(dn_runner *runner);
/* Once `failure` has the cause. */
void dn_runner_give_up(dn_runner *runner);
void dn_runner_stats(const dn_runner *runner, dunlin_stats *stats);

/* These are for when there is nothing to do. */

/* Forgets all that its executor held. It must not step while the new one is NULL. */
void dn_runner_restart(dn_runner *runner, dn_executor *executor);
/* Gives the memory of free pages and slots back to the system. */
void dn_runner_trim(dn_runner *runner);
/* Returns when it is next due. */
double dn_runner_keep_alive(dn_runner *runner);

#endif
