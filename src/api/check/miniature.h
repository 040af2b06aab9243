/* A small random model that needs the same kernels as a large one, its *pattern*. It has one of
 * each distinct layer, with the same head sizes and forms of weights, but is narrow. */
#ifndef DUNLIN_API_CHECK_MINIATURE_H
#define DUNLIN_API_CHECK_MINIATURE_H

#include "api/check/random_weight.h"
#include "executor/executor.h"
#include "model/spec/spec.h"

enum {
    DN_MINIATURE_VOCAB = 301,
    DN_MINIATURE_WIDTH = 256, /* at most: two of the usual groups of scales */
    DN_MINIATURE_LAYERS = 4,
    DN_MINIATURE_EXPERTS = 16,
    DN_MINIATURE_LATENT_HEADS = 4,
    DN_MINIATURE_LOOKUP_ROWS = 50,
    DN_MINIATURE_WEIGHTS = (DN_MINIATURE_LAYERS + 1) * (6 * DN_MINIATURE_EXPERTS + 64)
};

typedef struct {
    dn_model_setup setup; /* the pattern's, but for the model */
    dn_spec_model spec;
    /* The last layer's, if that chooses among its experts. No other layer does, since a choice that
     * rounding tips would disturb all later tokens. */
    const dn_experts_block *choosing;

    dn_model model;
    dn_layer layers[DN_MINIATURE_LAYERS];
    dn_mlp experts[DN_MINIATURE_LAYERS][DN_MINIATURE_EXPERTS];
    dn_weight_id latent_ups[DN_MINIATURE_LAYERS][2][DN_MINIATURE_LATENT_HEADS];
    float *frequencies[DN_MAX_ROPES]; /* each with its axes behind it */
    int32_t token_V[DN_MINIATURE_VOCAB];
    dn_weight weights[DN_MINIATURE_WEIGHTS];
    dn_random_weight made[DN_MINIATURE_WEIGHTS];
    float *values[DN_MINIATURE_WEIGHTS];
} dn_miniature;

/* Makes one of the target and of any draft, for sequences of `length`. Free both also after a
 * failure. */
dunlin_status dn_miniatures_make(const dn_model_setup patterns[DN_MODELS], size_t length,
                                 dn_miniature *miniatures[DN_MODELS], dunlin_error *error);
void dn_miniature_free(dn_miniature *miniature);

#endif
