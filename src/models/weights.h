/* From a blueprint to packed weights: match its slots with the checkpoint, lay them out, fill them.
 */
#ifndef DUNLIN_MODELS_WEIGHTS_H
#define DUNLIN_MODELS_WEIGHTS_H

#include "base/memory.h"
#include "base/pool.h"
#include "models/blueprint.h"

/* Finds each slot's tensor, and fails unless every other tensor is one that is knowingly skipped.
 */
dunlin_status dn_weights_match(dn_blueprint *blueprint, dunlin_error *error);

typedef struct {
    size_t bytes[DN_PARTS], parameters[DN_PARTS];
    size_t matrix_bytes[DN_FLOAT_TYPES]; /* without routers, which are always fed floats */
} dn_weight_sizes;

dn_weight_sizes dn_weights_lay_out(dn_blueprint *blueprint, size_t panel_rows, dn_arena *arena);

/* Reads and packs in parallel. Slots without a tensor get random values from `seed`. */
dunlin_status dn_weights_fill(dn_blueprint *blueprint, dn_pool *pool, uint64_t seed,
                              dunlin_error *error);

#endif
