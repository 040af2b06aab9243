/* A model's steps on their way through the card: uploads, graphs, and the window of logits. */
#ifndef DUNLIN_EXECUTOR_CUDA_STEPS_H
#define DUNLIN_EXECUTOR_CUDA_STEPS_H

#include "executor/cuda/forward/upload.h"

/* A step runs while the next is launched. */
enum { DN_CUDA_FLIGHTS = 2, DN_CUDA_BUCKETS = 64 };

typedef struct {
    char *staging; /* pinned */
    dn_cuda_event *ended;
    bool is_running; /* no wait has covered it yet */
} dn_cuda_flight;

typedef struct {
    dn_cuda_decoder decoder;
    const dn_cuda_decoder *reading_draft; /* that takes its states from these steps, or NULL */
    dn_cuda_flight flights[DN_CUDA_FLIGHTS];
    /* By the bound on their tokens, their variant, and the forms of attention.
     * Each is recorded at its first use. */
    dn_cuda_graph *graphs[DN_CUDA_BUCKETS][DN_CUDA_VARIANTS][1 << DN_CUDA_FORMS];

    /* Of the last step. */
    size_t flight, tokens, wanted;
    dn_cuda_step on_card;
    const uint32_t *pick; /* NULL if the stream holds only the wanted rows */
    size_t window;        /* the first wanted row that has logits, or SIZE_MAX */
} dn_cuda_steps;

/* After the decoder is loaded. Failures, here and below, stay in the context. */
void dn_cuda_steps_open(dn_cuda_steps *steps);

/* As an executor's `launch` and `resume`. The step takes `steps->flight`. */
void dn_cuda_steps_launch(dn_cuda_steps *steps, const dn_step *step, const dn_stream *entering);
void dn_cuda_steps_resume(dn_cuda_steps *steps, const dn_step *step, const dn_stream *returned);
void dn_cuda_steps_read_stream(const dn_cuda_steps *steps, const dn_stream *leaving);

/* Makes the decoder's logits those of the window that has this wanted row. */
void dn_cuda_steps_open_window(dn_cuda_steps *steps, size_t row);

#endif
