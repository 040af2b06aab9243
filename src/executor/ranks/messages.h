/* What ranks say to each other. Results travel with an outcome, so that a rank whose device has
 * failed keeps to the protocol, and rank 0 learns the cause. */
#ifndef DUNLIN_EXECUTOR_RANKS_MESSAGES_H
#define DUNLIN_EXECUTOR_RANKS_MESSAGES_H

#include "executor/executor.h"
#include "parallel/ranks.h"

typedef enum {
    DN_LAUNCH_STEP,
    DN_RESUME_STEP, /* the oldest, when it has come round the stages */
    DN_SEND_LOGITS,
    DN_SEND_STATES,
    DN_DISCARD_PAGES,
    DN_DISCARD_SLOTS,
    DN_SET_ADAPTER, /* which then comes straight from rank 0 */
    DN_MEASURE_DEVICE,
    DN_ROLL_CALL,
    DN_DISMISS
} dn_rank_verb;

typedef struct {
    uint64_t tokens, spans, pages, wanted, embedded_floats, coordinates, lookups;
    uint64_t states, feedback_slots, context_only; /* of a draft */
} dn_step_sizes;

typedef struct {
    uint64_t verb, model;
    uint64_t replica;   /* among those that the rank holds */
    dn_range range;     /* of wanted rows, pages or slots */
    dn_step_sizes step; /* the first of a launch */
} dn_rank_command;

/* Sends a command to launch `count` steps, to a rank of `stage`. */
void dn_send_steps(size_t peer, const dn_executor_setup *setup, dn_which_model model,
                   const dn_step *steps, size_t count, size_t stage);
/* After that command. */
void dn_receive_steps(size_t peer, const dn_rank_command *launch, dn_step *steps, size_t count);
/* Of the embedded rows that a stage gets. Later ones need them only for addends. */
size_t dn_sent_embedding_width(const dn_model *model, size_t stage);

/* Success is an empty message. */
static inline dn_transfer dn_outcome_to(size_t peer, const dunlin_error *outcome)
{
    return dn_to_rank(peer, outcome, outcome->status == DUNLIN_OK ? 0 : sizeof *outcome);
}

static inline dn_transfer dn_outcome_from(size_t peer, dunlin_error *outcome)
{
    outcome->status = DUNLIN_OK;
    return dn_from_rank(peer, outcome, sizeof *outcome);
}

static inline void dn_keep_first_failure(dunlin_error *kept, const dunlin_error *outcome)
{
    if (kept->status == DUNLIN_OK && outcome->status != DUNLIN_OK)
        *kept = *outcome;
}

#endif
