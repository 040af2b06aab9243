/* How a draft reads its target's residual stream. Nothing of it leaves the card. */
#ifndef DUNLIN_EXECUTOR_CUDA_FORWARD_FEATURES_H
#define DUNLIN_EXECUTOR_CUDA_FORWARD_FEATURES_H

#include "executor/cuda/forward/upload.h"

/* Copies the stream that enters `layer`, if the target's draft reads it. */
void dn_cuda_tap(const dn_cuda_decoder *target, const dn_cuda_step *step, size_t layer);
/* Mixes the taps of the target's `step` into states, and leaves those in the draft's pages. */
void dn_cuda_keep_states(const dn_cuda_decoder *draft, const dn_cuda_step *step);
/* Returns the pair of embedding and state. */
dn_cuda_input dn_cuda_join(const dn_cuda_decoder *draft, const dn_cuda_step *step,
                           const dn_join_block *join);
/* Returns what a block draft makes its keys and values from, in a step that is `context_only`. */
dn_cuda_input dn_cuda_context_rows(const dn_cuda_decoder *draft, const dn_cuda_step *step);
/* Leaves the state of each wanted row in its slot. */
void dn_cuda_feed_back(const dn_cuda_decoder *draft, const dn_cuda_step *step);

#endif
