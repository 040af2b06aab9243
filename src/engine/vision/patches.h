/* A tile as a tower's step. */
#ifndef DUNLIN_ENGINE_VISION_PATCHES_H
#define DUNLIN_ENGINE_VISION_PATCHES_H

#include "image/tiling.h"
#include "model/step.h"

/* Room for one tile. */
void dn_patches_lay_out(dn_step *step, const dn_model *tower, const dn_image_tiling *tiling,
                        dn_arena *arena);
void dn_patches_fill(dn_step *step, const dn_model *tower, const dn_image_tiling *tiling,
                     const dn_tiles *tiles, size_t tile);

#endif
