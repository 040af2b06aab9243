/* The loop of every rank but 0. */
#ifndef DUNLIN_EXECUTOR_RANKS_FOLLOWER_H
#define DUNLIN_EXECUTOR_RANKS_FOLLOWER_H

#include "executor/ranks/adapters.h"
#include "executor/ranks/worker.h"

typedef struct {
    dn_step *steps; /* [launch][replica]: a ring with a launch for each stage */
    dn_step draft_step;
    float *logits, *states;
    dn_adapter_inbox inbox;
} dn_follower;

void dn_follower_lay_out(dn_follower *follower, const dn_rank_worker *worker, size_t window_rows,
                         dn_arena *arena);
/* Until it is dismissed. */
void dn_follower_run(dn_follower *follower, dn_rank_worker *worker);

/* The logits that a slice has of a model's, which for a draft are all. */
dn_range dn_logits_of_slice(const dn_rank_worker *worker, dn_which_model model, size_t slice);
size_t dn_widest_logits(const dn_executor_setup *setup);

#endif
