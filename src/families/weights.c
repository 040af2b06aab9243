/* Chooses each matrix's layout and input, and its place in memory. */
#include "families/weights.h"

#include "executor/cpu/packing/compact.h"

static dn_matrix choose_layout(const dn_slot *slot, const dn_packing *packing)
{
    const dn_stored *stored = slot->stored;
    size_t R = slot->view.rows, C = slot->view.columns, panel_rows = packing->kernels->panel_rows;
    if (!stored && !dn_is_quantised_at_load(slot, packing))
        return dn_matrix_shape(slot->type, R, C, panel_rows);
    if (packing->dequantize || slot->stays_float || (stored && !stored->fits_coding))
        return dn_matrix_shape(slot->is_router ? DN_F32 : packing->expanded_type, R, C, panel_rows);
    if (!stored)
        return dn_quantize_shape(packing->target, dn_use_of(slot), R, C, panel_rows);
    dn_matrix matrix = dn_matrix_coded(stored->coding, R, stored->packed_columns, panel_rows);
    matrix.order = stored->order;
    return matrix;
}

static dn_matrix choose_matrix(const dn_slot *slot, const dn_packing *packing)
{
    dn_matrix matrix = choose_layout(slot, packing);
    const dn_stored *stored = slot->stored;
    if (stored && !slot->stays_float) {
        bool w8a8 = matrix.is_coded && matrix.coding.codes == DN_CODES_BYTE &&
                    stored->rounding.type == DN_ROUND_INT8;
        if (packing->round_as_checkpoint || (packing->prefer_integers && w8a8))
            matrix.rounding = stored->rounding;
    }
    /* Unrotated, int8 in every role would add over 0.002 of KL divergence to a checkpoint's. */
    bool tolerant = !stored || dn_use_of(slot) == DN_USE_OTHER;
    if (matrix.is_coded)
        dn_matrix_choose_input(&matrix, packing->prefer_integers && tolerant);
    return matrix;
}

/* The classes of quantised weights, then the types of floats. */
enum { FORMATS = DN_CLASSES + DN_FLOAT_TYPES };

static size_t format_of(const dn_slot *slot)
{
    const dn_matrix *matrix = slot->matrix;
    if (!matrix->is_coded)
        return (size_t)DN_CLASSES + matrix->type;
    if (slot->stored)
        return slot->stored->scheme->weight_class;
    return matrix->coding.codes == DN_CODES_FP8    ? DN_CLASS_FP8
           : matrix->coding.codes == DN_CODES_BYTE ? DN_CLASS_INT8
                                                   : DN_CLASS_INT4;
}

static void summarise_formats(const dn_blueprint *blueprint, dn_weight_sizes *sizes)
{
    static const char *const classes[DN_CLASSES] = {"fp8", "int8", "int4", "fp4"};
    size_t parameters[FORMATS] = {0}, commonest = 0;
    sizes->all_plain_bf16 = true;
    for (size_t i = 0; i < blueprint->slot_count; i++) {
        const dn_slot *slot = &blueprint->slots[i];
        const dn_matrix *matrix = slot->matrix;
        if (!matrix || slot->is_router)
            continue;
        sizes->all_plain_bf16 &=
            !matrix->is_coded && matrix->type == DN_BF16 && matrix->rounding.type == DN_ROUND_NONE;
        sizes->uses_integers |= matrix->integer_group != 0;
        size_t format = format_of(slot);
        parameters[format] += dn_is_end(slot) ? 0 : matrix->rows * matrix->columns;
        commonest = parameters[format] > parameters[commonest] ? format : commonest;
    }
    sizes->format = commonest < DN_CLASSES ? classes[commonest]
                                           : dn_float_name((dn_float_type)(commonest - DN_CLASSES));
}

/* The head and the last feed-forward block run only for rows whose logits are wanted. */
static size_t parameters_skipped_in_prompts(const dn_model *model)
{
    const dn_layer *last = &model->layers[model->layer_count - 1];
    size_t routed = last->experts_E ? last->experts_E->up.matrix.rows * model->routing.chosen : 0;
    return (model->vocab + 3 * (last->mlp.up.matrix.rows + routed)) * model->width;
}

dn_weight_sizes dn_weights_lay_out(dn_blueprint *blueprint, const dn_packing *packing,
                                   dn_arena *arena)
{
    dn_weight_sizes sizes = {0};
    for (size_t i = 0; i < blueprint->slot_count; i++) {
        dn_slot *slot = &blueprint->slots[i];
        size_t bytes = slot->view.rows * sizeof(float);
        if (slot->matrix) {
            *slot->matrix = choose_matrix(slot, packing);
            bytes = dn_matrix_bytes(slot->matrix);
            slot->matrix->panels = dn_arena_take(arena, bytes, 1);
        } else {
            *slot->vector = dn_arena_take(arena, bytes, 1);
        }
        sizes.bytes[slot->part] = dn_size_sum(sizes.bytes[slot->part], bytes);
        sizes.parameters[slot->part] += slot->view.rows * slot->view.columns;
    }
    summarise_formats(blueprint, &sizes);
    sizes.skipped_in_prompts = parameters_skipped_in_prompts(&blueprint->model);
    return sizes;
}

typedef struct {
    const dn_slot *slots;
    const dn_kernels *kernels;
} compacting;

static void compact_slots(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const compacting *job = context;
    for (const dn_slot *slot = job->slots + begin; slot < job->slots + end; slot++)
        if (slot->matrix && !slot->is_router)
            dn_matrix_compact(slot->matrix, job->kernels);
}

static double matrix_bytes(const dn_blueprint *blueprint)
{
    double bytes = 0;
    for (size_t i = 0; i < blueprint->slot_count; i++)
        bytes +=
            blueprint->slots[i].matrix ? (double)dn_matrix_bytes(blueprint->slots[i].matrix) : 0;
    return bytes;
}

double dn_weights_compact(dn_blueprint *blueprint, const dn_packing *packing, dn_pool *pool)
{
    double before = matrix_bytes(blueprint);
    if (packing->compact)
        dn_pool_for(pool, blueprint->slot_count, 1, compact_slots,
                    &(compacting){blueprint->slots, packing->kernels});
    return 1 - matrix_bytes(blueprint) / before;
}
