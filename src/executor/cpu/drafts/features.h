/* The parts of a draft that read its target's residual stream. */
#ifndef DUNLIN_EXECUTOR_CPU_DRAFTS_FEATURES_H
#define DUNLIN_EXECUTOR_CPU_DRAFTS_FEATURES_H

#include "executor/cpu/workspace.h"

/* Copies a target's residual stream, which is entering `layer`, to the taps that ask for it. */
void dn_features_tap(const dn_workspace *target, const dn_features *features, size_t layer,
                     float *taps);
/* Turns rows of taps, which it may overwrite, into states. */
const float *dn_features_states(const dn_workspace *work, float *taps, size_t tokens);
/* Joins the embeddings in the residual stream with the states in the step's `embeddings`, which
 * starts the stream anew. Returns the pair, which is the next input if it was not projected. */
dn_operand dn_features_join(const dn_workspace *work, const dn_join_block *block, float *joined);
/* The state that a wanted row passes to the next draft. */
void dn_features_feed_back(const dn_workspace *work, size_t row, float *state_D);

#endif
