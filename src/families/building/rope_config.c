/* RoPE's frequencies from the config, as transformers 4 and 5 write it. Each kind is a function
 * that rescales the plain frequencies. */
#include "families/family.h"

#include <math.h>

static const char GROWTH_KEY[] = "llama_4_scaling_beta";

typedef struct {
    dn_blueprint *blueprint;
    dn_fields scaling; /* rope_scaling or rope_parameters */
    dn_rope *rope;
    double base;
    bool latent;
    size_t head_dim;
    double share;       /* of a head that turns */
    bool keeps_context; /* max_position_embeddings already counts the scaling */
} reader;

/* A `fallback` of 0 makes the key required. */
static double read_positive(reader *in, const char *key, double fallback)
{
    if (fallback == 0)
        dn_field_require(&in->scaling, key);
    return dn_field_number(&in->scaling, key, fallback > 0 ? fallback : 1, 1e-9, 1e12);
}

static double original_length(reader *in)
{
    static const char key[] = "original_max_position_embeddings";
    double nested = read_positive(in, key, (double)in->blueprint->model.max_positions);
    return dn_field_number(&in->blueprint->config, key, nested, 2, 1e12);
}

static void extend_context(reader *in, double length)
{
    dn_model *model = &in->blueprint->model;
    if (!in->keeps_context)
        model->max_positions = dn_max(model->max_positions, (size_t)fmin(length, INT32_MAX));
}

static void scale_linear(reader *in)
{
    double factor = read_positive(in, "factor", 0);
    for (size_t i = 0; i < in->rope->dims / 2; i++)
        in->rope->frequencies[i] /= (float)factor;
    extend_context(in, original_length(in) * factor);
}

static double clamp_to_unit(double x)
{
    return fmin(fmax(x, 0), 1);
}

static void scale_llama3(reader *in)
{
    double factor = read_positive(in, "factor", 0), length = original_length(in);
    double low = read_positive(in, "low_freq_factor", 0);
    double high = read_positive(in, "high_freq_factor", 0);
    if (high < low)
        dn_fields_fail(&in->scaling, "high_freq_factor",
                       "high_freq_factor is below low_freq_factor");
    for (size_t i = 0; i < in->rope->dims / 2; i++) {
        double frequency = in->rope->frequencies[i];
        double kept = clamp_to_unit((length * frequency / (2 * M_PI) - low) / (high - low));
        in->rope->frequencies[i] = (float)(frequency * (kept + (1 - kept) / factor));
    }
}

static double yarn_gain(double factor, double mscale)
{
    return factor <= 1 ? 1 : 1 + 0.1 * mscale * log(factor);
}

static void scale_yarn(reader *in)
{
    dn_model *model = &in->blueprint->model;
    double length = original_length(in), dims = (double)in->rope->dims;
    double factor = read_positive(in, "factor", (double)model->max_positions / length);
    double per_log_turn = dims / (2 * log(in->base));
    double low = per_log_turn * log(length / (2 * M_PI * read_positive(in, "beta_fast", 32)));
    double high = per_log_turn * log(length / (2 * M_PI * read_positive(in, "beta_slow", 1)));
    if (dn_field_bool(&in->scaling, "truncate", true)) {
        low = floor(low);
        high = ceil(high);
    }
    low = fmax(low, 0);
    high = fmin(high, dims - 1);
    if (high == low)
        high += 0.001;
    for (size_t i = 0; i < in->rope->dims / 2; i++) {
        double slowed = clamp_to_unit(((double)i - low) / (high - low));
        in->rope->frequencies[i] =
            (float)(in->rope->frequencies[i] * (1 - slowed + slowed / factor));
    }

    double mscale = dn_field_number(&in->scaling, "mscale", 0, 0, 1e6);
    double all_dims = dn_field_number(&in->scaling, "mscale_all_dim", 0, 0, 1e6);
    double gain = yarn_gain(factor, all_dims);
    in->rope->amplitude = (float)read_positive(
        in, "attention_factor",
        mscale > 0 && all_dims > 0 ? yarn_gain(factor, mscale) / gain : yarn_gain(factor, 1));
    if (in->latent)
        in->blueprint->sizes.attention_scale *= (float)(gain * gain);
    extend_context(in, length * factor);
}

