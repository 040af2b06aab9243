#include "families/towers/parts.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

enum { NAME_BYTES = 128 };

size_t dn_read_outer(const dn_tower_drawing *tower, const char *key, size_t fallback, size_t least,
                     size_t most)
{
    dn_fields *config = &tower->blueprint->config;
    const json_object *own = config->object;
    config->object = tower->decoder->config.object;
    int64_t value = dn_field_integer(config, key, (int64_t)fallback, (int64_t)least, (int64_t)most);
    config->object = own;
    return (size_t)value;
}

int32_t dn_read_token(const dn_tower_drawing *tower, const char *key, int32_t fallback)
{
    size_t token = dn_read_outer(tower, key, (size_t)fallback, 0, INT32_MAX);
    if (token >= tower->decoder->model.vocab)
        dn_fields_fail(&tower->blueprint->config, key, "%s is %zu, beyond vocab_size", key, token);
    return (int32_t)token;
}

uint32_t dn_read_side(dn_blueprint *blueprint, const char *key, size_t fallback, size_t most)
{
    int64_t usual = (int64_t)dn_default_for(blueprint, key, (double)fallback);
    return (uint32_t)dn_field_integer(&blueprint->config, key, usual, 1, (int64_t)most);
}

static void set_prefix(dn_blueprint *blueprint, const char *start, const char *rest)
{
    snprintf(blueprint->prefix, sizeof blueprint->prefix, "%s%s", start, rest);
}

const char *dn_find_start(dn_blueprint *blueprint, const char *const *starts, const char *name)
{
    for (const char *const *start = starts; *start; start++) {
        set_prefix(blueprint, *start, "");
        if (dn_is_stored(blueprint, name))
            return *start;
    }
    set_prefix(blueprint, starts[0], "");
    return starts[0];
}

void dn_find_tower(dn_tower_drawing *tower, const char *const *starts, const char *name)
{
    dn_blueprint *blueprint = tower->blueprint;
    tower->start = dn_find_start(blueprint, starts, name);
    snprintf(blueprint->own_tensors, sizeof blueprint->own_tensors, "%s", tower->start);
}

void dn_enter_tower(const dn_tower_drawing *tower, const char *rest)
{
    set_prefix(tower->blueprint, tower->start, rest);
}

bool dn_begin_tower_layer(const dn_tower_drawing *tower, const char *list, size_t index)
{
    char layer[40];
    snprintf(layer, sizeof layer, "%s.%zu.", list, index);
    dn_enter_tower(tower, layer);
    tower->blueprint->layer = index;
    return dn_drawing(tower->blueprint) && index < tower->blueprint->model.layer_count;
}

void dn_read_tower_sizes(dn_blueprint *blueprint, const char *const keys[3])
{
    dn_model *model = &blueprint->model;
    dn_layer_sizes *sizes = &blueprint->sizes;
    dn_require_value(blueprint, "num_channels", "3");
    dn_require_value(blueprint, "in_channels", "3");
    model->width = dn_read_size(blueprint, keys[0], 0);
    model->layer_count = dn_read_side(blueprint, keys[1], 1, DN_MAX_LAYERS);
    sizes->kv_heads = sizes->heads = dn_read_units(blueprint, keys[2]);
    sizes->head_dim = model->width / sizes->heads;
    if (model->width % sizes->heads)
        dn_fields_fail(&blueprint->config, keys[2], "%s (%zu) must divide %s (%zu)", keys[2],
                       sizes->heads, keys[0], model->width);
    sizes->attention_scale = (float)(1 / sqrt((double)sizes->head_dim));
    model->layers = dn_blueprint_array(blueprint, model->layer_count, sizeof(dn_layer));
}

void dn_read_axial_rope(dn_blueprint *blueprint, double base, uint8_t first_axis)
{
    dn_fields *config = &blueprint->config;
    const json_object *whole = config->object;
    base = dn_field_number(config, "rope_theta", base, 1.001, 1e15);
    config->object = dn_field_object(config, "rope_parameters");
    dn_require_value(blueprint, "rope_type", "axial, default");
    base = dn_field_number(config, "rope_theta", base, 1.001, 1e15);
    config->object = whole;

    size_t H = blueprint->sizes.head_dim, quarter = H / 4;
    if (H % 4)
        dn_fields_fail(config, "head_dim",
                       "RoPE along two axes needs heads of a multiple of 4 values, not %zu", H);
    dn_rope *rope = &blueprint->model.ropes[blueprint->model.rope_count++];
    *rope = (dn_rope){"axial", H, .amplitude = 1};
    rope->frequencies = dn_blueprint_array(blueprint, H, sizeof(float));
    rope->axes = dn_blueprint_array(blueprint, H, 1);
    for (size_t i = 0; rope->axes && i < 2 * quarter; i++) {
        size_t step = i < quarter ? i : i - quarter;
        rope->frequencies[i] = 1 / powf((float)base, (float)step / (float)quarter);
        rope->axes[i] = i < quarter ? first_axis : !first_axis;
    }
}

