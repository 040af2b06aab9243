/* Fits a model to this machine: kernels, number formats, limits and the size of the KV pool. */
#ifndef DUNLIN_API_PLAN_H
#define DUNLIN_API_PLAN_H

#include "api/options.h"
#include "engine/runner.h"
#include "models/weights.h"

typedef struct {
    dn_machine machine;
    dn_compute compute;
    dn_packing packing;
    dn_weight_sizes weights;
    size_t weight_bytes;
    dn_cache_plan cache;
    dn_runner_setup setup;
    size_t needed_bytes; /* weights, work space and one context */
    /* Why the model does not fit; its status is DUNLIN_OK if it does. */
    dunlin_error shortage;
} dn_plan;

/* Expects plan->machine to be set. The plan points into itself, so it must not move. */
dunlin_status dn_plan_make(dn_plan *plan, dn_blueprint *blueprint,
                           const dn_quantization *quantization, const dn_options *options,
                           dunlin_error *error);

/* The report that docs/library.md describes, to free(), or NULL when out of memory. `extra` is
 * more members, as JSON text. */
char *dn_plan_report(const dn_plan *plan, const dn_blueprint *blueprint, const char *extra);

#endif
