/* RoPE's frequencies from the config, as transformers 4 and 5 write it. Each kind is a function
 * that rescales the plain frequencies. */
#include "families/family.h"

#include <math.h>

typedef struct {
    dn_blueprint *blueprint;
    dn_fields scaling; /* rope_scaling or rope_parameters */
    dn_rope *rope;
    double base;
    bool latent;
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

static void apply_kind(reader *in, dn_family_defaults defaults)
{
    static const char *const names[] = {"default", "linear", "llama3", "yarn", "longrope"};
    static void (*const scale[])(reader *) = {NULL, scale_linear, scale_llama3, scale_yarn,
                                              scale_longrope};
    const char *key = dn_json_get(in->scaling.object, "rope_type") ? "rope_type" : "type";
    const char *name = dn_field_string(&in->scaling, key, "default");
    bool old_longrope =
        defaults.yarn_means_longrope && (strcmp(name, "su") == 0 || strcmp(name, "yarn") == 0);
    size_t kind = old_longrope ? DN_COUNT(names) - 1
                               : dn_field_choice(&in->scaling, key, 0, names, DN_COUNT(names));
    in->rope->kind = names[kind];
    if (scale[kind])
        scale[kind](in);
}

static size_t rotated_dims(reader *in, dn_family_defaults defaults)
{
    static const char key[] = "partial_rotary_factor";
    dn_blueprint *blueprint = in->blueprint;
    double share =
        dn_field_number(&in->scaling, key, dn_field_number(&blueprint->config, key, 1, 0, 1), 0, 1);
    if (share != 1 && !defaults.partial_rotary)
        dn_refuse(blueprint, key, "%s is not supported for %s", key, blueprint->model_type);
    size_t dims = defaults.latent_rope_dims ? defaults.latent_rope_dims
                                            : (size_t)((double)blueprint->sizes.head_dim * share);
    if (dims == 0 || dims % 2)
        dn_fields_fail(&blueprint->config, "head_dim",
                       "RoPE needs an even number of dimensions, but head_dim gives %zu", dims);
    return dims;
}

void dn_read_rope(dn_blueprint *blueprint, dn_family_defaults defaults)
{
    dn_fields *config = &blueprint->config;
    dn_rope *rope = &blueprint->model.ropes[blueprint->model.rope_count++];
    json_object *parameters = dn_field_object(config, "rope_parameters");
    json_object *scaling = dn_field_object(config, "rope_scaling");
    if (scaling && json_object_object_length(scaling) == 0)
        scaling = NULL;
    double base = dn_field_number(config, "rope_theta",
                                  defaults.rope_base > 0 ? defaults.rope_base : 1e4, 1.001, 1e15);
    /* Its failures are reported only if the config's own keys had none. */
    dunlin_error nested_error;
    reader in = {
        blueprint, {parameters, &nested_error, DUNLIN_OK}, rope, 0, defaults.latent_rope_dims > 0};
    base = dn_field_number(&in.scaling, "rope_theta", base, 1.001, 1e15);
    if (dn_json_get(parameters, "full_attention") || dn_json_get(parameters, "sliding_attention"))
        dn_refuse(blueprint, "rope_parameters", "rope_parameters by layer type are not supported");
    if (dn_json_get(scaling, "partial_rotary_factor"))
        in.scaling.object = scaling;
    rope->dims = rotated_dims(&in, defaults);
    if (scaling)
        in.scaling.object = scaling;
    in.base = dn_field_number(&in.scaling, "rope_theta", base, 1.001, 1e15);

    rope->amplitude = 1;
    rope->frequencies = dn_blueprint_array(blueprint, rope->dims, sizeof(float));
    if (!rope->frequencies)
        return;
    for (size_t i = 0; i < rope->dims / 2; i++)
        rope->frequencies[i] = 1 / plain_period(&in, i);
    apply_kind(&in, defaults);
    if (in.scaling.status != DUNLIN_OK)
        dn_fields_fail(config, nested_error.field, "%s: %s",
                       scaling ? "rope_scaling" : "rope_parameters", nested_error.message);
}
