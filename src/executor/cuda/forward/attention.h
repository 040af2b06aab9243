/* The blocks that use the KV cache, up to their output's product. */
#ifndef DUNLIN_EXECUTOR_CUDA_FORWARD_ATTENTION_H
#define DUNLIN_EXECUTOR_CUDA_FORWARD_ATTENTION_H

#include "executor/cuda/forward/upload.h"

/* What a token takes of `projected`. */
size_t dn_cuda_projected_columns(const dn_model *model, const dn_model_block *block);

/* Both return the input of that product. */
dn_cuda_input dn_cuda_attend_heads(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                                   const dn_cuda_layer *layer, const dn_attention_block *block,
                                   const dn_cuda_input *input);
dn_cuda_input dn_cuda_attend_latents(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                                     const dn_cuda_layer *layer, const dn_latent_block *block,
                                     const dn_cuda_input *input);

/* Only caches keys and values. */
void dn_cuda_cache_heads(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                         const dn_cuda_layer *layer, dn_attention_block block,
                         const dn_cuda_input *input);

#endif
