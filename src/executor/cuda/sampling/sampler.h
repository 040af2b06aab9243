/* Draws from logits that stay on the device. */
#ifndef DUNLIN_EXECUTOR_CUDA_SAMPLING_SAMPLER_H
#define DUNLIN_EXECUTOR_CUDA_SAMPLING_SAMPLER_H

#include "executor/cuda/driver/context.h"
#include "model/draw.h"

typedef struct dn_cuda_sampler dn_cuda_sampler;

/* A window of logits, which draws leave as they are. The pointers are the device's. */
typedef struct {
    const float *values;
    size_t stride, vocabulary;
    size_t first_row;        /* among the step's wanted rows */
    const int32_t *token_of; /* for a draft: the token that each logit stands for; or NULL */
    int32_t *drawn;          /* by wanted row: gets each token, or 0 for none; may be NULL */
} dn_cuda_logits;

/* The device memory of a sampler for windows of `rows`. */
size_t dn_cuda_sampler_bytes(size_t rows, size_t vocabulary);
/* Close it also after a failure. */
dunlin_status dn_cuda_sampler_open(dn_cuda_context *cuda, size_t rows, size_t vocabulary,
                                   dn_cuda_sampler **sampler, dunlin_error *error);
/* Frees only the host's part: the rest goes with the context. Takes NULL. */
void dn_cuda_sampler_close(dn_cuda_sampler *sampler);

/* As an executor's calls of these names. The first only queues work, outside any capture, and the
 * logits may be overwritten by whatever is queued next. The second waits once. */
dunlin_status dn_cuda_start_draws(dn_cuda_sampler *sampler, const dn_cuda_logits *logits,
                                  const dn_draw *draws, size_t count, dunlin_error *error);
dunlin_status dn_cuda_finish_draws(dn_cuda_sampler *sampler, dn_drawn *results,
                                   dunlin_error *error);

#endif
