/* A step as one block of bytes, which is all that the card is sent. */
#ifndef DUNLIN_EXECUTOR_CUDA_FORWARD_UPLOAD_H
#define DUNLIN_EXECUTOR_CUDA_FORWARD_UPLOAD_H

#include "executor/cuda/forward/decoder.h"

/* A step on the card. A graph depends only on its `tokens.most`, its `forms` and its variant. */
typedef struct {
    dn_cuda_tokens tokens, wanted, spans;
    dn_cuda_tokens merged; /* the rows that a tower gives */
    dn_cuda_batch batch;
    const uint32_t *wanted_rows, *feedback_slots;
    const uint32_t *coordinates_T3;
    const dn_lookup *lookups_TL;
    dn_cuda_adapted adapted;
    const dn_cuda_recurrence *recurrences;
    const dn_cuda_item_list *lists; /* [shape][form] */
    unsigned forms;                 /* a bit for each form of attention that has work */
    bool context_only;
    bool has_addends;
} dn_cuda_step;

enum { DN_CUDA_VARIANTS = 8 };

static inline size_t dn_cuda_variant(const dn_cuda_step *step)
{
    return (size_t)step->context_only + (step->has_addends ? 2 : 0) +
           (step->adapted.slot_T ? 4 : 0);
}

/* From the first embedded token to the last. */
dn_range dn_cuda_embedded_rows(const dn_step *step);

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
