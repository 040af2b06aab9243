/* The keys of config.json that families share. */
#include "families/family.h"

#include <math.h>

void dn_require_value(dn_blueprint *blueprint, const char *key, const char *values)
{
    json_object *value = dn_json_get(blueprint->config.object, key);
    const char *text = value ? json_object_get_string(value) : NULL;
    if (value && !text)
        dn_fields_fail_memory(&blueprint->config);
    if (text && !dn_is_listed(values, text))
        dn_refuse(blueprint, key, "%s is %.60s, which is not supported; it must be %s", key,
                  dn_json_shown(value), *values ? values : "null");
}

bool dn_is_null(const dn_blueprint *blueprint, const char *key)
{
    json_object *value;
    return json_object_object_get_ex(blueprint->config.object, key, &value) && !value;
}

double dn_default_for(const dn_blueprint *blueprint, const char *key, double fallback)
{
    for (const dn_default *entry = blueprint->defaults; entry && entry->key; entry++)
        if (strcmp(entry->key, key) == 0)
            return entry->value;
    return fallback;
}

bool dn_read_flag(dn_blueprint *blueprint, const char *key, bool fallback)
{
    return dn_field_bool(&blueprint->config, key, dn_default_for(blueprint, key, fallback) != 0);
}

double dn_read_factor(dn_blueprint *blueprint, const char *key, double fallback)
{
    return dn_field_number(&blueprint->config, key, dn_default_for(blueprint, key, fallback), 1e-9,
                           1e9);
}

static size_t read_up_to(dn_blueprint *blueprint, const char *key, size_t fallback, int64_t most)
{
    fallback = (size_t)dn_default_for(blueprint, key, (double)fallback);
    if (!fallback)
        dn_field_require(&blueprint->config, key);
    return (size_t)dn_field_integer(&blueprint->config, key, (int64_t)dn_max(fallback, 1), 1, most);
}

size_t dn_read_size(dn_blueprint *blueprint, const char *key, size_t fallback)
{
    return read_up_to(blueprint, key, fallback, DN_MAX_SIZE);
}

size_t dn_read_count(dn_blueprint *blueprint, const char *key, size_t if_absent)
{
    if (!json_object_object_get_ex(blueprint->config.object, key, NULL))
        return (size_t)dn_default_for(blueprint, key, (double)if_absent);
    return (size_t)dn_field_integer(&blueprint->config, key, 0, 0, DN_MAX_SIZE);
}

size_t dn_read_units(dn_blueprint *blueprint, const char *key)
{
    return read_up_to(blueprint, key, 0, 1 << 16);
}

dn_activation_kind dn_read_activation(dn_blueprint *blueprint, const char *key,
                                      const char *fallback)
{
    static const char *const names[] = {
        "silu",     "swish",     "gelu",       "gelu_python", "gelu_pytorch_tanh",
        "gelu_new", "gelu_fast", "quick_gelu", "relu"};
    static const dn_activation_kind kinds[] = {DN_SILU,      DN_SILU,       DN_GELU,
                                               DN_GELU,      DN_GELU_TANH,  DN_GELU_TANH,
                                               DN_GELU_TANH, DN_GELU_QUICK, DN_RELU};
    size_t usual = 0;
    while (usual + 1 < DN_COUNT(names) && strcmp(names[usual], fallback) != 0)
        usual++;
    return kinds[dn_field_choice(&blueprint->config, key, usual, names, DN_COUNT(names))];
}

static void read_heads(dn_blueprint *blueprint, dn_family_defaults defaults)
{
    dn_layer_sizes *sizes = &blueprint->sizes;
    sizes->heads = dn_read_units(blueprint, "num_attention_heads");
    if (defaults.latent_rope_dims) {
        sizes->kv_heads = 1;
        sizes->head_dim = defaults.head_dim;
    } else {
        sizes->kv_heads = dn_read_size(blueprint, "num_key_value_heads", sizes->heads);
        sizes->head_dim = dn_read_size(blueprint, "head_dim",
                                       defaults.head_dim ? defaults.head_dim
                                                         : blueprint->model.width / sizes->heads);
    }
    if (sizes->heads % sizes->kv_heads)
        dn_fields_fail(&blueprint->config, "num_key_value_heads",
                       "num_key_value_heads (%zu) must divide num_attention_heads (%zu)",
                       sizes->kv_heads, sizes->heads);
    sizes->attention_scale = (float)(1 / sqrt((double)sizes->head_dim));
}

void dn_read_float_type(dn_blueprint *blueprint)
{
    dn_fields *config = &blueprint->config;
    const char *dtype =
        dn_field_string(config, "dtype", dn_field_string(config, "torch_dtype", ""));
    blueprint->config_type = strcmp(dtype, "float32") == 0   ? DN_F32
                             : strcmp(dtype, "float16") == 0 ? DN_F16
                                                             : DN_BF16;
}

void dn_read_sizes(dn_blueprint *blueprint, dn_family_defaults defaults, size_t layers)
{
    dn_model *model = &blueprint->model;
    dn_fields *config = &blueprint->config;
    model->vocab = dn_read_size(blueprint, "vocab_size", 0);
    model->width = dn_read_size(blueprint, "hidden_size", 0);
    model->layer_count = layers;
    model->max_positions = read_up_to(blueprint, "max_position_embeddings", 2048, INT32_MAX);
    double epsilon = defaults.norm_epsilon > 0 ? defaults.norm_epsilon : 1e-6;
    blueprint->sizes.norm_epsilon = (float)dn_field_number(
        config, "rms_norm_eps", dn_default_for(blueprint, "rms_norm_eps", epsilon), 0, 1);
    blueprint->sizes.activation.kind = dn_read_activation(blueprint, "hidden_act", "silu");
    read_heads(blueprint, defaults);
    if (!defaults.ropes_by_layer_type)
        dn_read_rope(blueprint, defaults);
    model->layers = dn_blueprint_array(blueprint, model->layer_count, sizeof(dn_layer));
}