/* In floats, as the models' own code does it. */
static float plain_period(const reader *in, size_t i)
{
    return powf((float)in->base, (float)(2 * i) / (float)in->rope->dims);
}

static void divide_by_list(reader *in, const char *key, float *frequencies)
{
    size_t half = in->rope->dims / 2;
    dn_field_require(&in->scaling, key);
    json_object *list = dn_field_array(&in->scaling, key);
    if (list && json_object_array_length(list) != half)
        dn_fields_fail(&in->scaling, key, "%s has %zu entries, but %zu rotated dimensions need %zu",
                       key, json_object_array_length(list), in->rope->dims, half);
    for (size_t i = 0; i < half && in->scaling.status == DUNLIN_OK; i++) {
        json_object *item = json_object_array_get_idx(list, i);
        float factor = (float)json_object_get_double(item);
        if (!(factor > 0))
            dn_fields_reject(&in->scaling, key, "a list of positive numbers", item);
        frequencies[i] = 1 / (factor * plain_period(in, i));
    }
}

static void scale_longrope(reader *in)
{
    dn_rope *rope = in->rope;
    double length = original_length(in);
    double factor =
        read_positive(in, "factor", (double)in->blueprint->model.max_positions / length);
    divide_by_list(in, "short_factor", rope->frequencies);
    divide_by_list(in, "long_factor", rope->frequencies + rope->dims / 2);
    rope->short_length = (size_t)length;
    rope->amplitude = (float)read_positive(
        in, "attention_factor", factor <= 1 ? 1 : sqrt(1 + log(factor) / log(fmax(length, 2))));
}

/* The pairs span the whole head, and only the fastest of them turn. */
static void scale_proportional(reader *in)
{
    size_t turning = (size_t)(in->share * (double)in->rope->dims / 2);
    float factor = (float)read_positive(in, "factor", 1);
    for (size_t i = 0; i < in->rope->dims / 2; i++)
        in->rope->frequencies[i] = i < turning ? in->rope->frequencies[i] / factor : 0;
}

enum { PLAIN, LONGROPE = 4, PROPORTIONAL };
static const char *const KINDS[] = {"default", "linear",   "llama3",
                                    "yarn",    "longrope", "proportional"};
static void (*const SCALINGS[])(reader *) = {NULL,       scale_linear,   scale_llama3,
                                             scale_yarn, scale_longrope, scale_proportional};

static size_t read_kind(reader *in, dn_family_defaults defaults, size_t fallback)
{
    const char *key = dn_json_get(in->scaling.object, "rope_type") ? "rope_type" : "type";
    const char *name = dn_field_string(&in->scaling, key, "default");
    if (defaults.yarn_means_longrope && dn_among("su|yarn", name))
        return LONGROPE;
    /* The three positions of a token of text are the same. */
    if (strcmp(name, "mrope") == 0)
        return PLAIN;
    return dn_field_choice(&in->scaling, key, fallback, KINDS, DN_COUNT(KINDS));
}

