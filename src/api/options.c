#include "api/options.h"

#include <string.h>

dunlin_status dn_parse_options_text(const char *text, const char *name, json_object **object,
                                    dunlin_error *error)
{
    return text ? dn_json_parse(text, strlen(text), name, object, error)
                : dn_json_parse("{}", 2, name, object, error);
}

/* Remembers which keys were read, so that any other can be refused. */
typedef struct {
    dn_fields fields;
    const char *known[64];
    size_t count;
} reader;

static const char *key(reader *in, const char *name)
{
    in->known[in->count++] = name;
    return name;
}

static size_t read_size(reader *in, const char *name, int64_t most)
{
    return (size_t)dn_field_integer(&in->fields, key(in, name), 0, 1, most);
}

/* -1 is SIZE_MAX. */
static size_t read_limit(reader *in, const char *name, int64_t fallback)
{
    return (size_t)dn_field_integer(&in->fields, key(in, name), fallback, -1, INT32_MAX);
}

static void refuse_unknown_keys(reader *in, json_object *object)
{
    json_object_iter entry;
    json_object_object_foreachC(object, entry)
    {
        size_t i = 0;
        while (i < in->count && strcmp(in->known[i], entry.key) != 0)
            i++;
        if (i == in->count)
            dn_fields_fail(&in->fields, entry.key, "unknown option \"%.60s\"", entry.key);
    }
}

static void read_quantization(reader *in, dn_options *options)
{
    static const char *const activations[] = {"auto", "checkpoint", "none"};
    static const char *const caches[] = {"auto", "fp8", "fp8_e4m3", "int8"};
    dn_fields *fields = &in->fields;
    const char *name = dn_field_string(fields, key(in, "quantization"), "None");
    options->quantization = strcmp(name, "None") == 0 ? NULL : name;
    options->dequantize = dn_field_bool(fields, key(in, "dequantize"), false);
    options->activation_quant =
        dn_field_choice(fields, key(in, "activation_quant"), 0, activations, DN_COUNT(activations));
    options->kv_cache_dtype =
        dn_field_choice(fields, key(in, "kv_cache_dtype"), 0, caches, DN_COUNT(caches));
}

dunlin_status dn_options_parse(const char *text, dn_options *options, dunlin_error *error)
{
    static const char *const formats[] = {"auto", "safetensors", "dummy"};
    static const char *const dtypes[] = {"auto", "bfloat16", "float32"};
    static const char *const forms[] = {"absorbed", "expanded"};
    *options = (dn_options){0};
    DN_TRY(dn_parse_options_text(text, "the options", &options->json, error));
    reader in = {.fields = {options->json, error, DUNLIN_OK}};
    dn_fields *fields = &in.fields;

    options->hub.revision = dn_field_string(fields, key(&in, "revision"), NULL);
    options->hub.download_dir = dn_field_string(fields, key(&in, "download_dir"), NULL);
    options->hub.token = dn_field_string(fields, key(&in, "hf_token"), NULL);
    options->tokenizer = dn_field_string(fields, key(&in, "tokenizer"), NULL);
    options->chat_template = dn_field_string(fields, key(&in, "chat_template"), NULL);
    options->hf_overrides = dn_field_object(fields, key(&in, "hf_overrides"));
    options->generation_config = dn_field_string(fields, key(&in, "generation_config"), "auto");
    options->generation_overrides = dn_field_object(fields, key(&in, "override_generation_config"));

    options->dummy =
        dn_field_choice(fields, key(&in, "load_format"), 0, formats, DN_COUNT(formats)) == 2;
    options->dtype = dn_field_choice(fields, key(&in, "dtype"), 0, dtypes, DN_COUNT(dtypes));
    options->expand_latents = dn_field_choice(fields, key(&in, "mla"), 0, forms, DN_COUNT(forms));
    options->seed = (uint64_t)dn_field_integer(fields, key(&in, "seed"), 0, INT64_MIN, INT64_MAX);
    read_quantization(&in, options);

    options->threads = read_size(&in, "threads", 1024);
    options->max_model_len = read_limit(&in, "max_model_len", -1);
    if (options->max_model_len == 0)
        dn_fields_fail(fields, "max_model_len", "max_model_len must be at least 1, or -1");
    if (options->max_model_len == SIZE_MAX)
        options->max_model_len = 0;
    options->max_num_seqs = read_size(&in, "max_num_seqs", 1 << 16);
    options->max_num_batched_tokens = read_size(&in, "max_num_batched_tokens", 1 << 20);
    options->kv_cache_bytes = read_size(&in, "kv_cache_memory_bytes", INT64_MAX);
    options->prefix_caching = dn_field_bool(fields, key(&in, "enable_prefix_caching"), true);
    options->max_logprobs = read_limit(&in, "max_logprobs", 20);
    refuse_unknown_keys(&in, options->json);
    return fields->status;
}
