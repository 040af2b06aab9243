/* The forward pass, as launches on the card's stream. */
#ifndef DUNLIN_EXECUTOR_CUDA_FORWARD_FORWARD_H
#define DUNLIN_EXECUTOR_CUDA_FORWARD_FORWARD_H

#include "executor/cuda/forward/upload.h"

/* Where the next step expects the rows of its embedded tokens. NULL if this rank needs none. */
float *dn_cuda_embedded_place(const dn_cuda_decoder *decoder);

/* Runs the rank's layers on the stream. Where ranks meet, `tokens.most` is exact; elsewhere this
 * may be recorded in a graph. */
void dn_cuda_forward(const dn_cuda_decoder *decoder, const dn_cuda_step *step);
/* An empty step, in which the rank still runs its experts for other replicas. */
void dn_cuda_forward_nothing(const dn_cuda_decoder *decoder);

/* Fills `logits` from the stream's rows pick[first] on, or without `pick` from `first` on. */
void dn_cuda_run_head(const dn_cuda_decoder *decoder, const uint32_t *pick, dn_range rows);

#endif
