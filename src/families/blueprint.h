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
    float norm_offset;  /* added to the weights of norms */
    float branch_scale; /* as in dn_branch */
    dn_activation activation;
    dn_routing routing;
} dn_layer_sizes;

/* What a family assumes for a key that the config lacks. A list ends with a NULL key. */
typedef struct {
    const char *key;
    double value;
} dn_default;

/* Tensors whose names start so are knowingly left unread. */
typedef struct {
    char start[128];
    const char *reason;
} dn_idle_tensors;

typedef struct {
    dn_model model;
    const char *model_type;
    const struct dn_family *family;
    bool is_wrapped;  /* in a multimodal model, whose towers are not part of it */
    char decoder[48]; /* what the names of the decoder's tensors start with; "": "model." */
    char head[48];    /* the head's module */
    bool is_bare;     /* those names start with nothing */
    bool is_headless;
    float logit_scale;     /* of the head that it is without; 0: 1 */
    size_t first_position; /* the row of an encoder's table for position 0 */
    size_t longest_tile;   /* the tokens of an image that may have to run in one step */
    dn_layer_sizes sizes;
    dn_weight_source *sources; /* beside the model's weights */
    size_t weight_capacity, source_capacity;
    size_t stored_layers, drawn_layers; /* num_hidden_layers before and after any override */
    dn_idle_tensors *idle;
    size_t idle_count, idle_capacity;
    size_t unstored_parameters; /* in constants, and in weights that repeat another's values */
    dn_float_type config_type;
    /* A draft that is part of its target's checkpoint answers only for the tensors under this. */
    char own_tensors[80];
    const dn_model *target; /* of a draft that reads its states */
    float *kv_scales;       /* what the blocks' key and value scales point into */

    /* While it is being drawn. The first failure of any kind stays in `config.status`. */
    dn_fields config;
    const dn_tensors *tensors;  /* NULL: only the config is known */
    const dn_default *defaults; /* may be NULL */
    const char *mlp_norm;       /* before the next feed-forward block; NULL: Llama's */
    bool expands_latents;
    bool *windowed;  /* for each layer; NULL: none is */
    bool *listed;    /* for each layer, after dn_read_listed_layers */
    char prefix[80]; /* of tensor names */
    dn_part part;
    size_t layer;
} dn_blueprint;

static inline const char *dn_decoder_prefix(const dn_blueprint *blueprint)
{
    return blueprint->is_bare ? "" : blueprint->decoder[0] ? blueprint->decoder : "model.";
}

void dn_blueprint_free(dn_blueprint *blueprint);

#endif
