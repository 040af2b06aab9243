/* Sizes, loads and frees a decoder. */
#ifndef DUNLIN_EXECUTOR_CUDA_FORWARD_LOADING_H
#define DUNLIN_EXECUTOR_CUDA_FORWARD_LOADING_H

#include "executor/cuda/forward/decoder.h"

/* Sizes it without touching the card. A draft takes its planned `target`, and a target NULL. Start
 * from zeros, and free it also after a failure. */
dunlin_status dn_cuda_decoder_plan(dn_cuda_decoder *decoder, const dn_executor_setup *setup,
                                   const dn_cuda_decoder *target, size_t window_rows,
                                   dunlin_error *error);
dunlin_status dn_cuda_decoder_load(dn_cuda_decoder *decoder, const dn_executor_setup *setup,
                                   dn_cuda_context *cuda, dunlin_error *error);
/* What is on the card goes with the context. */
void dn_cuda_decoder_free(dn_cuda_decoder *decoder);

#endif
