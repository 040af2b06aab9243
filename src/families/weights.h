/* Tells a blueprint's weights where their values are. */
#ifndef DUNLIN_FAMILIES_WEIGHTS_H
#define DUNLIN_FAMILIES_WEIGHTS_H

#include "families/blueprint.h"
#include "quant/method.h"

/* Without a checkpoint: gives each weight the format that the config names for it. */
dunlin_status dn_weights_assume(dn_blueprint *blueprint, const dn_quantization *quantization,
                                dunlin_error *error);
/* After that, for sizing real weights, whose type the config only hints at. */
void dn_weights_presume_bf16(dn_blueprint *blueprint);
/* Or for loading dummy weights. */
void dn_weights_randomize(dn_blueprint *blueprint, uint64_t seed);

/* Finds each weight's tensors, and fails unless every other tensor is knowingly skipped. */
dunlin_status dn_weights_match(dn_blueprint *blueprint, const dn_quantization *quantization,
                               dunlin_error *error);
/* Fails unless that tensor is there, with that shape, and holds floats. */
dunlin_status dn_find_floats(const dn_tensors *tensors, const char *name, dn_shape shape,
                             const dn_tensor **found, dn_float_type *type, dunlin_error *error);
/* Gives the blocks the checkpoint's scales for an FP8 KV cache. */
dunlin_status dn_read_kv_scales(dn_blueprint *blueprint, dunlin_error *error);

#endif
