/* What a tower's file is written with, besides family.h. While a tower is drawn, its config is the
 * vision_config. */
#ifndef DUNLIN_FAMILIES_TOWERS_PARTS_H
#define DUNLIN_FAMILIES_TOWERS_PARTS_H

#include "families/family.h"
#include "model/patching.h"

enum { DN_MAX_PATCH_SIDE = 256, DN_MAX_MERGE_SIDE = 64 };

typedef struct {
    dn_blueprint *blueprint;
    const dn_blueprint *decoder;
    dn_image_intake *intake;
    const char *start; /* of the names of the tower's tensors */
} dn_tower_drawing;

/* From the config around the vision_config. */
size_t dn_read_outer(const dn_tower_drawing *tower, const char *key, size_t fallback, size_t least,
                     size_t most);
int32_t dn_read_token(const dn_tower_drawing *tower, const char *key, int32_t fallback);
/* At least 1. */
uint32_t dn_read_side(dn_blueprint *blueprint, const char *key, size_t fallback, size_t most);

/* Sets the prefix to the first of `starts`, which ends with NULL, under which `name` is stored, or
 * else to the very first. */
const char *dn_find_start(dn_blueprint *blueprint, const char *const *starts, const char *name);
/* The same for the tower itself, all of whose tensors must then be used. */
void dn_find_tower(dn_tower_drawing *tower, const char *const *starts, const char *name);
/* Sets the prefix to the tower's start and then `rest`. */
void dn_enter_tower(const dn_tower_drawing *tower, const char *rest);
/* As dn_begin_layer, for the layers under `list`. */
bool dn_begin_tower_layer(const dn_tower_drawing *tower, const char *list, size_t index);

/* The keys are those of the width, the layers and the heads. */
void dn_read_tower_sizes(dn_blueprint *blueprint, const char *const keys[3]);
/* Half of each head's pairs turn by the coordinate `first_axis`, and then half by the other. */
void dn_read_axial_rope(dn_blueprint *blueprint, double base, uint8_t first_axis);

/* `name`.weight, and with `has_bias` a LayerNorm. */
dn_norm dn_bind_tower_norm(dn_blueprint *blueprint, const char *name, size_t length, bool has_bias);
void dn_add_tower_norm(dn_blueprint *blueprint, const char *name, dn_part part, bool has_bias);
/* From a convolution, whose `shape` is the tower's width and then a patch's axes. */
void dn_bind_patches(dn_blueprint *blueprint, const char *weight, const char *bias, dn_shape shape);
/* Gives the patch its next lookup. */
void dn_add_lookup(dn_blueprint *blueprint, dn_weight_id table);
/* With biases and without a gate. */
void dn_add_plain_mlp(dn_blueprint *blueprint, const char *up, const char *down, size_t width);
/* The first is the one for the decoder's stream. It reads `merge` squared rows. */
dn_merger *dn_add_merger(const dn_tower_drawing *tower, size_t layer);

/* Reads a small stored tensor of `count` floats, if the tensors are known. */
void dn_read_stored_floats(dn_blueprint *blueprint, const char *name, size_t count, float *values);

void dn_let_layers_see_ahead(dn_blueprint *decoder, bool only_sliding);

/* SigLIP's embeddings and layers (siglip.c). Returns its last norm. */
dn_norm dn_draw_siglip(dn_tower_drawing *tower, const char *const *starts);

/* The families, and below what their decoders need. */
void dn_draw_idefics3_tower(dn_tower_drawing *tower);
void dn_draw_qwen2_tower(dn_tower_drawing *tower);
void dn_draw_qwen2_5_tower(dn_tower_drawing *tower);
void dn_draw_qwen3_tower(dn_tower_drawing *tower);
void dn_draw_qwen3_5_tower(dn_tower_drawing *tower);
void dn_draw_gemma3_tower(dn_tower_drawing *tower);
void dn_draw_gemma4_tower(dn_tower_drawing *tower);

void dn_attach_qwen2_tower(dn_blueprint *decoder, const dn_model *tower);
void dn_attach_qwen3_tower(dn_blueprint *decoder, const dn_model *tower);
void dn_attach_qwen3_5_tower(dn_blueprint *decoder, const dn_model *tower);
void dn_attach_gemma3_tower(dn_blueprint *decoder, const dn_model *tower);
void dn_attach_gemma4_tower(dn_blueprint *decoder, const dn_model *tower);

#endif
