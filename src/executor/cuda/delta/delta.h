/* The gated delta net: its sizes and its launches. */
#ifndef DUNLIN_EXECUTOR_CUDA_DELTA_DELTA_H
#define DUNLIN_EXECUTOR_CUDA_DELTA_DELTA_H

#include "executor/cuda/forward/upload.h"

dunlin_status dn_cuda_delta_shape_of(const dn_delta_block *block, size_t tail,
                                     dn_cuda_delta_shape *shape, dunlin_error *error);

/* Returns the input of its output's product. */
dn_cuda_input dn_cuda_run_delta(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                                const dn_cuda_layer *layer, const dn_delta_block *block,
                                const dn_cuda_input *input);

#endif
