/* The one decoder loop, for every model family. It allocates nothing after its layout. */
#ifndef DUNLIN_EXECUTOR_CPU_DECODER_H
#define DUNLIN_EXECUTOR_CPU_DECODER_H

#include "executor/cpu/attention/cache_plan.h"
#include "executor/cpu/attention/latent.h"
#include "executor/cpu/drafts/features.h"
#include "executor/cpu/experts/experts.h"
#include "executor/cpu/recurrence/delta_net.h"
#include "executor/cpu/token_inputs.h"

enum { DN_LOGIT_ROWS = 48 };

typedef struct {
    const dn_packed_model *model; /* need not be loaded while the arena only measures */
    dn_step_limits limits;
    dn_cache_plan cache;
    char *pages, *slots;       /* may be NULL while the arena only measures */
    const dn_features *reader; /* of a draft that taps this model; NULL: none */
} dn_decoder_setup;

typedef struct {
    dn_workspace work;
    dn_latent_scratch latent;
    dn_expert_scratch experts;
    dn_delta_scratch delta;
    dn_token_inputs token_inputs;
    dn_step shortened;
    /* The last layers that write a cache or a state, and that read one. SIZE_MAX: all rows go on.
     */
    size_t last_writer, last_reader;
    dn_layer_cache *caches;
    float *logits; /* room for DN_LOGIT_ROWS */
    const dn_features *reader;
    float *taps;   /* for the reader: [token][tap][width], of the last step */
    float *joined; /* if this model is itself a reader */
} dn_decoder;

void dn_decoder_lay_out(dn_decoder *decoder, dn_decoder_setup setup, dn_arena *arena);

/* Runs the rank's layers. A later stage starts from what `work.residual_TD` and `taps` hold, and
 * after the model's last layer only the wanted rows are left in the stream. */
void dn_decoder_forward(dn_decoder *decoder, const dn_step *step);

/* Floats from one row of `logits` to the next: whole blocks. */
static inline size_t dn_logit_stride(const dn_model *model)
{
    return dn_round_up(model->vocab, DN_BLOCK);
}

/* Writes the logits of this rank's part of the vocabulary, for some wanted rows, to the start of
 * rows that lie `stride` apart. */
void dn_decoder_own_logits(dn_decoder *decoder, size_t first, size_t count, float *out,
                           size_t stride);

#endif
