/* Fits a model to this machine: kernels, number formats, limits and the size of the KV pool. */
#ifndef DUNLIN_API_PLAN_H
#define DUNLIN_API_PLAN_H

#include "api/draft.h"
#include "engine/runner.h"

typedef struct {
    dn_machine machine;
    size_t weight_bytes; /* with the draft's */
    const char *speculation;
    dn_cache_plan cache;
    dn_runner_setup setup;
    size_t needed_bytes; /* weights, work space and one context */
    /* Why the model does not fit; its status is DUNLIN_OK if it does. */
    dunlin_error shortage;
} dn_plan;

/* Expects plan->machine to be set. The plan points into the checkpoints. */
dunlin_status dn_plan_make(dn_plan *plan, dn_checkpoint *target, dn_checkpoint *draft,
                           const dn_options *options, dunlin_error *error);

/* The report that docs/library.md describes, to free(), or NULL when out of memory. `extra` is
 * more members, as JSON text. */
char *dn_plan_report(const dn_plan *plan, const dn_checkpoint *target, const char *extra);

#endif
