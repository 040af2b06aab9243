/* Turns a family's names and cuts into slots. */
#include "families/family.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_SLOTS = 1 << 20, NAME_BYTES = 320 };

static void run_out_of_memory(dn_blueprint *blueprint)
{
    blueprint->config.status = dn_fail_memory(blueprint->config.error);
}

void *dn_blueprint_array(dn_blueprint *blueprint, size_t count, size_t item_bytes)
{
    if (!dn_drawing(blueprint))
        return NULL;
    void *array = calloc(count, item_bytes);
    if (!array)
        run_out_of_memory(blueprint);
    return array;
}

static void add_slot(dn_blueprint *blueprint, const char *name, dn_slot slot)
{
    if (blueprint->slot_count == MAX_SLOTS)
        dn_fields_fail(&blueprint->config, "num_hidden_layers",
                       "the layers and experts add up to more than the limit of %d weights",
                       MAX_SLOTS);
    if (!dn_drawing(blueprint))
        return;
    slot.name = dn_format("%s%s", blueprint->prefix, name);
    slot.site.weight = slot.name;
    slot.part = blueprint->part;
    slot.layer = blueprint->layer;
    slot.type = blueprint->config_type;
    if (slot.name && dn_reserve(&blueprint->slots, &blueprint->slot_capacity,
                                blueprint->slot_count + 1, sizeof slot)) {
        blueprint->slots[blueprint->slot_count++] = slot;
    } else {
        free(slot.name);
        run_out_of_memory(blueprint);
    }
}

static dn_shape stack(size_t experts, dn_shape shape)
{
    return experts ? (dn_shape){shape.axes + 1, {experts, shape.sizes[0], shape.sizes[1]}} : shape;
}

void dn_bind_cut(dn_blueprint *blueprint, dn_linear *linear, dn_module module, dn_cut cut)
{
    size_t R = module.rows, C = module.columns, step = cut.row_step = dn_max(cut.row_step, 1);
    size_t row_stride = module.input_major ? 1 : C;
    dn_view view = {.offset = cut.expert * R * C + cut.first_row * row_stride,
                    .rows = cut.rows,
                    .columns = C,
                    .row_stride = row_stride * step,
                    .column_stride = module.input_major ? R : 1};
    if (cut.transposed)
        view = (dn_view){view.offset, C, cut.rows, view.column_stride, view.row_stride};
    dn_shape shape = module.input_major ? (dn_shape){2, {C, R}} : (dn_shape){2, {R, C}};
    add_slot(blueprint, module.weight,
             (dn_slot){.shape = stack(module.experts, shape),
                       .view = view,
                       .matrix = &linear->matrix,
                       .stays_float = module.stays_float,
                       .site = {NULL, module.experts, cut.expert, R, C},
                       .cut = cut,
                       .input_major = module.input_major});
    if (module.bias)
        add_slot(blueprint, module.bias,
                 (dn_slot){.shape = stack(module.experts, (dn_shape){1, {R}}),
                           .view = {cut.expert * R + cut.first_row, cut.rows, 1, step, 1},
                           .vector = &linear->bias});
}

void dn_bind_linear(dn_blueprint *blueprint, dn_linear *linear, const char *name, size_t rows,
                    size_t columns, bool bias)
{
    char weight_name[NAME_BYTES], bias_name[NAME_BYTES];
    snprintf(weight_name, sizeof weight_name, "%s.weight", name);
    snprintf(bias_name, sizeof bias_name, "%s.bias", name);
    dn_module module = {weight_name, bias ? bias_name : NULL, .rows = rows, .columns = columns};
    dn_bind_cut(blueprint, linear, module, (dn_cut){.rows = rows});
}

void dn_bind_vector(dn_blueprint *blueprint, const float **vector, const char *name, size_t length)
{
    add_slot(blueprint, name,
             (dn_slot){.shape = {1, {length}}, .view = {0, length, 1, 1, 1}, .vector = vector});
}

bool dn_is_stored(const dn_blueprint *blueprint, const char *name)
{
    char full[sizeof blueprint->prefix + NAME_BYTES];
    snprintf(full, sizeof full, "%s%s", blueprint->prefix, name);
    return dn_find_weight(blueprint->tensors, full) != NULL;
}
