/* Each key is taken out as it is used. One that is left could change the arithmetic, so it is
 * refused. */
#include "checkpoint/gguf/settings.h"

#include "base/words.h"
#include "checkpoint/gguf/architectures.h"
#include "checkpoint/gguf/renaming.h"
#include "checkpoint/gguf/types.h"

#include <math.h>
#include <stdio.h>

enum { KEY_BYTES = 96, MAX_ROPE_FACTORS = 1024, GEMMA3_27B_LAYERS = 62, SIGMOID = 2 };

static const dn_gguf_key ROPE_KEYS[] = {
    {"rope.scale_linear", "factor"},
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scaling.yarn_attn_factor", "attention_factor"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {NULL}};

static const dn_gguf_key LONGROPE_KEYS[] = {{"rope.scaling.attn_factor", "attention_factor"},
                                            {NULL}};

static const dn_gguf_key MINISTRAL_ROPE_KEYS[] = {
    {"rope.scaling.yarn_log_multiplier", "mscale_all_dim"},
    {"attention.temperature_scale", "llama_4_scaling_beta"},
    {NULL}};

typedef struct {
    dn_gguf *gguf;
    const dn_gguf_architecture *architecture;
    json_object *config;
    dn_fields fields; /* the metadata, and the first failure */
    char key[KEY_BYTES];
} translation;

static bool is(const translation *job, const char *names)
{
    return dn_among(names, job->architecture->name);
}

/* Lasts until the next call. */
static const char *full_key(translation *job, const char *key)
{
    snprintf(job->key, sizeof job->key, "%s.%s", job->architecture->name, key);
    return job->key;
}

static void put(translation *job, json_object *object, const char *key, json_object *value)
{
    if (dn_json_set(object, key, value, NULL) != DUNLIN_OK)
        dn_fields_fail_memory(&job->fields);
}

static double number_in(const json_object *object, const char *key)
{
    return json_object_get_double(dn_json_get(object, key));
}

/* 0 if it is absent, which is also how the file says "none". */
static double take_number(translation *job, const char *key)
{
    double number = dn_field_number(&job->fields, full_key(job, key), 0, 0, 1e15);
    json_object_object_del(job->gguf->metadata, job->key);
    return number;
}

static void move_keys(translation *job, const dn_gguf_key *keys, json_object *to)
{
    for (; keys && keys->stored; keys++) {
        json_object *flag = dn_json_get(job->gguf->metadata, full_key(job, keys->stored));
        if (json_object_is_type(flag, json_type_boolean)) {
            put(job, to, keys->original, json_object_get(flag));
            json_object_object_del(job->gguf->metadata, job->key);
        }
        double number = take_number(job, keys->stored);
        if (number != 0)
            put(job, to, keys->original,
                number == floor(number) ? json_object_new_int64((int64_t)number)
                                        : json_object_new_double(number));
    }
}

static void refuse(translation *job, const char *key, const char *value)
{
    if (job->fields.status == DUNLIN_OK)
        job->fields.status = dn_fail(job->fields.error, DUNLIN_ERROR_UNSUPPORTED,
                                     "%s is %.60s, which is not supported", key, value);
}

/* Takes a key that may only repeat what is known. */
static void take_same(translation *job, const char *key, double expected)
{
    json_object *value = dn_json_get(job->gguf->metadata, full_key(job, key));
    if (value && (dn_json_length(value) || json_object_get_double(value) != expected))
        refuse(job, job->key, dn_json_shown(value));
    json_object_object_del(job->gguf->metadata, job->key);
}

static bool move_factors(translation *job, const char *name, json_object *rope, const char *key)
{
    const dn_tensors *tensors = &job->gguf->tensors;
    const dn_tensor *tensor = dn_tensors_find(tensors, name);
    float factors[MAX_ROPE_FACTORS];
    if (tensor && (strcmp(tensor->dtype, "F32") != 0 || tensor->bytes > sizeof factors))
        dn_fields_fail(&job->fields, name, "tensor %s must be at most %d values of F32", name,
                       MAX_ROPE_FACTORS);
    if (tensor && job->fields.status == DUNLIN_OK)
        job->fields.status =
            dn_tensor_read(tensors, tensor, 0, tensor->bytes, factors, job->fields.error);
    if (!tensor || job->fields.status != DUNLIN_OK)
        return false;
    json_object *list = json_object_new_array();
    for (size_t i = 0; i < tensor->bytes / sizeof *factors; i++)
        if (!dn_gguf_append(list, json_object_new_double(factors[i])))
            dn_fields_fail_memory(&job->fields);
    put(job, rope, key, list);
    return true;
}

static void translate_rope(translation *job)
{
    static const char *const kinds[] = {"none", "linear", "yarn", "longrope"};
    enum { NONE, LINEAR, LONGROPE = 3 };
    if (!dn_json_get(job->config, "rope_scaling"))
        put(job, job->config, "rope_scaling", json_object_new_object());
    json_object *rope = dn_json_get(job->config, "rope_scaling");
    if (!rope)
        return;
    move_keys(job, ROPE_KEYS, rope);
    size_t kind =
        dn_field_choice(&job->fields, full_key(job, "rope.scaling.type"),
                        dn_json_get(rope, "factor") ? LINEAR : NONE, kinds, DN_COUNT(kinds));
    json_object_object_del(job->gguf->metadata, job->key);
    if (move_factors(job, DN_GGUF_ROPE_SHORT, rope, "short_factor"))
        kind = LONGROPE;
    if (move_factors(job, DN_GGUF_ROPE_LONG, rope, "long_factor"))
        kind = LONGROPE;
    if (move_factors(job, DN_GGUF_ROPE_DIVISORS, rope, "divisors") && kind == LONGROPE)
        refuse(job, DN_GGUF_ROPE_DIVISORS, "beside LongRoPE");
    if (kind == LONGROPE)
        move_keys(job, LONGROPE_KEYS, rope);
    take_same(job, "rope.scaling.attn_factor", 1);
    put(job, rope, "rope_type", json_object_new_string(kind == NONE ? "default" : kinds[kind]));
    if (is(job, "mistral3")) {
        move_keys(job, MINISTRAL_ROPE_KEYS, rope);
        put(job, rope, "mscale", json_object_new_int(1));
    }
    /* For Granite, false means that there is no RoPE. */
    if (is(job, "granite|granitemoe"))
        take_same(job, "rope.scaling.finetuned", true);
    take_same(job, "rope.freq_base_swa", number_in(job->config, "rope_theta"));
}

static void translate_heads(translation *job)
{
    json_object *config = job->config;
    double heads = fmax(number_in(config, "num_attention_heads"), 1);
    double share = floor(number_in(config, "hidden_size") / heads);
    if (!dn_json_get(config, "head_dim"))
        put(job, config, "head_dim", json_object_new_double(share));
    if (!dn_json_get(config, "num_key_value_heads"))
        put(job, config, "num_key_value_heads", json_object_new_double(heads));
    double head_dim = number_in(config, "head_dim"),
           turning = take_number(job, "rope.dimension_count");
    take_same(job, "attention.value_length", head_dim);
    if (turning != 0)
        put(job, config, "partial_rotary_factor",
            json_object_new_double(fmin((turning + 0.5) / head_dim, 1)));
    if (is(job, "qwen35|qwen35moe"))
        put(job, config, "linear_value_head_dim",
            json_object_new_double(take_number(job, "ssm.inner_size") /
                                   number_in(config, "linear_num_value_heads")));
    /* The file has no key for this, and llama.cpp also goes by the number of layers. */
    bool is_27b = number_in(config, "num_hidden_layers") == GEMMA3_27B_LAYERS;
    if (is(job, "gemma3"))
        put(job, config, "query_pre_attn_scalar",
            json_object_new_double(is_27b ? share : head_dim));
    if (is(job, "gemma3") && !dn_json_get(config, "sliding_window"))
        put(job, config, "sliding_window_pattern", json_object_new_int(1));
    if (is(job, "granite|granitemoe") && !dn_json_get(config, "attention_multiplier"))
        put(job, config, "attention_multiplier", json_object_new_double(1 / sqrt(head_dim)));
}

/* Of a key that has one value for all layers, or one for each. */
static double in_layer(translation *job, const char *key, size_t layer)
{
    json_object *value = dn_json_get(job->gguf->metadata, full_key(job, key));
    return json_object_get_double(dn_json_length(value) ? json_object_array_get_idx(value, layer)
                                                        : value);
}

/* Gemma 4's plain keys are those of its full layers, and the config's are those of the others. The
 * tensors' shapes check the layers that are not looked at. */
static void translate_gemma4(translation *job)
{
    static const char pattern[] = "attention.sliding_window_pattern",
                      heads[] = "attention.head_count_kv", width[] = "feed_forward_length";
    json_object *config = job->config, *types = json_object_new_array();
    size_t layers = dn_json_length(dn_field_array(&job->fields, full_key(job, pattern))), full = 0;
    dn_field_require(&job->fields, job->key);
    for (size_t i = 0; i < layers; i++) {
        bool slides = in_layer(job, pattern, i) != 0;
        full = full || slides ? full : i;
        if (!dn_gguf_append(
                types, json_object_new_string(slides ? "sliding_attention" : "full_attention")))
            dn_fields_fail_memory(&job->fields);
    }
    put(job, config, "layer_types", types);
    put(job, config, "num_key_value_heads", json_object_new_double(in_layer(job, heads, 0)));
    put(job, config, "num_global_key_value_heads",
        json_object_new_double(in_layer(job, heads, full)));
    put(job, config, "intermediate_size", json_object_new_double(in_layer(job, width, 0)));
    put(job, config, "use_double_wide_mlp",
        json_object_new_boolean(in_layer(job, width, 0) != in_layer(job, width, layers - 1)));
    json_object_object_del(job->gguf->metadata, full_key(job, pattern));
    json_object_object_del(job->gguf->metadata, full_key(job, heads));
    json_object_object_del(job->gguf->metadata, full_key(job, width));

    double head_dim = take_number(job, "attention.key_length");
    put(job, config, "global_head_dim", json_object_new_double(head_dim));
    take_same(job, "attention.value_length", head_dim);
    take_same(job, "rope.dimension_count", head_dim);
    take_same(job, "attention.value_length_swa", number_in(config, "head_dim"));
    take_same(job, "rope.dimension_count_swa", number_in(config, "head_dim"));
    char values[KEY_BYTES];
    snprintf(values, sizeof values, "blk.%zu.attn_v.weight", full);
    put(job, config, "attention_k_eq_v",
        json_object_new_boolean(!dn_tensors_find(&job->gguf->tensors, values)));
    put(job, config, "enable_moe_block",
        json_object_new_boolean(dn_json_get(config, "num_experts") != NULL));
    const dn_tensor *table = dn_tensors_find(&job->gguf->tensors, "per_layer_token_embd.weight");
    if (table)
        put(job, config, "vocab_size_per_layer_input",
            json_object_new_uint64(table->shape.sizes[0]));
}

/* What only the tensors tell. */
static void describe_tensors(translation *job)
{
    const dn_tensors *tensors = &job->gguf->tensors;
    const dn_tensor *embedding = dn_tensors_find(tensors, "token_embd.weight");
    if (!embedding) {
        dn_fields_fail(&job->fields, "token_embd.weight", "it has no tensor token_embd.weight");
        return;
    }
    if (dn_among("F32|F16", embedding->dtype))
        put(job, job->config, "dtype",
            json_object_new_string(embedding->dtype[1] == '3' ? "float32" : "float16"));
    put(job, job->config, "vocab_size", json_object_new_uint64(embedding->shape.sizes[0]));
    put(job, job->config, "tie_word_embeddings",
        json_object_new_boolean(!dn_tensors_find(tensors, "output.weight")));
    if (dn_tensors_find(tensors, "blk.0.attn_q.bias"))
        put(job, job->config, "attention_bias", json_object_new_boolean(true));
    if (is(job, "glm4moe") && dn_tensors_find(tensors, "blk.0.attn_q_norm.weight"))
        put(job, job->config, "use_qk_norm", json_object_new_boolean(true));
    if (dn_tensors_find(tensors, "blk.0.ffn_down.bias"))
        put(job, job->config, "mlp_bias", json_object_new_boolean(true));
}

/* A quantization_config with the type of each matrix, unless all hold floats. */
static void describe_types(translation *job)
{
    dn_tensors renamed = {0};
    if (job->fields.status == DUNLIN_OK)
        job->fields.status = dn_gguf_rename(job->gguf, &renamed, job->fields.error);
    json_object *types = json_object_new_object();
    bool is_quantised = false;
    for (size_t i = 0; i < renamed.count; i++) {
        const dn_tensor *tensor = &renamed.tensors[i];
        is_quantised |= dn_gguf_type_named(tensor->dtype)->values > 1;
        if (tensor->shape.axes > 1)
            put(job, types, tensor->name, json_object_new_string(tensor->dtype));
    }
    if (is_quantised) {
        json_object *method = json_object_new_object();
        put(job, method, "quant_method", json_object_new_string("gguf"));
        put(job, method, "tensor_types", json_object_get(types));
        put(job, job->config, "quantization_config", method);
    }
    json_object_put(types);
    dn_tensors_close(&renamed);
}

static void refuse_the_rest(translation *job)
{
    static const char idle[] = "vocab_size|tensor_data_layout|rope.scaling.finetuned";
    const char *own_idle = job->architecture->idle_keys;
    take_same(job, "attention.causal", true);
    size_t length = strlen(full_key(job, ""));
    json_object_iter entry;
    json_object_object_foreachC(job->gguf->metadata, entry)
    {
        if (strncmp(entry.key, job->key, length) == 0 &&
            (json_object_get_boolean(entry.val) || dn_json_length(entry.val)) &&
            !dn_among(idle, entry.key + length) &&
            !(own_idle && dn_among(own_idle, entry.key + length)))
            refuse(job, entry.key, dn_json_shown(entry.val));
    }
}

dunlin_status dn_gguf_make_config(dn_gguf *gguf, json_object **config, dunlin_error *error)
{
    static const char *const required[] = {"block_count", "embedding_length", "context_length",
                                           "attention.head_count",
                                           "attention.layer_norm_rms_epsilon"};
    translation job = {gguf, .fields = {gguf->metadata, error}};
    DN_TRY(dn_gguf_find_architecture(gguf->metadata, &job.architecture, error));
    const char *settings = job.architecture->settings;
    DN_TRY(dn_json_parse(settings, strlen(settings), "settings", config, error));
    job.config = *config;
    for (size_t i = 0; i < DN_COUNT(required); i++)
        dn_field_require(&job.fields, full_key(&job, required[i]));
    describe_tensors(&job);
    describe_types(&job);
    move_keys(&job, job.architecture->keys, job.config);
    if (is(&job, "gemma4"))
        translate_gemma4(&job);
    move_keys(&job, dn_gguf_shared_keys, job.config);
    put(&job, job.config, "num_hidden_layers",
        json_object_new_int64((int64_t)(number_in(job.config, "num_hidden_layers") -
                                        take_number(&job, "nextn_predict_layers"))));
    if (is(&job, "glm4moe|minimax-m2"))
        take_same(&job, "expert_gating_func", SIGMOID);
    bool is_mixtral = is(&job, "llama") && dn_json_get(job.config, "num_local_experts");
    put(&job, job.config, "model_type",
        json_object_new_string(is_mixtral ? "mixtral" : job.architecture->model_type));
    translate_heads(&job);
    translate_rope(&job);
    refuse_the_rest(&job);
    return job.fields.status;
}
