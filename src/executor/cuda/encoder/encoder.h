/* What encoders, towers and models without a head add to the forward pass. */
#ifndef DUNLIN_EXECUTOR_CUDA_ENCODER_ENCODER_H
#define DUNLIN_EXECUTOR_CUDA_ENCODER_ENCODER_H

#include "executor/cuda/forward/upload.h"

/* Whether a product can take the norm block along. If not, dn_cuda_run_norm runs it. */
static inline bool dn_cuda_may_wait(const dn_model *model, dn_norm norm)
{
    return !norm.bias && !model->encoding.norms_replace_stream;
}

/* Returns the next block's input. */
dn_cuda_input dn_cuda_run_norm(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                               dn_norm norm);

/* Runs the mergers that read the stream as it enters `layer`, into `merged`. */
void dn_cuda_merge(const dn_cuda_decoder *decoder, const dn_cuda_step *step, size_t layer);

/* Queues the copy of the states of `wanted` rows to the host. `pick` is as for dn_cuda_run_head. */
void dn_cuda_download_states(const dn_cuda_decoder *decoder, const uint32_t *pick, size_t wanted,
                             float *states);

#endif
