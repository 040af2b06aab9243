/* The keys of config.json that families share. */
#include "families/family.h"

#include <math.h>

size_t dn_read_size(dn_blueprint *blueprint, const char *key, size_t fallback)
{
    if (!fallback)
        dn_field_require(&blueprint->config, key);
    return (size_t)dn_field_integer(&blueprint->config, key, (int64_t)dn_max(fallback, 1), 1,
                                    DN_MAX_SIZE);
}

size_t dn_read_count(dn_blueprint *blueprint, const char *key, size_t if_absent)
{
    if (!json_object_object_get_ex(blueprint->config.object, key, NULL))
        return if_absent;
    return (size_t)dn_field_integer(&blueprint->config, key, 0, 0, DN_MAX_SIZE);
}

/* Heads and experts each take memory in the blueprint, so their limit is lower than a size's. */
static size_t read_unit_count(dn_blueprint *blueprint, const char *key)
{
    enum { MAX_UNITS = 1 << 16 };
    dn_field_require(&blueprint->config, key);
    return (size_t)dn_field_integer(&blueprint->config, key, 1, 1, MAX_UNITS);
}

static dn_activation_kind read_activation(dn_blueprint *blueprint)
{
    static const char *const names[] = {
        "silu",     "swish",     "gelu",       "gelu_python", "gelu_pytorch_tanh",
        "gelu_new", "gelu_fast", "quick_gelu", "relu"};
    static const dn_activation_kind kinds[] = {DN_SILU,      DN_SILU,       DN_GELU,
                                               DN_GELU,      DN_GELU_TANH,  DN_GELU_TANH,
                                               DN_GELU_TANH, DN_GELU_QUICK, DN_RELU};
    return kinds[dn_field_choice(&blueprint->config, "hidden_act", 0, names, DN_COUNT(names))];
}

static void read_heads(dn_blueprint *blueprint, dn_family_defaults defaults)
{
    dn_layer_sizes *sizes = &blueprint->sizes;
    sizes->heads = read_unit_count(blueprint, "num_attention_heads");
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
    model->max_positions =
        (size_t)dn_field_integer(config, "max_position_embeddings", 2048, 1, INT32_MAX);
    blueprint->sizes.norm_epsilon = (float)dn_field_number(
        config, "rms_norm_eps", defaults.norm_epsilon > 0 ? defaults.norm_epsilon : 1e-6, 0, 1);
    blueprint->sizes.activation.kind = read_activation(blueprint);
    read_heads(blueprint, defaults);
    dn_read_rope(blueprint, defaults);
    model->layers = dn_blueprint_array(blueprint, model->layer_count, sizeof(dn_layer));
}

void dn_read_decoder(dn_blueprint *blueprint, dn_family_defaults defaults)
{
    dn_fields *config = &blueprint->config;
    dn_field_require(config, "num_hidden_layers");
    dn_read_sizes(blueprint, defaults,
                  (size_t)dn_field_integer(config, "num_hidden_layers", 1, 1, DN_MAX_LAYERS));
    dn_bind_ends(blueprint);
}

static bool is_sliding_type(dn_blueprint *blueprint, json_object *entry, size_t window)
{
    const char *type = entry ? json_object_get_string(entry) : "null";
    bool sliding = strcmp(type, "sliding_attention") == 0;
    if (!sliding && strcmp(type, "full_attention") != 0)
        dn_refuse(blueprint, "layer_types", "layer_types has \"%.40s\", which is not supported",
                  type);
    if (sliding && !window)
        dn_fields_fail(&blueprint->config, "sliding_window",
                       "layer_types has sliding_attention, but no sliding_window is in use");
    return sliding;
}

void dn_read_windows(dn_blueprint *blueprint, size_t window, size_t first_layer, size_t period)
{
    dn_model *model = &blueprint->model;
    json_object *types = dn_field_array(&blueprint->config, "layer_types");
    size_t listed = types ? json_object_array_length(types) : model->layer_count;
    if (listed < model->layer_count ||
        (listed != model->layer_count && listed != blueprint->stored_layers))
        dn_fields_fail(&blueprint->config, "layer_types",
                       "layer_types has %zu entries for %zu layers", listed, model->layer_count);
    blueprint->windowed = dn_blueprint_array(blueprint, model->layer_count, sizeof(bool));
    for (size_t i = 0; i < model->layer_count && dn_drawing(blueprint); i++) {
        blueprint->windowed[i] =
            types ? is_sliding_type(blueprint, json_object_array_get_idx(types, i), window)
                  : window && i >= first_layer && (i - first_layer) % period == 0;
        if (blueprint->windowed[i])
            blueprint->sizes.window = window;
    }
}

void dn_read_routing(dn_blueprint *blueprint, const char *experts_key)
{
    dn_routing *routing = &blueprint->sizes.routing;
    *routing = (dn_routing){.clusters = 1, .chosen_clusters = 1, .normalize = true, .scale = 1};
    routing->experts = read_unit_count(blueprint, experts_key);
    routing->chosen = dn_read_size(blueprint, "num_experts_per_tok", 0);
    if (routing->chosen > routing->experts)
        dn_fields_fail(&blueprint->config, "num_experts_per_tok",
                       "num_experts_per_tok (%zu) is more than %s (%zu)", routing->chosen,
                       experts_key, routing->experts);
}
