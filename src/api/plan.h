/* Fits a model to this machine: kernels, number formats, limits and the size of the KV pool. */
#ifndef DUNLIN_API_PLAN_H
#define DUNLIN_API_PLAN_H

#include "api/draft.h"
#include "engine/runner.h"

typedef struct {
    dn_machine machine;
    size_t weight_bytes; /* that this rank holds, with the draft's */
    size_t draft_bytes;
    const char *speculation;
    dn_cache_plan cache;
    size_t page_bytes;         /* with the drafts' part */
    size_t kv_bytes_per_token; /* of the model before it is cut for ranks */
    dn_runner_setup setup;
    size_t needed_bytes; /* weights, work space and one context */
    bool shares_heap;    /* addresses are too short for a malloc heap for each thread */
    /* Why the model does not fit; its status is DUNLIN_OK if it does. */
    dunlin_error shortage;
} dn_plan;

/* Once for each drawing of the checkpoints, which it cuts down to the rank's share and then points
 * into. Expects plan->machine to be set. */
dunlin_status dn_plan_make(dn_plan *plan, dn_checkpoint *target, dn_checkpoint *draft,
                           const dn_options *options, size_t rank, dunlin_error *error);

/* The limits that memory sets, which all ranks of a job must share. */
typedef struct {
    size_t step_tokens, length, pages, idle_pages;
} dn_capacity;

dn_capacity dn_plan_capacity(const dn_plan *plan);
void dn_plan_lower(dn_plan *plan, dn_capacity most);

/* The report that docs/library.md describes, to free(), or NULL when out of memory. `extra` is
 * more members, as JSON text. */
char *dn_plan_report(const dn_plan *plan, const dn_checkpoint *target, const char *extra);

#endif
