/* From a blueprint to packed weights: match its slots with the checkpoint, lay them out, fill them.
 */
#ifndef DUNLIN_FAMILIES_WEIGHTS_H
#define DUNLIN_FAMILIES_WEIGHTS_H

#include "base/memory.h"
#include "base/pool.h"
#include "families/blueprint.h"
#include "quant/method.h"
#include "quant/quantize.h"

/* Without a checkpoint: gives each slot the format that the config names for it. */
dunlin_status dn_weights_assume(dn_blueprint *blueprint, const dn_quantization *quantization,
                                dunlin_error *error);
/* Finds each slot's tensors, and fails unless every other tensor is one that is knowingly skipped.
 */
dunlin_status dn_weights_match(dn_blueprint *blueprint, const dn_quantization *quantization,
                               dunlin_error *error);
/* Gives the layers the checkpoint's scales for an FP8 KV cache. */
dunlin_status dn_read_kv_scales(dn_blueprint *blueprint, dunlin_error *error);

/* What becomes of the matrices. */
typedef struct {
    const dn_kernels *kernels;
    bool quantize; /* floats, to `target` */
    dn_quantize_to target;
    bool dequantize;
    dn_float_type expanded_type; /* of quantised weights that are kept as floats */
    bool compact;                /* BF16, as executor/cpu/packing/compact.h describes */
    bool round_as_checkpoint;
    bool prefer_integers; /* rounds for int8 W8A8, and lets the kernels approximate elsewhere */
} dn_packing;

static inline bool dn_is_end(const dn_slot *slot)
{
    return slot->part == DN_PART_EMBEDDING || slot->part == DN_PART_HEAD;
}

static inline dn_matrix_use dn_use_of(const dn_slot *slot)
{
    if (dn_is_end(slot))
        return DN_USE_END;
    if (slot->part == DN_PART_ATTENTION)
        return strstr(slot->name, "o_proj") ? DN_USE_OTHER : DN_USE_INTO_ATTENTION;
    bool down = strstr(slot->name, "down_proj") || strstr(slot->name, ".w2.");
    return down ? DN_USE_DOWN : DN_USE_OTHER;
}

static inline bool dn_is_quantised_at_load(const dn_slot *slot, const dn_packing *packing)
{
    return packing->quantize && slot->matrix && !slot->stays_float;
}

typedef struct {
    size_t bytes[DN_PARTS], parameters[DN_PARTS];
    size_t skipped_in_prompts; /* parameters */
    /* These leave out routers, which are always fed floats. */
    const char *format; /* of most parameters in the layers */
    bool all_plain_bf16, uses_integers;
} dn_weight_sizes;

dn_weight_sizes dn_weights_lay_out(dn_blueprint *blueprint, const dn_packing *packing,
                                   dn_arena *arena);

/* Reads and packs in parallel. Slots without a tensor get random values from `seed`. */
dunlin_status dn_weights_fill(dn_blueprint *blueprint, const dn_packing *packing, dn_pool *pool,
                              uint64_t seed, dunlin_error *error);
/* After that. Returns the share of the matrices' bytes that it saved. */
double dn_weights_compact(dn_blueprint *blueprint, const dn_packing *packing, dn_pool *pool);

#endif