dn_norm dn_bind_tower_norm(dn_blueprint *blueprint, const char *name, size_t length, bool has_bias)
{
    char tensor[NAME_BYTES];
    snprintf(tensor, sizeof tensor, "%s.weight", name);
    dn_norm norm = dn_bind_norm(blueprint, tensor, length);
    snprintf(tensor, sizeof tensor, "%s.bias", name);
    if (has_bias)
        norm.bias = dn_bind_vector(blueprint, tensor, DN_UNCUT(DN_WEIGHT_BIAS), length);
    return norm;
}

void dn_add_tower_norm(dn_blueprint *blueprint, const char *name, dn_part part, bool has_bias)
{
    blueprint->part = part;
    dn_add_block(blueprint, DN_NORM_BLOCK)->norm =
        dn_bind_tower_norm(blueprint, name, blueprint->model.width, has_bias);
}

void dn_bind_patches(dn_blueprint *blueprint, const char *weight, const char *bias, dn_shape shape)
{
    size_t D = blueprint->model.width;
    dn_module module = {weight,
                        bias,
                        DN_UNCUT(DN_WEIGHT_GATE_UP),
                        .rows = D,
                        .columns = dn_shape_elements(&shape) / D,
                        .shape = shape};
    blueprint->part = DN_PART_EMBEDDING;
    blueprint->model.encoding.patches = dn_bind_cut(blueprint, module, (dn_cut){.rows = D});
}

void dn_add_lookup(dn_blueprint *blueprint, dn_weight_id table)
{
    dn_encoding *encoding = &blueprint->model.encoding;
    assert(encoding->lookup_count < DN_MAX_LOOKUPS);
    encoding->lookups[encoding->lookup_count++] = table;
}

void dn_add_plain_mlp(dn_blueprint *blueprint, const char *up, const char *down, size_t width)
{
    size_t D = blueprint->model.width;
    dn_mlp_block *block = &dn_add_block(blueprint, DN_MLP_BLOCK)->mlp;
    block->activation = blueprint->sizes.activation;
    block->weights.up = dn_bind_linear(blueprint, up, DN_TO_HIDDEN, width, D, true);
    block->weights.down = dn_bind_linear(blueprint, down, DN_FROM_HIDDEN, D, width, true);
}

dn_merger *dn_add_merger(const dn_tower_drawing *tower, size_t layer)
{
    dn_encoding *encoding = &tower->blueprint->model.encoding;
    size_t side = tower->intake->patching.merge;
    assert(encoding->merger_count < DN_MAX_MERGERS);
    tower->blueprint->part = DN_PART_HEAD;
    encoding->merged = side * side;
    encoding->mergers[encoding->merger_count].layer = layer;
    return &encoding->mergers[encoding->merger_count++];
}

void dn_read_stored_floats(dn_blueprint *blueprint, const char *name, size_t count, float *values)
{
    if (!dn_drawing(blueprint) || !blueprint->tensors)
        return;
    char full[sizeof blueprint->prefix + NAME_BYTES];
    snprintf(full, sizeof full, "%s%s", blueprint->prefix, name);
    const dn_tensor *tensor = dn_tensors_find(blueprint->tensors, full);
    dn_float_type type = DN_F32;
    while (tensor && type < DN_FLOAT_TYPES && strcasecmp(tensor->dtype, dn_float_name(type)) != 0)
        type++;
    if (!tensor || type == DN_FLOAT_TYPES || dn_shape_elements(&tensor->shape) != count) {
        dn_fields_fail(&blueprint->config, "vision_config",
                       "the checkpoint has no tensor %s of %zu floats", full, count);
        return;
    }
    blueprint->config.status = dn_tensor_read(blueprint->tensors, tensor, 0, tensor->bytes, values,
                                              blueprint->config.error);
    /* From the end, since they widen in place. */
    for (size_t i = count; type != DN_F32 && i-- > 0;) {
        uint16_t narrow;
        memcpy(&narrow, (const char *)values + i * sizeof narrow, sizeof narrow);
        values[i] = dn_load_float(&narrow, 0, type);
    }
    dn_skip_tensors(blueprint, name, "read with the config");
}

void dn_let_layers_see_ahead(dn_blueprint *decoder, bool only_sliding)
{
    const dn_model *model = &decoder->model;
    for (dn_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++)
        for (dn_model_block *block = layer->blocks; block < layer->blocks + layer->block_count;
             block++)
            if (block->kind == DN_ATTENTION_BLOCK && (block->attention.window || !only_sliding))
                block->attention.sight = DN_SEES_AHEAD;
}
