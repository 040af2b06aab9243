/* A step as one block of bytes, which is all that the card is sent. */
#ifndef DUNLIN_EXECUTOR_CUDA_FORWARD_UPLOAD_H
#define DUNLIN_EXECUTOR_CUDA_FORWARD_UPLOAD_H

#include "executor/cuda/forward/decoder.h"

/* A step on the card. Its addresses depend only on `tokens.most`, so with `forms` and
 * `context_only` that is all that a graph depends on. */
typedef struct {
    dn_cuda_tokens tokens, wanted, spans;
    dn_cuda_batch batch;
    const uint32_t *wanted_rows, *feedback_slots;
    const dn_cuda_recurrence *recurrences;
    const dn_cuda_item_list *lists; /* [shape][form] */
    unsigned forms;                 /* a bit for each form of attention that has work */
    bool context_only;
} dn_cuda_step;

static inline bool dn_cuda_step_gathers(const dn_cuda_step *step)
{
    return step->forms >> DN_CUDA_GATHERED_NARROW;
}

size_t dn_cuda_most_upload_bytes(const dn_cuda_decoder *decoder);

/* `most` is from the step's tokens up to the limit. `staging` is pinned, and in use until the step
 * has run. */
dn_cuda_step dn_cuda_upload_step(const dn_cuda_decoder *decoder, const dn_step *step, size_t most,
                                 char *staging);

#endif
