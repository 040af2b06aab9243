/* Turns a family's names and cuts into the model's table of weights. */
#include "families/family.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_WEIGHTS = 1 << 20, NAME_BYTES = 320 };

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

static dn_weight_use use_of(dn_weight_role role)
{
    switch (role) {
    case DN_WEIGHT_EMBEDDING:
    case DN_WEIGHT_HEAD:
        return DN_USE_END;
    case DN_WEIGHT_NORM:
        return DN_USE_NORM;
    case DN_WEIGHT_BIAS:
        return DN_USE_BIAS;
    case DN_WEIGHT_LATENT_UP:
        return DN_USE_FLOATS;
    case DN_WEIGHT_ROUTER:
        return DN_USE_ROUTER;
    case DN_WEIGHT_DOWN:
    case DN_WEIGHT_INTO_ATTENTION:
    case DN_WEIGHT_OUTPUT:
    case DN_WEIGHT_GATE_UP:
    case DN_WEIGHT_JOIN:
        break;
    }
    return DN_USE_PLAIN;
}

static dn_weight_id add_weight(dn_blueprint *blueprint, dn_module module, dn_cut cut)
{
    dn_model *model = &blueprint->model;
    size_t id = dn_max(model->weight_count, 1);
    if (id > MAX_WEIGHTS)
        dn_fields_fail(&blueprint->config, "num_hidden_layers",
                       "the layers and experts add up to more than the limit of %d weights",
                       MAX_WEIGHTS);
    if (!dn_drawing(blueprint))
        return 0;
    char *name = dn_format("%s%s", blueprint->prefix, module.weight);
    if (!name ||
        !dn_reserve(&model->weights, &blueprint->weight_capacity, id + 1, sizeof(dn_weight)) ||
        !dn_reserve(&blueprint->sources, &blueprint->source_capacity, id + 1,
                    sizeof(dn_weight_source))) {
        free(name);
        run_out_of_memory(blueprint);
        return 0;
    }
    cut.row_step = dn_max(cut.row_step, 1);
    cut.run = cut.run ? cut.run : dn_max(cut.rows, 1);
    size_t columns = cut.columns.count ? cut.columns.count : module.columns;
    if (module.is_repeat || module.adjustment.is_constant)
        blueprint->unstored_parameters += cut.rows * columns;
    model->weights[0] = (dn_weight){0};
    model->weights[id] = (dn_weight){.rows = {0, cut.transposed ? columns : cut.rows},
                                     .columns = {0, cut.transposed ? cut.rows : columns},
                                     .role = module.purpose.role,
                                     .axis = module.purpose.axis,
                                     .name = name,
                                     .part = blueprint->part};
    blueprint->sources[id] =
        (dn_weight_source){.site = {name, module.experts, cut.expert, module.rows, module.columns},
                           .cut = cut,
                           .input_major = module.input_major,
                           .taps = module.taps,
                           .shape = module.shape,
                           .use = module.stays_float ? DN_USE_FLOATS : use_of(module.purpose.role),
                           .adjustment = module.adjustment,
                           .type = blueprint->config_type};
    model->weight_count = id + 1;
    return (dn_weight_id)id;
}

dn_linear dn_bind_cut(dn_blueprint *blueprint, dn_module module, dn_cut cut)
{
    dn_linear linear = {add_weight(blueprint, module, cut)};
    dn_module bias = {module.bias,
                      .purpose = {DN_WEIGHT_BIAS, module.purpose.axis},
                      .experts = module.experts,
                      .rows = module.rows,
                      .columns = 1,
                      .is_repeat = module.is_repeat};
    cut.columns = (dn_range){0};
    if (module.bias)
        linear.bias = add_weight(blueprint, bias, cut);
    return linear;
}

dn_linear dn_bind_linear(dn_blueprint *blueprint, const char *name, dn_purpose purpose, size_t rows,
                         size_t columns, bool bias)
{
    char weight_name[NAME_BYTES], bias_name[NAME_BYTES];
    snprintf(weight_name, sizeof weight_name, "%s.weight", name);
    snprintf(bias_name, sizeof bias_name, "%s.bias", name);
    dn_module module = {weight_name, bias ? bias_name : NULL, purpose, .rows = rows,
                        .columns = columns};
    return dn_bind_cut(blueprint, module, (dn_cut){.rows = rows});
}

dn_weight_id dn_bind_vector(dn_blueprint *blueprint, const char *name, dn_purpose purpose,
                            size_t length)
{
    dn_module module = {name, .purpose = purpose, .rows = length, .columns = 1};
    return add_weight(blueprint, module, (dn_cut){.rows = length});
}

static dn_norm bind_adjusted_norm(dn_blueprint *blueprint, const char *name, size_t length,
                                  dn_adjustment adjustment)
{
    dn_module module = {name, .purpose = DN_UNCUT(DN_WEIGHT_NORM), .rows = length, .columns = 1,
                        .adjustment = adjustment};
    return (dn_norm){add_weight(blueprint, module, (dn_cut){.rows = length}),
                     blueprint->sizes.norm_epsilon};
}

dn_norm dn_bind_scaled_norm(dn_blueprint *blueprint, const char *name, size_t length, float factor)
{
    return bind_adjusted_norm(blueprint, name, length,
                              (dn_adjustment){blueprint->sizes.norm_offset, factor});
}

dn_norm dn_bind_norm(dn_blueprint *blueprint, const char *name, size_t length)
{
    return dn_bind_scaled_norm(blueprint, name, length, 1);
}

dn_norm dn_weightless_norm(dn_blueprint *blueprint, const char *name, size_t length)
{
    return bind_adjusted_norm(blueprint, name, length, (dn_adjustment){1, .is_constant = true});
}

void dn_set_prefix(dn_blueprint *blueprint, const char *rest)
{
    snprintf(blueprint->prefix, sizeof blueprint->prefix, "%s%.31s", dn_decoder_prefix(blueprint),
             rest);
}

void dn_skip_tensors(dn_blueprint *blueprint, const char *start, const char *reason)
{
    if (!dn_drawing(blueprint) || !blueprint->tensors)
        return;
    if (!dn_reserve(&blueprint->idle, &blueprint->idle_capacity, blueprint->idle_count + 1,
                    sizeof *blueprint->idle)) {
        run_out_of_memory(blueprint);
        return;
    }
    dn_idle_tensors *idle = &blueprint->idle[blueprint->idle_count++];
    snprintf(idle->start, sizeof idle->start, "%s%.47s", blueprint->prefix, start);
    idle->reason = reason;
}

bool dn_is_stored(const dn_blueprint *blueprint, const char *name)
{
    char full[sizeof blueprint->prefix + NAME_BYTES];
    snprintf(full, sizeof full, "%s%s", blueprint->prefix, name);
    return dn_find_weight(blueprint->tensors, full) != NULL;
}

static void mark_values(dn_blueprint *blueprint)
{
    const dn_model *model = &blueprint->model;
    for (size_t i = 0; dn_drawing(blueprint) && i < model->layer_count; i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[i]);
        if (block && block->kind == DN_ATTENTION_BLOCK && block->attention.value.matrix)
            blueprint->sources[block->attention.value.matrix].use = DN_USE_VALUES;
    }
}

dunlin_status dn_end_drawing(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    mark_values(blueprint);
    for (size_t id = 1; id < model->weight_count; id++)
        model->weights[id].source = &blueprint->sources[id];
    model->own_layers = (dn_range){0, model->layer_count};
    model->own_vocab = (dn_range){0, model->vocab};
    return blueprint->config.status;
}
