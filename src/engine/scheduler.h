/* Decides which tokens run in a step, and owns the sequences' page tables. It never sees a tensor.
 *
 * Sequences are served in order of arrival. Decoding ones get their token first, and prompts share
 * what is left of the budget. When pages run out the youngest gives up its own, and is recomputed
 * later; nothing younger starts while an older one waits. */
#ifndef DUNLIN_ENGINE_SCHEDULER_H
#define DUNLIN_ENGINE_SCHEDULER_H

#include "layers/rope.h"
#include "layers/step.h"

typedef struct {
    const int32_t *tokens; /* DN_EMBEDDED_TOKEN throughout when there are embeddings */
    size_t length;
    const float *embeddings; /* [length][width], or NULL */
    size_t width;
    dn_page_key salt;
} dn_prompt;

typedef struct dn_sequence {
    /* Set by the owner. */
    const dn_prompt *prompt;
    const int32_t *output;
    size_t length;   /* of prompt and output */
    size_t reusable; /* the most tokens that may come from the prefix cache */
    bool held;       /* passed over, without blocking those behind */
    bool awaited;    /* a step in flight has rows of it to sample */
    /* Guesses that the next step runs behind a decoding sequence's token, within its room. */
    const int32_t *draft;
    size_t drafted;

    /* Set by the scheduler. */
    size_t computed; /* tokens whose keys and values are in pages */
    size_t cached;   /* tokens that its first start took from the prefix cache */
    bool running, started;
    bool resting; /* sits out the next step */
    struct dn_seat *seat;
    struct dn_sequence *older, *younger;
} dn_sequence;

static inline int32_t dn_sequence_token(const dn_sequence *sequence, size_t position)
{
    const dn_prompt *prompt = sequence->prompt;
    return position < prompt->length ? prompt->tokens[position]
                                     : sequence->output[position - prompt->length];
}

static inline bool dn_is_decoding(const dn_sequence *sequence)
{
    return sequence->running && !sequence->resting && sequence->computed + 1 == sequence->length;
}

typedef struct {
    size_t max_sequences, max_tokens, max_length;
    size_t pages, idle_pages; /* the pool must hold one sequence of max_length */
    dn_page_groups groups;
    const dn_rope *rope;
} dn_scheduler_limits;

typedef struct {
    dn_scheduler_limits limits;
    dn_pages *pages;
    dn_sequence *oldest, *youngest;
    dn_sequence **planned; /* beside the step's spans */
    size_t sequences, running;
    uint64_t preemptions, queried_tokens, hit_tokens;

    struct dn_seat *seats, *free_seats;
    dn_sequence *next_in; /* waits with a seat, so that its keys are not hashed at every step */
    dn_page *tables;
    dn_page_key *keys;
} dn_scheduler;

/* Free it also after a failure. */
dunlin_status dn_scheduler_init(dn_scheduler *scheduler, dn_scheduler_limits limits,
                                dunlin_error *error);
void dn_scheduler_free(dn_scheduler *scheduler);

void dn_scheduler_add(dn_scheduler *scheduler, dn_sequence *sequence);
void dn_scheduler_remove(dn_scheduler *scheduler, dn_sequence *sequence);
/* Takes a sequence's pages and seat, leaving it its place in the order. */
void dn_scheduler_suspend(dn_scheduler *scheduler, dn_sequence *sequence);

/* Tokens from its start that the prefix cache has for a sequence that was not added yet. */
size_t dn_scheduler_cached_tokens(const dn_scheduler *scheduler, const dn_sequence *sequence);

/* With several steps in flight, call this before each: it rests the sequences that are awaited, and
 * those beyond one step's share of the running ones, so that every stage has work. */
void dn_scheduler_ration(dn_scheduler *scheduler, size_t steps_in_flight);
/* Fills all of `step` but its wanted rows. While any sequence is decoding, prompts get at most
 * `mixed_tokens`. */
void dn_scheduler_plan(dn_scheduler *scheduler, size_t mixed_tokens, dn_step *step);
/* Records that the step has run, or will before any later one, but for its drafts. */
void dn_scheduler_commit(dn_scheduler *scheduler, const dn_step *step);
/* Records that the sequence's tokens below `computed` have run, as accepted drafts have. */
void dn_scheduler_advance(dn_scheduler *scheduler, dn_sequence *sequence, size_t computed);

/* Pages that the next step is sure not to need. */
size_t dn_scheduler_spare_pages(const dn_scheduler *scheduler);
/* Gives a decoding sequence pages for its token and up to `most` guesses, out of *spare, and
 * returns for how many guesses. They end where LongRoPE would change its table. */
size_t dn_scheduler_draft_room(dn_scheduler *scheduler, dn_sequence *sequence, size_t most,
                               size_t *spare);
/* A running sequence's pages in the first group, which is a full one if any is. */
const dn_page *dn_scheduler_table(const dn_sequence *sequence);

#endif
