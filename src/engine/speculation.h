/* Speculation around one step: guesses before it, and learning from them after it. */
#ifndef DUNLIN_ENGINE_SPECULATION_H
#define DUNLIN_ENGINE_SPECULATION_H

#include "engine/drafter.h"

typedef struct {
    dn_drafting drafting;
    dn_pace pace;
    uint64_t drafts, draft_tokens, accepted_tokens, accepted_at[DUNLIN_MAX_DRAFT];
} dn_speculation;

/* What the drafter needs beside each of the target's pages. */
size_t dn_speculation_page_bytes(const dn_speculation_setup *setup);
/* What the target's decoder is to tap, or NULL. */
const dn_features *dn_speculation_reader(const dn_speculation_setup *setup);
void dn_speculation_lay_out(dn_speculation *speculation, dn_drafting drafting, dn_arena *arena);
/* Each step in flight has a round. */
dn_round dn_speculation_lay_out_round(dn_speculation *speculation, dn_arena *arena);

/* Before a step is planned: gives decoding sequences their drafts. */
void dn_speculation_draft(dn_speculation *speculation, dn_round *round);
/* After its forward pass. */
void dn_speculation_observe(dn_speculation *speculation, const dn_step *step, float *taps);
/* After sampling, with the time that drafting and the rest took. */
void dn_speculation_settle(dn_speculation *speculation, const dn_round *round, const dn_step *step,
                           double drafting_s, double step_s);

#endif
