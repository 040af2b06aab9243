/* A model's description, and for each of its weights the place in the checkpoint that fills it.
 * A family draws it from the config; sizing and loading then need no knowledge of the family. */
#ifndef DUNLIN_FAMILIES_BLUEPRINT_H
#define DUNLIN_FAMILIES_BLUEPRINT_H

#include "checkpoint/config.h"
#include "checkpoint/safetensors.h"
#include "executor/cpu/model.h"
#include "quant/stored.h"

typedef enum {
    DN_PART_EMBEDDING,
    DN_PART_ATTENTION,
    DN_PART_MLP,
    DN_PART_EXPERTS,
    DN_PART_HEAD,
    DN_PARTS
} dn_part;

extern const char *const dn_part_names[DN_PARTS];

/* Value (r, c) of a weight is element offset + r * row_stride + c * column_stride of a tensor. */
typedef struct {
    size_t offset, rows, columns, row_stride, column_stride;
} dn_view;

/* Some rows of a module: every `row_step`th (0 is 1), and if `transposed`, as columns. */
typedef struct {
    size_t expert, first_row, rows, row_step;
    bool transposed;
} dn_cut;

typedef struct {
    char *name;
    dn_shape shape; /* that the tensor must have */
    dn_view view;
    dn_part part;
    dn_layer *layer; /* NULL: it belongs to none */
    bool is_sliced;  /* other ranks take the rest of its rows or columns */
    /* One of these. A vector is one column, and is kept as floats. */
    dn_matrix *matrix;
    const float **vector;
    bool is_router, stays_float;
    /* Of a matrix: its module, and which rows of that it takes. */
    dn_site site;
    dn_cut cut;
    bool input_major;

    dn_float_type type;
    const dn_tensor *tensor; /* NULL without a checkpoint, and if it is quantised */
    dn_stored *stored;       /* NULL: floats */
} dn_slot;

typedef struct {
    dn_model model;
    const char *model_type;
    dn_slot *slots;
    size_t slot_count, slot_capacity;
    size_t stored_layers, prediction_layers; /* the second follow the first, and are not run */
    dn_float_type config_type;
    /* A draft that is part of its target's checkpoint answers only for the tensors under this. */
    char own_tensors[64];
    const dn_model *target; /* of a draft that reads its states */
    bool borrows_embedding, borrows_head;
    float *kv_scales; /* what the layers' key and value scales point into */

    /* While it is being drawn. The first failure of any kind stays in `config.status`. */
    dn_fields config;
    const dn_tensors *tensors; /* NULL: only the config is known */
    char prefix[64];           /* of tensor names */
    dn_part part;
    dn_layer *layer;
} dn_blueprint;

/* `config` and `tensors` must outlive the blueprint, which is to be freed also after a failure. */
dunlin_status dn_blueprint_draw(dn_blueprint *blueprint, const dn_config *config,
                                const dn_tensors *tensors, bool expand_latents,
                                dunlin_error *error);
/* Likewise for drafts of `target`, which must outlive them. */
dunlin_status dn_blueprint_draw_eagle3(dn_blueprint *blueprint, const dn_config *config,
                                       const dn_tensors *tensors, const dn_model *target,
                                       dunlin_error *error);
/* From the target's own config and tensors. */
dunlin_status dn_blueprint_draw_prediction(dn_blueprint *blueprint, const dn_config *config,
                                           const dn_tensors *tensors, const dn_blueprint *target,
                                           dunlin_error *error);
/* Whether a config is plainly that of an EAGLE draft. */
bool dn_is_eagle_config(const json_object *config);
/* Gives a draft the target's weights that it shares, once those are laid out. */
void dn_blueprint_borrow(dn_blueprint *blueprint);
void dn_blueprint_free(dn_blueprint *blueprint);

#endif
