#include "api/options.h"

#include "api/vllm/translation.h"
#include "api/vllm/verdicts.h"
#include "base/environment.h"
#include "base/numbers.h"
#include "base/spelling.h"
#include "base/words.h"
#include "engine/options/check.h"
#include "text/reply/formats.h"

#include <string.h>

dunlin_status dn_parse_options_text(const char *text, const char *name, json_object **object,
                                    dunlin_error *error)
{
    return text ? dn_json_parse(text, strlen(text), name, object, error)
                : dn_json_parse("{}", 2, name, object, error);
}

dunlin_status dn_parse_request_options(const char *text, unsigned place, json_object **object,
                                       dunlin_error *error)
{
    *object = NULL;
    const char *name = place == DN_OF_CHAT ? "the chat" : "the sampling options";
    DN_TRY(dn_parse_options_text(text, name, object, error));
    return dn_check_options(*object, place, error);
}

/* Remembers which keys were read, so that any other can be refused. */
typedef struct {
    dn_fields fields;
    const char *known[128];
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

static void refuse_unknown(const reader *in, const char *name, dn_verdicts *verdicts)
{
    dunlin_error cause;
    dn_suggestion suggestion = {.word = name};
    for (size_t i = 0; i < in->count; i++)
        dn_suggestion_offer(&suggestion, in->known[i]);
    dn_refuse_unknown_option(&suggestion, &cause);
    dn_add_refusal(verdicts, cause.message);
}

/* Refuses text past a NUL. Keys that nothing has read get their verdicts from `settings`, which may
 * be NULL, and all that are refused or unknown come in one message. */
static void judge_unread(reader *in, json_object *object, const dn_vllm_setting *settings,
                         bool quiet)
{
    dn_verdicts verdicts = {.quiet = quiet};
    const char *first = NULL;
    json_object_iter entry;
    json_object_object_foreachC(object, entry)
    {
        const char *text = dn_json_text(object, entry.key);
        if (text && strlen(text) < (size_t)json_object_get_string_len(entry.val))
            dn_fields_fail(&in->fields, entry.key, "%s has a NUL character", entry.key);
        size_t i = 0;
        while (i < in->count && strcmp(in->known[i], entry.key) != 0)
            i++;
        if (i < in->count)
            continue;
        const dn_vllm_setting *setting =
            settings ? dn_vllm_setting_named(settings, entry.key) : NULL;
        if (setting)
            dn_judge_setting(&verdicts, setting, entry.key, entry.val);
        else
            refuse_unknown(in, entry.key, &verdicts);
        if (!first && verdicts.refusals.length > 0)
            first = entry.key;
    }
    if (verdicts.refusals.failed)
        dn_fields_fail_memory(&in->fields);
    else if (first)
        dn_fields_fail(&in->fields, first, "%s", verdicts.refusals.data);
    dn_buffer_free(&verdicts.refusals);
}

static void refuse_unread(reader *in, json_object *object)
{
    judge_unread(in, object, NULL, true);
}

/* The last three are vLLM's other names. */
static void read_dtype(reader *in, dn_options *options)
{
    static const char *const names[] = {"auto", "bfloat16", "float32", "float", "float16", "half"};
    static const dn_dtype dtypes[] = {DN_DTYPE_AUTO,    DN_DTYPE_BFLOAT16, DN_DTYPE_FLOAT32,
                                      DN_DTYPE_FLOAT32, DN_DTYPE_AUTO,     DN_DTYPE_AUTO};
    size_t index = dn_field_choice(&in->fields, key(in, "dtype"), 0, names, DN_COUNT(names));
    options->dtype = dtypes[index];
    options->asks_for_half = index > 0 && options->dtype == DN_DTYPE_AUTO;
}

static void read_quantization(reader *in, dn_options *options)
{
    static const char *const activations[] = {"auto", "checkpoint", "none"};
    static const char *const caches[] = {"auto", "fp8", "fp8_e4m3", "int8"};
    dn_fields *fields = &in->fields;
    const char *name = dn_field_string(fields, key(in, "quantization"), "None");
    options->quantization = strcmp(name, "None") == 0 ? NULL : name;
    options->dequantize = dn_field_bool(fields, key(in, "dequantize"), false);
    options->compact = dn_field_bool(fields, key(in, "compact_bf16"), true);
    options->weight_cache = dn_field_bool(fields, key(in, "weight_cache"), false)
                                ? DN_WEIGHT_CACHE_ON
                            : dn_field_bool(fields, "weight_cache", true) ? DN_WEIGHT_CACHE_AUTO
                                                                          : DN_WEIGHT_CACHE_OFF;
    options->activation_quant =
        dn_field_choice(fields, key(in, "activation_quant"), 0, activations, DN_COUNT(activations));
    options->kv_cache_dtype =
        dn_field_choice(fields, key(in, "kv_cache_dtype"), 0, caches, DN_COUNT(caches));
}

/* Gives the reasoning parser that vLLM's structured_outputs_config names, or NULL. The choice of
 * an engine changes nothing here, and the other settings would. */
static const char *read_constraint_config(reader *outer)
{
    static const char name[] = "structured_outputs_config";
    static const char *const switches[] = {"disable_any_whitespace",
                                           "disable_additional_properties", "enable_in_reasoning"};
    json_object *config = dn_field_object(&outer->fields, key(outer, name));
    if (!config || outer->fields.status != DUNLIN_OK)
        return NULL;
    reader in = {.fields = {config, outer->fields.error, DUNLIN_OK}};
    dn_field_string(&in.fields, key(&in, "backend"), NULL);
    dn_field_bool(&in.fields, key(&in, "disable_fallback"), false);
    for (size_t i = 0; i < DN_COUNT(switches); i++)
        if (dn_field_bool(&in.fields, key(&in, switches[i]), false))
            dn_fields_fail(&in.fields, switches[i], "%s is not supported", switches[i]);
    const char *parser = dn_field_string(&in.fields, key(&in, "reasoning_parser"), "");
    refuse_unread(&in, config);
    if (in.fields.status != DUNLIN_OK)
        dn_error_prefix(in.fields.error, name);
    outer->fields.status = in.fields.status;
    return *parser ? parser : NULL;
}

static void read_parsers(reader *in, dn_options *options)
{
    static const char calls_key[] = "tool_call_parser", reasoning_key[] = "reasoning_parser";
    dn_fields *fields = &in->fields;
    const char *calls = dn_field_string(fields, key(in, calls_key), NULL);
    const char *reasoning = read_constraint_config(in);
    reasoning = dn_field_string(fields, key(in, reasoning_key), reasoning);
    if (calls && !dn_tool_format_named(calls, NULL))
        dn_fields_fail(fields, calls_key,
                       "%s is \"%.60s\", which is no format of calls that Dunlin reads", calls_key,
                       calls);
    if (reasoning && strcmp(reasoning, "none") != 0 && !dn_reasoning_named(reasoning))
        dn_fields_fail(fields, reasoning_key,
                       "%s is \"%.60s\", which is no format of reasoning that Dunlin reads",
                       reasoning_key, reasoning);
    options->tool_call_parser = calls;
    options->reasoning_parser = reasoning;
}

static void read_lookup(reader *in, dn_speculation_options *options)
{
    enum { LONGEST = 256 };
    size_t least = read_size(in, "prompt_lookup_min", LONGEST);
    size_t most = read_size(in, "prompt_lookup_max", LONGEST);
    if ((least || most) && options->method != DN_SPECULATE_NGRAM)
        dn_fields_fail(&in->fields, "method",
                       "prompt_lookup_min and prompt_lookup_max are for ngram");
    options->lookup_max = most ? most : dn_max(least, DN_USUAL_SPECULATION.lookup_max);
    options->lookup_min =
        least ? least : dn_min(options->lookup_max, DN_USUAL_SPECULATION.lookup_min);
    if (options->lookup_min > options->lookup_max)
        dn_fields_fail(&in->fields, "prompt_lookup_min",
                       "prompt_lookup_min (%zu) is more than prompt_lookup_max (%zu)", least, most);
}

static void read_method(reader *in, dn_speculation_options *options)
{
    /* vLLM also names mtp after each family. */
    static const char *const names[] = {"ngram",
                                        "eagle3",
                                        "dflash",
                                        "draft_model",
                                        "mtp",
                                        "deepseek_mtp",
                                        "glm4_moe_mtp",
                                        "glm4_moe_lite_mtp",
                                        "qwen3_next_mtp",
                                        "qwen3_5_mtp"};
    static const dn_speculation_method methods[] = {DN_SPECULATE_NGRAM, DN_SPECULATE_EAGLE3,
                                                    DN_SPECULATE_DFLASH, DN_SPECULATE_DRAFT_MODEL,
                                                    DN_SPECULATE_MTP};
    dn_fields *fields = &in->fields;
    const char *model = dn_field_string(fields, key(in, "model"), NULL);
    /* vLLM's older way to name this method. */
    options->model = model && !dn_is_listed("ngram, [ngram]", model) ? model : NULL;
    size_t unnamed = model && !options->model ? 0 : DN_COUNT(names);
    size_t index = dn_field_choice(fields, key(in, "method"), unnamed, names, DN_COUNT(names));
    options->method = index == DN_COUNT(names) ? DN_SPECULATE_BY_MODEL
                                               : methods[dn_min(index, DN_COUNT(methods) - 1)];
    if (options->model &&
        (options->method == DN_SPECULATE_NGRAM || options->method == DN_SPECULATE_MTP))
        dn_fields_fail(fields, "model", "%s takes no model", names[index]);
}

static void read_speculation(reader *outer, dn_speculation_options *options)
{
    static const char *const classes[] = {"none", "fp8", "int8", "int4", NULL};
    json_object *config = dn_json_get(outer->fields.object, key(outer, "speculative_config"));
    const char *text = dn_json_text(outer->fields.object, "speculative_config");
    *options = (dn_speculation_options){.given = config != NULL, .method = DN_SPECULATE_NGRAM};
    reader in = {.fields = {config, outer->fields.error, outer->fields.status}};
    if (json_object_is_type(config, json_type_object)) {
        read_method(&in, options);
        options->revision = dn_field_string(&in.fields, key(&in, "revision"), NULL);
        options->depth = read_size(&in, "num_speculative_tokens", DUNLIN_MAX_DRAFT);
        size_t count = DN_COUNT(classes) - 1;
        options->quantization =
            classes[dn_field_choice(&in.fields, key(&in, "quantization"), count, classes, count)];
    } else if (config && (!text || strcmp(text, "off") != 0)) {
        dn_fields_reject(&outer->fields, "speculative_config", "an object or \"off\"", config);
        return;
    }
    read_lookup(&in, options);
    if (text)
        options->method = DN_SPECULATE_OFF;
    else if (config)
        refuse_unread(&in, config);
    if (in.fields.status != outer->fields.status)
        dn_error_prefix(in.fields.error, "speculative_config");
    outer->fields.status = in.fields.status;
}

static void read_pooling(reader *in, dn_pooling_options *options)
{
    static const char *const runners[] = {"auto", "generate", "pooling"};
    static const char *const conversions[] = {"auto", "none", "embed", "classify"};
    dn_fields *fields = &in->fields;
    options->runner = dn_field_choice(fields, key(in, "runner"), 0, runners, DN_COUNT(runners));
    options->convert =
        dn_field_choice(fields, key(in, "convert"), 0, conversions, DN_COUNT(conversions));
    options->config = dn_field_object(fields, key(in, "pooler_config"));
}

/* The limits of video and sound, which are refused anyway, change nothing. */
static void read_images(reader *in, dn_options *options)
{
    enum { USUAL_IMAGES = 999 };
    static const char name[] = "limit_mm_per_prompt";
    dn_fields *fields = &in->fields;
    options->processor_kwargs = dn_field_object(fields, key(in, "mm_processor_kwargs"));
    bool is_text_only = dn_field_bool(fields, key(in, "language_model_only"), false);
    json_object *limits = dn_field_object(fields, key(in, name)),
                *own = dn_json_get(limits, "image");
    bool is_nested = json_object_is_type(own, json_type_object);
    dn_fields limit = {is_nested ? own : limits, NULL, DUNLIN_OK};
    size_t most =
        (size_t)dn_field_integer(&limit, is_nested ? "count" : "image", USUAL_IMAGES, 0, INT32_MAX);
    if (limit.status != DUNLIN_OK)
        dn_fields_reject(fields, name, "a count of images, as in {\"image\": 4}", limits);
    options->most_images = is_text_only ? 0 : most;
}

static void read_mesh(reader *in, dn_options *options)
{
    enum { USUAL_TIMEOUT_S = 300 };
    dn_fields *fields = &in->fields;
    dn_mesh *mesh = &options->mesh;
    mesh->slices = dn_max(read_size(in, "tensor_parallel_size", DN_MAX_RANKS), 1);
    mesh->replicas = dn_max(read_size(in, "data_parallel_size", DN_MAX_RANKS), 1);
    mesh->stages = dn_max(read_size(in, "pipeline_parallel_size", DN_MAX_RANKS), 1);
    mesh->whole_experts = dn_field_bool(fields, key(in, "enable_expert_parallel"), false);
    mesh->splits_tokens = dn_field_bool(fields, key(in, "enable_sequence_parallel"), false);
    options->rank_timeout_s =
        dn_field_number(fields, key(in, "rank_timeout"), USUAL_TIMEOUT_S, 1, 1e9);
    if (dn_mesh_size(mesh) > DN_MAX_RANKS)
        dn_fields_fail(fields, "tensor_parallel_size",
                       "the parallel sizes multiply to %zu ranks, more than the limit of %d",
                       dn_mesh_size(mesh), DN_MAX_RANKS);
}

static void read_training(reader *in, dn_options *options)
{
    static const char *const modes[] = {"raw_logprobs", "raw_logits", "processed_logprobs",
                                        "processed_logits"};
    dn_fields *fields = &in->fields;
    size_t mode = dn_field_choice(fields, key(in, "logprobs_mode"), 0, modes, DN_COUNT(modes));
    options->scores = (dn_score_mode){.are_logits = mode % 2, .are_processed = mode / 2};
    options->skips_tokenizer = dn_field_bool(fields, key(in, "skip_tokenizer_init"), false);
    options->may_sleep = dn_field_bool(fields, key(in, "enable_sleep_mode"), false);
}

static void read_adapters(reader *in, dn_options *options)
{
    static const char *const keys[] = {DN_ADAPTER_OPTION_KEYS};
    for (size_t i = 0; i < DN_COUNT(keys); i++)
        key(in, keys[i]);
    dn_adapter_options_read(&in->fields, &options->adapters);
}

static void read_device(reader *in, dn_options *options)
{
    static const char names[] = "auto|cpu|cuda|cuda:0|tpu|pjrt";
    dn_fields *fields = &in->fields;
    const char *plugin = dn_field_string(fields, key(in, "pjrt_plugin"), NULL);
    const char *given = dn_field_string(fields, key(in, "device"), plugin ? "pjrt" : NULL);
    const char *name = given ? given : dn_variable("DUNLIN_DEVICE");
    if (name && !dn_among(names, name))
        dn_fields_fail(fields, "device", "%s must be auto, cpu, cuda, tpu or pjrt, not \"%.40s\"%s",
                       given ? "device" : "DUNLIN_DEVICE", name,
                       strstr(name, "cuda:") ? "; CUDA_VISIBLE_DEVICES chooses the GPU" : "");
    if (plugin && !*plugin)
        dn_fields_fail(fields, "pjrt_plugin", "pjrt_plugin is empty");
    options->device = !name ? "auto" : strcmp(name, "cuda:0") == 0 ? "cuda" : name;
    options->pjrt_plugin = plugin ? plugin : dn_variable("DUNLIN_PJRT_PLUGIN");
}

dunlin_status dn_options_parse_for_check(const char *text, dn_options *options, dunlin_error *error)
{
    *options = (dn_options){.mesh = DN_ONE_RANK};
    DN_TRY(dn_parse_options_text(text, "the options", &options->json, error));
    reader in = {.fields = {options->json, error, DUNLIN_OK}};
    read_device(&in, options);
    options->only = dn_field_string(&in.fields, key(&in, "only"), "");
    refuse_unread(&in, options->json);
    return in.fields.status;
}

static dunlin_status parse(const char *text, bool quiet, dn_options *options, dunlin_error *error)
{
    static const char *const formats[] = {"auto", "safetensors", "dummy", "gguf"};
    static const char *const modes[] = {"auto", "deepseek_v32"};
    static const char *const contents[] = {DN_CONTENT_FORMAT_NAMES};
    static const char *const forms[] = {"absorbed", "expanded"};
    *options = (dn_options){0};
    DN_TRY(dn_parse_options_text(text, "the options", &options->json, error));
    DN_TRY(dn_translate_vllm_options(options->json, quiet, error));
    reader in = {.fields = {options->json, error, DUNLIN_OK}};
    dn_fields *fields = &in.fields;

    options->hub.revision = dn_field_string(fields, key(&in, "revision"), NULL);
    options->hub.download_dir = dn_field_string(fields, key(&in, "download_dir"), NULL);
    options->hub.token = dn_field_string(fields, key(&in, "hf_token"), NULL);
    options->tokenizer = dn_field_string(fields, key(&in, "tokenizer"), NULL);
    options->tokenizer_revision = dn_field_string(fields, key(&in, "tokenizer_revision"), NULL);
    options->tokenizer_mode =
        modes[dn_field_choice(fields, key(&in, "tokenizer_mode"), 0, modes, DN_COUNT(modes))];
    options->chat_template = dn_field_string(fields, key(&in, "chat_template"), NULL);
    options->content_format = dn_field_choice(fields, key(&in, "chat_template_content_format"), 0,
                                              contents, DN_COUNT(contents));
    options->hf_overrides = dn_field_object(fields, key(&in, "hf_overrides"));
    options->generation_config = dn_field_string(fields, key(&in, "generation_config"), "auto");
    options->generation_overrides = dn_field_object(fields, key(&in, "override_generation_config"));

    options->dummy =
        dn_field_choice(fields, key(&in, "load_format"), 0, formats, DN_COUNT(formats)) == 2;
    read_device(&in, options);
    read_dtype(&in, options);
    options->expand_latents = dn_field_choice(fields, key(&in, "mla"), 0, forms, DN_COUNT(forms));
    options->seed = (uint64_t)dn_field_integer(fields, key(&in, "seed"), 0, INT64_MIN, INT64_MAX);
    read_quantization(&in, options);
    read_speculation(&in, &options->speculation);
    read_mesh(&in, options);
    read_images(&in, options);
    read_pooling(&in, &options->pooling);
    read_parsers(&in, options);
    read_adapters(&in, options);
    read_training(&in, options);

    options->threads = read_size(&in, "threads", 1024);
    options->max_model_len = read_limit(&in, "max_model_len", -1);
    if (options->max_model_len == 0)
        dn_fields_fail(fields, "max_model_len", "max_model_len must be at least 1, or -1");
    if (options->max_model_len == SIZE_MAX)
        options->max_model_len = 0;
    options->allows_long_context =
        dn_field_bool(fields, key(&in, "allow_long_max_model_len"), false);
    options->max_num_seqs = read_size(&in, "max_num_seqs", 1 << 16);
    options->max_num_batched_tokens = read_size(&in, "max_num_batched_tokens", 1 << 20);
    options->kv_cache_bytes = read_size(&in, "kv_cache_memory_bytes", INT64_MAX);
    options->memory_share = dn_field_number(fields, key(&in, "gpu_memory_utilization"), 0, 0, 1);
    if (options->memory_share == 0 && dn_json_get(options->json, "gpu_memory_utilization"))
        dn_fields_fail(fields, "gpu_memory_utilization", "gpu_memory_utilization must be above 0");
    options->prefix_caching = dn_field_bool(fields, key(&in, "enable_prefix_caching"), true);
    options->max_logprobs = read_limit(&in, "max_logprobs", 20);
    judge_unread(&in, options->json, dn_vllm_engine_arguments, quiet);
    return fields->status;
}

dunlin_status dn_options_parse(const char *text, dn_options *options, dunlin_error *error)
{
    return parse(text, false, options, error);
}

dunlin_status dn_options_parse_quietly(const char *text, dn_options *options, dunlin_error *error)
{
    return parse(text, true, options, error);
}