static void read_share(reader *in, dn_family_defaults defaults, size_t kind)
{
    static const char key[] = "partial_rotary_factor";
    dn_blueprint *blueprint = in->blueprint;
    double usual = dn_default_for(blueprint, key, 1), H = (double)in->head_dim;
    if (defaults.ropes_by_layer_type && (in->scaling.object || kind != PROPORTIONAL))
        usual = 1;
    if (defaults.partial_rotary && dn_json_get(blueprint->config.object, "rotary_dim"))
        usual = fmin(((double)dn_read_size(blueprint, "rotary_dim", 0) + 0.5) / H, 1);
    in->share = dn_field_number(&in->scaling, key,
                                dn_field_number(&blueprint->config, key, usual, 0, 1), 0, 1);
    if (in->share != 1 && !defaults.partial_rotary && kind != PROPORTIONAL)
        dn_refuse(blueprint, key, "%s is not supported for %s", key, blueprint->model_type);
    size_t dims = in->latent             ? defaults.latent_rope_dims
                  : kind == PROPORTIONAL ? in->head_dim
                                         : (size_t)(H * in->share);
    if (dims == 0 || dims % 2)
        dn_fields_fail(&blueprint->config, "head_dim",
                       "RoPE needs an even number of dimensions, but head_dim gives %zu", dims);
    in->rope->dims = dims;
}

static bool is_by_layer_type(const json_object *parameters)
{
    return dn_json_get(parameters, "full_attention") ||
           dn_json_get(parameters, "sliding_attention");
}

static json_object *read_scaling(dn_blueprint *blueprint)
{
    json_object *scaling = dn_field_object(&blueprint->config, "rope_scaling");
    if (is_by_layer_type(scaling))
        dn_refuse(blueprint, "rope_scaling",
                  "rope_scaling by layer type is not supported; Gemma has that in rope_parameters");
    return scaling && json_object_object_length(scaling) ? scaling : NULL;
}

/* Where one RoPE's settings are. The kind and its keys come from `scaling` if it is there. */
typedef struct {
    json_object *parameters, *scaling;
    const char *base_key;
    size_t head_dim, usual_kind;
} settings;

static size_t add_rope(dn_blueprint *blueprint, dn_family_defaults defaults, settings from)
{
    dn_fields *config = &blueprint->config;
    size_t index = blueprint->model.rope_count++;
    dn_rope *rope = &blueprint->model.ropes[index];
    double base =
        dn_default_for(blueprint, from.base_key, defaults.rope_base > 0 ? defaults.rope_base : 1e4);
    base = dn_field_number(config, from.base_key, base, 1.001, 1e15);
    /* Its failures are reported only if the config's own keys had none. */
    dunlin_error nested_error;
    reader in = {blueprint,
                 {from.parameters, &nested_error, DUNLIN_OK},
                 rope,
                 .latent = defaults.latent_rope_dims > 0,
                 .head_dim = from.head_dim,
                 .keeps_context = defaults.ropes_by_layer_type};
    base = dn_field_number(&in.scaling, "rope_theta", base, 1.001, 1e15);
    json_object *chosen = from.scaling ? from.scaling : from.parameters;
    in.scaling.object = chosen;
    size_t kind = read_kind(&in, defaults, chosen ? PLAIN : from.usual_kind);
    if (!dn_json_get(chosen, "partial_rotary_factor"))
        in.scaling.object = from.parameters;
    read_share(&in, defaults, kind);
    in.scaling.object = chosen;
    in.base = dn_field_number(&in.scaling, "rope_theta", base, 1.001, 1e15);
    if (!defaults.grows_queries && json_object_get_boolean(dn_json_get(chosen, GROWTH_KEY)))
        dn_refuse(blueprint, GROWTH_KEY, "%s is not supported for %s", GROWTH_KEY,
                  blueprint->model_type);

    rope->kind = KINDS[kind];
    rope->amplitude = 1;
    rope->frequencies = dn_blueprint_array(blueprint, rope->dims, sizeof(float));
    if (!rope->frequencies)
        return index;
    for (size_t i = 0; i < rope->dims / 2; i++)
        rope->frequencies[i] = 1 / plain_period(&in, i);
    /* A GGUF file holds Llama 3's scaling as what it does to each frequency. */
    if (dn_json_get(chosen, "divisors"))
        divide_by_list(&in, "divisors", rope->frequencies);
    if (SCALINGS[kind])
        SCALINGS[kind](&in);
    if (in.scaling.status != DUNLIN_OK)
        dn_fields_fail(config, nested_error.field, "%s: %s",
                       from.scaling ? "rope_scaling" : "rope_parameters", nested_error.message);
    return index;
}

