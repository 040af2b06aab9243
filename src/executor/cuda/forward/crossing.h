/* Rows that cross between the ranks of a stage, through pinned memory. Every sum is taken in the
 * order of the ranks. A rank whose card has failed still takes part, so that none is left waiting.
 */
#ifndef DUNLIN_EXECUTOR_CUDA_FORWARD_CROSSING_H
#define DUNLIN_EXECUTOR_CUDA_FORWARD_CROSSING_H

#include "executor/cuda/forward/decoder.h"

/* Replaces rows on the card with their sum over the slices. */
void dn_cuda_sum_slices(const dn_cuda_decoder *decoder, float *x_TD, size_t tokens);

/* Runs the rank's routed experts on the tokens of every replica, and leaves the sum of all
 * replicas' results for its own tokens, which may be none, in `partial_TD`. */
void dn_cuda_share_experts(const dn_cuda_decoder *decoder, const dn_experts_block *block,
                           const dn_cuda_input *input, size_t tokens);

#endif