void dn_read_decoder(dn_blueprint *blueprint, dn_family_defaults defaults)
{
    static const char key[] = "num_hidden_layers";
    blueprint->drawn_layers = read_up_to(blueprint, key, 0, DN_MAX_LAYERS);
    dn_read_sizes(blueprint, defaults, blueprint->drawn_layers);
    if (!blueprint->stored_layers)
        blueprint->stored_layers = (size_t)dn_default_for(blueprint, key, 0);
    dn_bind_ends(blueprint);
}

json_object *dn_layer_entry(dn_blueprint *blueprint, const char *key)
{
    json_object *list = dn_field_array(&blueprint->config, key);
    size_t listed = dn_json_length(list), layers = blueprint->model.layer_count;
    if (list && listed < layers)
        dn_fields_fail(&blueprint->config, key, "%s has %zu entries for %zu layers", key, listed,
                       layers);
    if (!list || !dn_drawing(blueprint))
        return NULL;
    json_object *entry = json_object_array_get_idx(list, blueprint->layer);
    if (!entry)
        dn_refuse(blueprint, key, "%s has null, which is not supported", key);
    return entry;
}

bool dn_layer_is(dn_blueprint *blueprint, const char *key, const char *yes, const char *no,
                 bool fallback)
{
    json_object *entry = dn_layer_entry(blueprint, key);
    const char *text = entry ? json_object_get_string(entry) : NULL;
    if (entry && !text)
        dn_fields_fail_memory(&blueprint->config);
    if (!text)
        return fallback;
    if (!dn_is_listed(yes, text) && !dn_is_listed(no, text))
        dn_refuse(blueprint, key, "%s has \"%.40s\", which is not supported", key, text);
    return dn_is_listed(yes, text);
}

void dn_read_listed_layers(dn_blueprint *blueprint, const char *key)
{
    json_object *list = dn_field_array(&blueprint->config, key);
    blueprint->listed = dn_blueprint_array(blueprint, blueprint->model.layer_count, sizeof(bool));
    for (size_t i = 0; i < dn_json_length(list) && dn_drawing(blueprint); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        if (!json_object_is_type(entry, json_type_int))
            dn_fields_reject(&blueprint->config, key, "a list of layers' numbers", list);
        size_t layer = (size_t)json_object_get_int64(entry);
        if (layer < blueprint->model.layer_count)
            blueprint->listed[layer] = true;
    }
}

void dn_require_layer_types(dn_blueprint *blueprint, const char *types)
{
    static const char key[] = "layer_types";
    json_object *list = dn_field_array(&blueprint->config, key);
    for (size_t i = 0; i < dn_min(dn_json_length(list), blueprint->model.layer_count); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        if (!json_object_is_type(entry, json_type_string) ||
            !dn_is_listed(types, json_object_get_string(entry)))
            dn_refuse(blueprint, key, "%s has %.40s, which is not supported for %s", key,
                      dn_json_shown(entry), blueprint->model_type);
    }
}

size_t dn_layer_window(dn_blueprint *blueprint, size_t window, bool usually)
{
    if (!dn_layer_is(blueprint, "layer_types", "sliding_attention", "full_attention", usually))
        return 0;
    if (!window)
        dn_fields_fail(&blueprint->config, "sliding_window",
                       "layer_types has sliding_attention, but no sliding_window is in use");
    return window;
}

void dn_read_windows(dn_blueprint *blueprint, size_t window, size_t first_layer, size_t period)
{
    dn_model *model = &blueprint->model;
    size_t listed = dn_json_length(dn_field_array(&blueprint->config, "layer_types"));
    if (listed > model->layer_count && listed != blueprint->stored_layers)
        dn_fields_fail(&blueprint->config, "layer_types",
                       "layer_types has %zu entries for %zu layers", listed, model->layer_count);
    blueprint->windowed = dn_blueprint_array(blueprint, model->layer_count, sizeof(bool));
    for (size_t i = 0; i < model->layer_count && dn_drawing(blueprint); i++) {
        blueprint->layer = i;
        bool usually = window && i >= first_layer && (i - first_layer) % period == 0;
        blueprint->windowed[i] = dn_layer_window(blueprint, window, usually) > 0;
        if (blueprint->windowed[i])
            blueprint->sizes.window = window;
    }
    blueprint->layer = 0;
}

void dn_read_routing_by(dn_blueprint *blueprint, const char *experts_key, const char *chosen_key)
{
    dn_routing *routing = &blueprint->sizes.routing;
    *routing = (dn_routing){.clusters = 1, .chosen_clusters = 1, .normalize = true, .scale = 1};
    routing->experts = dn_read_units(blueprint, experts_key);
    routing->chosen = dn_read_size(blueprint, chosen_key, 0);
    if (routing->chosen > routing->experts)
        dn_fields_fail(&blueprint->config, chosen_key, "%s (%zu) is more than %s (%zu)", chosen_key,
                       routing->chosen, experts_key, routing->experts);
}

void dn_read_routing(dn_blueprint *blueprint, const char *experts_key)
{
    dn_read_routing_by(blueprint, experts_key, "num_experts_per_tok");
}
