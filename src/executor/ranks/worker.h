/* One process's share of the work, on rank 0 as on the others: its inner executor, and the streams
 * that pass between stages. */
#ifndef DUNLIN_EXECUTOR_RANKS_WORKER_H
#define DUNLIN_EXECUTOR_RANKS_WORKER_H

#include "executor/ranks/messages.h"

/* The streams of a launch, as they come in or go out. */
typedef struct {
    const dn_step *steps;
    dn_stream *streams;
    dn_transfer *transfers;
    dunlin_error outcome;
} dn_stage_buffers;

typedef struct {
    dn_executor_setup setup;
    dn_mesh grid; /* of processes */
    size_t held;  /* replicas */
    dn_executor *inner;
    dunlin_error failure; /* the first that it had or heard of. Then `inner` is left alone */

    bool has_ticket;
    dn_ticket ticket; /* of the inner executor */
    dn_which_model model;

    dn_stage_buffers passing;
    dn_stage_buffers *returns; /* on the first of several stages, a ring with one for each */
    size_t launched, resumed;
} dn_rank_worker;

/* Without its inner executor. */
dn_rank_worker dn_rank_worker_for(const dn_executor_setup *setup);
void dn_rank_worker_lay_out(dn_rank_worker *worker, dn_arena *arena);
/* Floats that a token's taps take. */
size_t dn_tap_floats(const dn_executor_setup *setup);
/* The rank in this one's place, `stages` further round the ring. */
size_t dn_rank_worker_counterpart(const dn_rank_worker *worker, size_t stages);
/* Takes the status of a call that was given `failure` to fill. */
void dn_rank_worker_note(dn_rank_worker *worker, dunlin_status status);

/* Runs the stage. Unless the model has no other, it hands the steps on, and they must stay as they
 * are until they are resumed. */
void dn_rank_worker_launch(dn_rank_worker *worker, dn_which_model model, const dn_step *steps);
void dn_rank_worker_resume(dn_rank_worker *worker);
/* Of the step that was last launched or resumed. */
void dn_rank_worker_read(dn_rank_worker *worker, size_t replica, dn_range rows, float *logits,
                         size_t stride);
void dn_rank_worker_read_states(dn_rank_worker *worker, size_t replica, float *states);
/* If it has a ticket. */
void dn_rank_worker_retire(dn_rank_worker *worker);

void dn_rank_worker_set_adapter(dn_rank_worker *worker, size_t slot, const dn_adapter *adapter);

/* A command that is not about a step, which goes on to the next stage first. Fills `outcome` if
 * measuring fails. */
dn_device_limits dn_rank_worker_maintain(dn_rank_worker *worker, const dn_rank_command *command,
                                         dunlin_error *outcome);

#endif
