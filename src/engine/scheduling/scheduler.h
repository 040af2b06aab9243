/* The sequences in order of arrival, and the *seats* of those that run, with their page tables and
 * recurrent states. It never sees a tensor. planner.h chooses among them. */
#ifndef DUNLIN_ENGINE_SCHEDULING_SCHEDULER_H
#define DUNLIN_ENGINE_SCHEDULING_SCHEDULER_H

#include "cache/slots.h"
#include "engine/scheduling/sequence.h"

typedef struct {
    size_t max_sequences, max_tokens, max_length;
    size_t pages, idle_pages; /* the pool must hold one sequence of max_length */
    size_t slots, snapshots;  /* 0, or for a recurrent model a slot for each sequence at least */
    dn_page_tables tables;
    const dn_rope *rope;
    size_t embedding_width; /* of a step's rows */
    bool keeps_whole;       /* for an encoder: a sequence is one span, and max_tokens holds any */
} dn_scheduler_limits;

typedef struct {
    dn_scheduler_limits limits;
    dn_pages *pages;
    dn_slots *slots; /* NULL unless the model is recurrent */
    dn_sequence *oldest, *youngest;
    dn_sequence **planned; /* beside the step's spans */
    size_t sequences, running;
    uint64_t steps, preemptions, queried_tokens, hit_tokens;

    struct dn_seat *seats, *free_seats;
    dn_sequence *next_in; /* waits with a seat, so that its keys are not hashed at every step */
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
/* Takes a sequence's pages, state and seat, leaving it its place in the order. */
void dn_scheduler_suspend(dn_scheduler *scheduler, dn_sequence *sequence);
/* The same, counted as a preemption. */
void dn_scheduler_preempt(dn_scheduler *scheduler, dn_sequence *sequence);
/* With no step in flight: preempts every sequence, and empties the prefix cache. */
void dn_scheduler_forget(dn_scheduler *scheduler);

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
