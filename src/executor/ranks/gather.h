/* Draws on rank 0's host, from logits that other ranks hold in whole or in part. */
#ifndef DUNLIN_EXECUTOR_RANKS_GATHER_H
#define DUNLIN_EXECUTOR_RANKS_GATHER_H

#include "executor/cpu/sampling/sampler.h"
#include "executor/ranks/worker.h"

/* One replica's window of wanted rows. */
typedef struct {
    float *logits;
    dn_which_model model;
    dn_range rows; /* none until the first of a step */
    bool is_owed;  /* the ranks have been asked for it, and not yet heard */
    const dn_draw *draws;
    size_t draw_count;
} dn_logit_window;

typedef struct {
    dn_kernels kernels;
    dn_sampler sampler;
    size_t window_rows, stride;
    dn_logit_window *windows; /* by replica */
    float *slice;
} dn_gatherer;

/* Whether the target's draws of rank 0's own replicas are made here too. An accelerator rounds a
 * draw in its own way, and a request's bits must not depend on the replica that it is given. */
static inline bool dn_gathers_own(const dn_rank_worker *worker)
{
    return worker->grid.slices > 1 || (worker->grid.replicas > 1 && !worker->setup.device->is_host);
}

/* Needs `kernels` only before it draws. */
void dn_gatherer_lay_out(dn_gatherer *gatherer, const dn_rank_worker *worker, size_t window_rows,
                         dn_arena *arena);
/* `wanted` counts the rows of the replica's step. */
void dn_gatherer_start(dn_gatherer *gatherer, const dn_rank_worker *worker, dn_which_model model,
                       size_t replica, size_t wanted, const dn_draw *draws, size_t count);
/* Gives no results if the worker has a failure afterwards. */
void dn_gatherer_finish(dn_gatherer *gatherer, dn_rank_worker *worker, size_t replica,
                        dn_drawn *results);
/* After a step. If draws were abandoned, it takes what the ranks still owe. */
void dn_gatherer_reset(dn_gatherer *gatherer, dn_rank_worker *worker);

#endif