void dn_read_rope(dn_blueprint *blueprint, dn_family_defaults defaults)
{
    json_object *parameters = dn_field_object(&blueprint->config, "rope_parameters");
    if (is_by_layer_type(parameters))
        dn_refuse(blueprint, "rope_parameters",
                  "rope_parameters by layer type are not supported for %s", blueprint->model_type);
    add_rope(blueprint, defaults,
             (settings){parameters, read_scaling(blueprint), "rope_theta",
                        blueprint->sizes.head_dim, PLAIN});
}

size_t dn_read_rope_of_type(dn_blueprint *blueprint, const char *layer_type, const char *base_key,
                            size_t head_dim)
{
    json_object *by_type = dn_field_object(&blueprint->config, "rope_parameters");
    settings from = {dn_json_get(by_type, layer_type), NULL, base_key, head_dim, PLAIN};
    if (by_type && (!is_by_layer_type(by_type) ||
                    (from.parameters && !json_object_is_type(from.parameters, json_type_object))))
        dn_fields_reject(&blueprint->config, "rope_parameters",
                         "an object for each of full_attention and sliding_attention", by_type);
    if (strcmp(layer_type, "full_attention") == 0) {
        from.scaling = read_scaling(blueprint);
        if (dn_default_for(blueprint, "partial_rotary_factor", 1) < 1)
            from.usual_kind = PROPORTIONAL;
    }
    size_t index = add_rope(blueprint, (dn_family_defaults){.ropes_by_layer_type = true}, from);
    if (blueprint->model.ropes[index].short_length)
        dn_refuse(blueprint, "rope_parameters", "longrope is not supported for %s",
                  blueprint->model_type);
    return index;
}

size_t dn_no_rope(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    if (!model->rope_count || model->ropes[model->rope_count - 1].dims)
        model->ropes[model->rope_count++] = (dn_rope){
            "none", .amplitude = 1, .frequencies = dn_blueprint_array(blueprint, 1, sizeof(float))};
    return model->rope_count - 1;
}

size_t dn_rope_paired(dn_blueprint *blueprint, bool interleaved)
{
    dn_model *model = &blueprint->model;
    dn_rope rope = model->ropes[0];
    if (rope.interleaved == interleaved)
        return 0;
    rope.interleaved = interleaved;
    rope.frequencies = dn_blueprint_array(blueprint, rope.dims, sizeof(float));
    if (rope.frequencies)
        memcpy(rope.frequencies, model->ropes[0].frequencies, rope.dims * sizeof(float));
    model->ropes[model->rope_count] = rope;
    return model->rope_count++;
}

/* Despite the key's name, a 1 in the list means that the layer has RoPE. */
bool dn_layer_has_rope(dn_blueprint *blueprint)
{
    static const char key[] = "no_rope_layers";
    if (dn_json_length(dn_field_array(&blueprint->config, key)))
        return dn_layer_is(blueprint, key, "1, true", "0, false", true);
    return (blueprint->layer + 1) % dn_read_size(blueprint, "no_rope_layer_interval", 4) != 0;
}

dn_query_growth dn_read_query_growth(dn_blueprint *blueprint)
{
    static const char period_key[] = "original_max_position_embeddings";
    dn_fields *config = &blueprint->config;
    const json_object *whole = config->object, *scaling = read_scaling(blueprint);
    config->object =
        dn_json_get(scaling, GROWTH_KEY) ? scaling : dn_field_object(config, "rope_parameters");
    dn_query_growth growth = {(float)dn_field_number(config, GROWTH_KEY, 0, 0, 1e6)};
    if (growth.rate > 0)
        growth.period = (uint32_t)dn_read_size(blueprint, period_key, 0);
    config->object = whole;
    return growth;
}
