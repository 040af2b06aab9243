/* Speculation around one step: guesses before it, and learning from them after it. */
#ifndef DUNLIN_ENGINE_SPECULATION_SPECULATION_H
#define DUNLIN_ENGINE_SPECULATION_SPECULATION_H

#include "engine/speculation/drafter.h"

typedef struct {
    dn_drafting drafting;
    dn_pace pace;
    uint64_t drafts, draft_tokens, accepted_tokens, accepted_at[DUNLIN_MAX_DRAFT];
} dn_speculation;

void dn_speculation_lay_out(dn_speculation *speculation, dn_drafting drafting, dn_arena *arena);
/* Each step in flight has a round. */
dn_round dn_speculation_lay_out_round(dn_speculation *speculation, dn_arena *arena);

/* Before a step is planned: gives decoding sequences their drafts. */
dunlin_status dn_speculation_draft(dn_speculation *speculation, dn_round *round,
                                   dunlin_error *error);
/* In its place for a step that is planned ahead, which has no guesses. False if the step had better
 * wait for the tokens that guesses need. */
bool dn_speculation_skip(dn_speculation *speculation, dn_round *round);
/* After sampling, with the time that drafting and the rest took. */
void dn_speculation_settle(dn_speculation *speculation, const dn_round *round, const dn_step *step,
                           double drafting_s, double step_s);

#endif
