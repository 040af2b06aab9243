/* A plan, and sizing its steps and its pool of pages and slots against the memory of the device or
 * the host. */
#ifndef DUNLIN_API_PLAN_MEMORY_H
#define DUNLIN_API_PLAN_MEMORY_H

#include "api/options.h"
#include "base/machine.h"
#include "engine/runner.h"
#include "executor/ranks/processes.h"

typedef struct {
    dn_machine machine;
    const dn_executor_kind *kind; /* the device's, or that of ranks around it */
    dn_executor_setup executor;
    dn_page_tables tables;
    bool is_recurrent;
    const char *method; /* of speculation */
    dn_speculation_setup speculation;
    size_t tower_bytes; /* of a second executor on the device */

    /* Set by dn_plan_fit. Bytes are those of one device. */
    dn_footprint footprint;
    size_t idle_pages, snapshots; /* the most that are kept for prefixes */
    size_t available_bytes;
    size_t needed_bytes; /* weights, work space and one context */
    size_t expert_room;  /* what is left for experts if they are, or would have to be, on disk */
    bool shares_heap;    /* addresses are too short for a malloc heap for each thread */
    /* Why the model does not fit; its status is DUNLIN_OK if it does. */
    dunlin_error shortage;
} dn_plan;

/* Lowers the limits that the options leave open. A shortage is no failure. */
dunlin_status dn_plan_fit(dn_plan *plan, const dn_options *options, dunlin_error *error);

/* `executor` is NULL for sizing. */
dn_runner_setup dn_plan_runner(const dn_plan *plan, dn_executor *executor);

static inline size_t dn_plan_weight_bytes(const dn_plan *plan)
{
    const size_t *bytes = plan->footprint.weight_bytes;
    return dn_size_sum(bytes[DN_TARGET], bytes[DN_DRAFT]);
}

/* Those of them that must be in memory at once. */
static inline size_t dn_plan_held_bytes(const dn_plan *plan)
{
    return dn_plan_weight_bytes(plan) -
           (plan->executor.experts_on_disk ? plan->footprint.spillable_bytes : 0);
}

#endif
