/* What every drafter is given, and what it does. A drafter only guesses: the target samples each
 * position as it would alone, so no guess can change an output. */
#ifndef DUNLIN_ENGINE_SPECULATION_DRAFTER_H
#define DUNLIN_ENGINE_SPECULATION_DRAFTER_H

#include "engine/request/request.h"
#include "engine/speculation/pace.h"
#include "executor/executor.h"

/* Guesses at the tokens after a decoding choice's last. */
typedef struct {
    dn_choice *choice;
    size_t position; /* of the first guess */
    size_t reach;    /* positions from there on that have pages */
    size_t room, count;
    size_t checked; /* the guesses that the target runs */
    int32_t tokens[DUNLIN_MAX_DRAFT];
    uint8_t grades[DUNLIN_MAX_DRAFT];
    float chances[DUNLIN_MAX_DRAFT]; /* that a guess and all before it hold */
} dn_draft;

/* The drafts for one step. */
typedef struct {
    dn_draft *drafts;
    size_t count;
    size_t streams; /* decoding choices, with a draft or not */
    size_t budget;  /* guesses that fit into the step */
    bool adaptive;
    dn_pace *pace;
    float *chances; /* scratch */
} dn_round;

void dn_draft_add(const dn_round *round, dn_draft *draft, int32_t token, size_t grade);
/* Whether up to `more` guesses in each draft that has room are likely to save more than `cost_s`.
 */
bool dn_round_should_deepen(const dn_round *round, size_t more, double cost_s);
/* Sets how many guesses of each draft are checked. */
void dn_round_choose(dn_round *round);

typedef struct dn_drafter dn_drafter;

/* Speculation as the options ask for it. */
typedef struct {
    const dn_drafter *drafter; /* NULL: none */
    size_t depth;              /* 0: adaptive */
    size_t lookup_min, lookup_max;
    const dn_model *model; /* of a drafter that has one */
} dn_speculation_setup;

/* What a drafter may use of the target's. */
typedef struct {
    dn_speculation_setup setup;
    dn_step_limits limits;
    dn_scheduler *scheduler;
    const dn_model *target;
    dn_executor *executor;
    size_t replica;
    dn_step *steps; /* one for each replica, to be left empty */
    void *own;      /* what lay_out returned */
} dn_drafting;

/* All but `propose` may be NULL. */
struct dn_drafter {
    size_t deepest; /* under adaptive depth */
    void *(*lay_out)(const dn_drafting *drafting, dn_arena *arena);
    /* Fails only as the executor does. */
    dunlin_status (*propose)(const dn_drafting *drafting, dn_round *round, dunlin_error *error);
    /* A choice that goes on took the first `accepted` guesses. */
    void (*settle)(const dn_drafting *drafting, const dn_draft *draft, size_t accepted);
};

/* 0 unless the drafter guesses whole blocks. A block's first row is that of a known token. */
static inline size_t dn_block_size(const dn_speculation_setup *setup)
{
    return setup->model ? setup->model->features.block_size : 0;
}

static inline size_t dn_most_guesses(const dn_speculation_setup *setup)
{
    size_t most = setup->depth || !setup->drafter ? setup->depth : setup->drafter->deepest;
    return dn_block_size(setup) ? dn_min(most, dn_block_size(setup) - 1) : most;
}

/* A recurrent state's tail holds guesses, or one stand-in. Every slot pays for its length, and long
 * chains of guesses are rare. */
static inline size_t dn_longest_tail(const dn_speculation_setup *setup)
{
    enum { ADAPTIVE_TAIL = 8 };
    size_t most = dn_max(dn_most_guesses(setup), 1);
    return setup->depth || dn_block_size(setup) ? most : dn_min(most, ADAPTIVE_TAIL);
}

extern const dn_drafter dn_ngram_drafter;
/* EAGLE-3, multi-token prediction and plain draft models: the dn_model says which. */
extern const dn_drafter dn_model_drafter;
extern const dn_drafter dn_block_drafter; /* DFlash */

#endif
