/* The one decoder loop, for every model family. It allocates nothing after its layout. */
#ifndef DUNLIN_LAYERS_DECODER_H
#define DUNLIN_LAYERS_DECODER_H

#include "layers/experts.h"
#include "layers/features.h"
#include "layers/latent.h"

enum { DN_LOGIT_ROWS = 48 };

/* How a model uses pages. Layers are dealt into groups of equal size, each either full or windowed,
 * so that all pages have one size and one pool serves every group. */
typedef struct {
    dn_kv kv;
    size_t heads, layers_per_page;
    size_t bytes_per_token; /* over all layers, without padding */
    dn_page_groups groups;
} dn_cache_plan;

/* With `one_group`, windowed layers keep their pages like full ones. */
dn_cache_plan dn_cache_plan_for(const dn_model *model, const dn_compute *compute, bool one_group);

typedef struct {
    const dn_model *model;
    const dn_compute *compute;
    dn_step_limits limits;
    dn_cache_plan cache;
    char *pages;               /* may be NULL while the arena only measures */
    const dn_features *reader; /* of a draft that taps this model; NULL: none */
} dn_decoder_setup;

typedef struct {
    dn_workspace work;
    dn_latent_scratch latent;
    dn_expert_scratch experts;
    dn_layer_cache *caches;
    float *logits;
    const dn_features *reader;
    float *taps;   /* for the reader: [token][tap][width], of the last step */
    float *joined; /* if this model is itself a reader */
} dn_decoder;

void dn_decoder_lay_out(dn_decoder *decoder, dn_decoder_setup setup, dn_arena *arena);

void dn_decoder_forward(dn_decoder *decoder, const dn_step *step);

/* Floats from one row of logits to the next: whole blocks, with -infinity past the vocabulary. */
static inline size_t dn_logit_stride(const dn_model *model)
{
    return dn_round_up(model->vocab, DN_BLOCK);
}

/* Logits for up to DN_LOGIT_ROWS of the last step's wanted rows. The caller may change them. */
float *dn_decoder_logits(dn_decoder *decoder, size_t first, size_t count);

#endif
