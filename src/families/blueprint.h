/* A model, and all that its description points into. A family draws it from the config; sizing and
 * loading then need no knowledge of the family. */
#ifndef DUNLIN_FAMILIES_BLUEPRINT_H
#define DUNLIN_FAMILIES_BLUEPRINT_H

#include "base/json.h"
#include "model/model.h"
#include "quant/source.h"

/* What the config says once for all layers. Each block gets its own copy. */
typedef struct {
    size_t heads, kv_heads, head_dim;
    size_t latent_rank; /* 0: ordinary attention */
    size_t window;      /* of the layers that have one */
    float norm_epsilon, attention_scale;
    dn_activation activation;
    dn_routing routing;
} dn_layer_sizes;

typedef struct {
    dn_model model;
    const char *model_type;
    dn_layer_sizes sizes;
    dn_weight_source *sources; /* beside the model's weights */
    size_t weight_capacity, source_capacity;
    size_t stored_layers, prediction_layers; /* the second follow the first, and are not run */
    dn_float_type config_type;
    /* A draft that is part of its target's checkpoint answers only for the tensors under this. */
    char own_tensors[64];
    const dn_model *target; /* of a draft that reads its states */
    float *kv_scales;       /* what the blocks' key and value scales point into */

    /* While it is being drawn. The first failure of any kind stays in `config.status`. */
    dn_fields config;
    const dn_tensors *tensors; /* NULL: only the config is known */
    bool expands_latents;
    bool *windowed;  /* for each layer; NULL: none is */
    char prefix[64]; /* of tensor names */
    dn_part part;
    size_t layer;
} dn_blueprint;

void dn_blueprint_free(dn_blueprint *blueprint);

#endif
