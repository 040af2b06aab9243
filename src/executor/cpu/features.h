/* The parts of a draft that read its target's residual stream. */
#ifndef DUNLIN_EXECUTOR_CPU_FEATURES_H
#define DUNLIN_EXECUTOR_CPU_FEATURES_H

#include "executor/cpu/workspace.h"

/* The most values that one token feeds to a product here. */
static inline size_t dn_features_width(const dn_model *model)
{
    const dn_features *features = &model->features;
    return features->tap_count ? dn_max(2 * model->width, features->tap_count * features->tap_width)
                               : 0;
}

/* Copies a target's residual stream, which is entering `layer`, to the taps that ask for it. */
void dn_features_tap(const dn_workspace *target, const dn_features *features, size_t layer,
                     float *taps);
/* Turns rows of taps, which it may overwrite, into states. */
const float *dn_features_states(const dn_workspace *work, float *taps, size_t tokens);
/* Joins the embeddings in the residual stream with the step's states, which starts the stream
 * anew. Returns the input of the first attention. */
dn_operand dn_features_join(const dn_workspace *work, float *joined);
/* The state that a wanted row passes to the next draft. */
void dn_features_feed_back(const dn_workspace *work, size_t row, float *state_D);

#endif
