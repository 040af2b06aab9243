/* Rank 0's loop: plans a step in every lane, launches them together, and samples them when they
 * land. All of this belongs to the step thread, so there are no locks here. */
#ifndef DUNLIN_ENGINE_RUNNER_H
#define DUNLIN_ENGINE_RUNNER_H

#include "engine/crew.h"
#include "engine/lane.h"

typedef struct {
    dn_crew_setup crew;
    size_t idle_pages, spare_cores;
    dn_speculation_setup speculation;
} dn_runner_setup;

typedef struct {
    dn_runner_setup setup;
    dn_crew *crew;
    char *draft_pages; /* [lane][page] */
    dn_arena arena;
    dn_lane *lanes;
    size_t lane_count;
    dn_step *steps;           /* [flight][lane] */
    dn_ticket *tickets;       /* beside those */
    double seconds_per_token; /* of the last large step; 0 before the first */
} dn_runner;

/* What rank 0 needs for the drafts of all lanes, beside each of the target's pages. */
size_t dn_runner_page_bytes(const dn_runner_setup *setup);
/* Work space, without the crew's and the pages. */
size_t dn_runner_bytes(dn_runner_setup setup);
/* Start from {0}, and free it also after a failure. */
dunlin_status dn_runner_init(dn_runner *runner, dn_runner_setup setup, dn_crew *crew,
                             dunlin_error *error);
void dn_runner_free(dn_runner *runner);

/* Chooses the request's lane, by cached prefix and load. */
void dn_runner_add(dn_runner *runner, dunlin_request *request);
/* Launches a step, lands one, or both. False if there was nothing to do. */
bool dn_runner_step(dn_runner *runner);
/* Lands every step in flight. */
void dn_runner_drain(dn_runner *runner);
/* Gives the memory of free pages back to the system. */
void dn_runner_trim(dn_runner *runner);
void dn_runner_stats(const dn_runner *runner, dunlin_stats *stats);

#endif
