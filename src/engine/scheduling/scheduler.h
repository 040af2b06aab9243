/* The sequences in order of arrival, with their slots and page tables. It never sees a tensor.
 * planner.h chooses among them. */
#ifndef DUNLIN_ENGINE_SCHEDULING_SCHEDULER_H
#define DUNLIN_ENGINE_SCHEDULING_SCHEDULER_H

#include "cache/pages.h"
#include "model/step.h"

typedef struct {
    const int32_t *tokens; /* DN_EMBEDDED_TOKEN throughout when there are embeddings */
    size_t length;
    const float *embeddings; /* [length][width], or NULL */
    size_t width;
    dn_page_key salt;
    const void *parent; /* the same for prompts that count as one request; NULL: it is alone */
} dn_prompt;

static inline const void *dn_prompt_parent(const dn_prompt *prompt)
{
    return prompt->parent ? prompt->parent : prompt;
}

/* How far a sequence's pages were found in the cache, so that none is hashed twice. */
typedef struct {
    size_t found, hashed; /* pages */
    dn_page_key key;      /* of the last one hashed */
} dn_probe;

typedef struct dn_sequence {
    /* Set by the owner. */
    const dn_prompt *prompt;
    const int32_t *output;
    size_t length;   /* of prompt and output */
    size_t reusable; /* the most tokens that may come from the prefix cache */
    bool held;       /* passed over, without blocking those behind */
    size_t awaited;  /* steps in flight that have rows of it to sample */
    bool stalled;    /* passed over, but keeps any slot and pages */
    /* Guesses that the next step runs behind a decoding sequence's token, within its room. */
    const int32_t *draft;
    size_t drafted;
    /* While a step is planned ahead: what stands for the token that is being drawn, or 0. */
    int32_t stand_in;

    /* Set by the scheduler. */
    size_t computed; /* tokens whose keys and values are in pages */
    size_t cached;   /* tokens that its first start took from the prefix cache */
    bool running, started;
    dn_probe probe;
    struct dn_sequence_slot *slot;
    struct dn_sequence *older, *younger;

    /* Set by the planner. */
    bool resting;    /* sits out the next step */
    bool crowded;    /* its request has its share of the slots */
    size_t allotted; /* tokens in the next step */
} dn_sequence;

static inline int32_t dn_sequence_token(const dn_sequence *sequence, size_t position)
{
    const dn_prompt *prompt = sequence->prompt;
    return position < prompt->length ? prompt->tokens[position]
                                     : sequence->output[position - prompt->length];
}

static inline size_t dn_planned_length(const dn_sequence *sequence)
{
    return sequence->length + (sequence->stand_in != 0);
}

static inline bool dn_is_decoding(const dn_sequence *sequence)
{
    return sequence->running && !sequence->resting &&
           sequence->computed + 1 == dn_planned_length(sequence);
}

typedef struct {
    size_t max_sequences, max_tokens, max_length;
    size_t pages, idle_pages; /* the pool must hold one sequence of max_length */
    dn_page_tables tables;
    const dn_rope *rope;
} dn_scheduler_limits;

typedef struct {
    dn_scheduler_limits limits;
    dn_pages *pages;
    dn_sequence *oldest, *youngest;
    dn_sequence **planned; /* beside the step's spans */
    size_t sequences, running;
    uint64_t preemptions, queried_tokens, hit_tokens;

    struct dn_sequence_slot *slots, *free_slots;
    dn_sequence *next_in; /* waits with a slot, so that its keys are not hashed at every step */
    dn_page *tables;
    dn_page_key *keys;
} dn_scheduler;

/* Free it also after a failure. */
dunlin_status dn_scheduler_init(dn_scheduler *scheduler, dn_scheduler_limits limits,
                                dunlin_error *error);
void dn_scheduler_free(dn_scheduler *scheduler);

/* A sequence joins its parent's place in the order. */
void dn_scheduler_add(dn_scheduler *scheduler, dn_sequence *sequence);
void dn_scheduler_remove(dn_scheduler *scheduler, dn_sequence *sequence);
/* Takes a sequence's pages and slot, leaving it its place in the order. */
void dn_scheduler_suspend(dn_scheduler *scheduler, dn_sequence *sequence);
/* The same, counted as a preemption. */
void dn_scheduler_preempt(dn_scheduler *scheduler, dn_sequence *sequence);

/* Roughly the tokens that the prefix cache has for a sequence that is not running. */
size_t dn_scheduler_cached_tokens(const dn_scheduler *scheduler, const dn_sequence *sequence,
                                  dn_probe *probe);
/* After that, with its own probe: whether a running sequence is yet to fill the next page. */
bool dn_scheduler_would_repeat(const dn_scheduler *scheduler, const dn_sequence *sequence);

/* Pages that a running sequence may still take for the tokens it already has. */
size_t dn_scheduler_pages_owed(const dn_scheduler *scheduler, const dn_sequence *sequence);
/* Starts a sequence only if all its known tokens fit beside what the running ones are `owed`: one
 * that started and was soon preempted would waste its work. */
bool dn_scheduler_start(dn_scheduler *scheduler, dn_sequence *sequence, size_t owed);
/* Before a step: releases the pages of guesses that will not run, and past LongRoPE's original
 * length all, since every key is needed again under the other table. */
void dn_scheduler_drop_stale_pages(dn_scheduler *scheduler, dn_sequence *sequence);
/* In order of arrival, since it may preempt the youngest for pages, up to the sequence itself. */
void dn_scheduler_add_span(dn_scheduler *scheduler, dn_sequence *sequence, size_t tokens,
                           dn_step *step);
/* Records that the step has run, or will before any later one, but for guesses and stand-ins. */
void dn_scheduler_commit(dn_scheduler *scheduler, const dn_step *step);
/* Records that the sequence's tokens below `computed` have run, once those are known. */
void dn_scheduler_advance(dn_scheduler *scheduler, dn_sequence *sequence, size_t computed);

/* Pages that the next step is sure not to need. */
size_t dn_scheduler_spare_pages(const dn_scheduler *scheduler);
/* Gives a decoding sequence pages for its token and up to `most` guesses, out of *spare, and
 * returns for how many guesses. They end where LongRoPE would change its table. */
size_t dn_scheduler_draft_room(dn_scheduler *scheduler, dn_sequence *sequence, size_t most,
                               size_t *spare);
/* A running sequence's pages in the first table, which is a full one if any is. */
const dn_page *dn_scheduler_table(const dn_sequence *sequence);

#endif
