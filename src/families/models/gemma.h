/* What the generations of Gemma share. */
#ifndef DUNLIN_FAMILIES_MODELS_GEMMA_H
#define DUNLIN_FAMILIES_MODELS_GEMMA_H

#include "families/models/models.h"

#define DN_GEMMA_DEFAULTS                                                                          \
    {"hidden_size", 2304}, {"intermediate_size", 9216}, {"num_attention_heads", 8},                \
        {"num_key_value_heads", 4}, {"head_dim", 256}, {"rope_theta", 1e6},                        \
        {"tie_word_embeddings", 1},                                                                \
    {                                                                                              \
        NULL                                                                                       \
    }

/* The sizes, ends and windows of Gemma 3 and 4, but not their RoPEs. */
void dn_read_gemma(dn_blueprint *blueprint);

#endif
