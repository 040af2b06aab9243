/* Cuts a step's attention into items for the kernels on tensor cores. No choice here changes a bit
 * of the results. */
#ifndef DUNLIN_EXECUTOR_CUDA_ATTENTION_SCHEDULE_H
#define DUNLIN_EXECUTOR_CUDA_ATTENTION_SCHEDULE_H

#include "executor/cuda/attention/shape.h"

/* The most states for each KV head, and items of a form, that a step within `limits` takes. */
size_t dn_cuda_most_states(const dn_cuda_attention_shape *shape, dn_step_limits limits);
size_t dn_cuda_most_items(const dn_cuda_attention_shape *shape, dn_cuda_which_form form,
                          dn_step_limits limits);

/* What kernels know of the span's first token, but for the token and its state. */
dn_cuda_row dn_cuda_first_row(const dn_span *span);

/* The span's first tokens, which gather no keys. */
uint32_t dn_cuda_dense_tokens(const dn_cuda_attention_shape *shape, const dn_span *span);

/* Writes the items of one form, the longest first, and returns their number. */
size_t dn_cuda_schedule(const dn_cuda_attention_shape *shape, dn_cuda_which_form form,
                        dn_step_limits limits, const dn_step *step, dn_cuda_item *items);

#endif
