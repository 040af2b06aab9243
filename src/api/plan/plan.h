/* Fits a model to a device: number formats, limits and the size of the KV pool. */
#ifndef DUNLIN_API_PLAN_PLAN_H
#define DUNLIN_API_PLAN_PLAN_H

#include "api/draft.h"
#include "api/plan/memory.h"

/* Expects the plan's machine and tower_bytes to be set. The plan points into the checkpoints and to
 * the device. */
dunlin_status dn_plan_make(dn_plan *plan, dn_device *device, const dn_checkpoint *target,
                           const dn_checkpoint *draft, const dn_options *options, size_t rank,
                           dunlin_error *error);
/* Fails with its shortage. */
dunlin_status dn_plan_require_fit(const dn_plan *plan, dunlin_error *error);

/* The limits that memory sets, which all ranks of a job must share. */
typedef struct {
    size_t step_tokens, sequences, length, pages, idle_pages, slots, snapshots;
} dn_capacity;

dn_capacity dn_plan_capacity(const dn_plan *plan);
void dn_plan_lower(dn_plan *plan, dn_capacity most);

#endif
