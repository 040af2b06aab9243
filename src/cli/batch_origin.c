#include "cli/batch_origin.h"

#include "api/adapters/options.h"
#include "checkpoint/fingerprint.h"
#include "checkpoint/hub.h"
#include "cli/objects.h"

#include <stdlib.h>

/* Every other option counts, so that a new one does until it is listed here. */
static const char NEUTRAL_OPTIONS[] =
    /* Where things are. The checkpoint's files count by their contents. */
    "model|config|tokenizer_revision|input_file|output_file|revision|download_dir|hf_token|"
    "tokenizer|"
    /* What is admitted: a line that was refused runs again. */
    "served_model_name|trust_request_chat_template|enable_prompt_embeds|max_logprobs|max_model_len|"
    "trust_request_mm_kwargs|enable_lora|max_lora_rank|lora_modules|"
    /* How the machine is used. */
    "max_loras|max_cpu_loras|enable_sleep_mode|"
    "weight_cache|"
    "verbose|threads|compact_bf16|speculative_config|enable_prefix_caching|max_num_seqs|"
    "max_num_batched_tokens|kv_cache_memory_bytes|gpu_memory_utilization|rank_timeout|"
    "tensor_parallel_size|pipeline_parallel_size|data_parallel_size|enable_expert_parallel|"
    "spec_method|spec_model|spec_tokens|max_num_active_seqs|max_num_scheduled_tokens|"
    "distributed_timeout_seconds|cpu_distributed_timeout_seconds|enable_sequence_parallel";

/* Values that mean the same as another, or with NULL as no flag. */
static const struct {
    const char *keys, *values, *meaning;
} SYNONYMS[] = {
    {"dtype", "auto|half|float16"},
    {"dtype", "float", "float32"},
    {"quantization", "None"},
    {"load_format",
     "auto|safetensors|gguf|hf|pt|mistral|fastsafetensors|instanttensor|runai_streamer"},
    {"tokenizer_mode", "auto|hf|slow|mistral"},
    {"chat_template_content_format|activation_quant|kv_cache_dtype|generation_config", "auto"},
    {"kv_cache_dtype", "fp8_e4m3", "fp8"},
    {"kv_cache_dtype", "bfloat16"},
    {"kv_cache_dtype", "int8_per_token_head", "int8"},
    {"mla", "absorbed"},
    {"logprobs_mode", "raw_logprobs"},
    {"skip_tokenizer_init|dequantize|return_tokens_as_token_ids", "false"},
};

static int by_text(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

typedef dunlin_status member_writer(dn_buffer *out, const char *key, json_object *value,
                                    dunlin_error *error);

static dunlin_status write_sorted(dn_buffer *out, json_object *object, member_writer *write_one,
                                  dunlin_error *error)
{
    size_t count = 0;
    const char **keys = calloc((size_t)json_object_object_length(object) + 1, sizeof *keys);
    if (!keys)
        return dn_fail_memory(error);
    json_object_iter member;
    json_object_object_foreachC(object, member)
    {
        keys[count++] = member.key;
    }
    qsort((void *)keys, count, sizeof *keys, by_text);
    dunlin_status status = DUNLIN_OK;
    for (size_t i = 0; i < count && status == DUNLIN_OK; i++)
        status = write_one(out, keys[i], dn_json_get(object, keys[i]), error);
    free((void *)keys);
    return status;
}

static dunlin_status write_member(dn_buffer *out, const char *key, json_object *value,
                                  dunlin_error *error)
{
    dn_json_append_string(out, key);
    dn_buffer_append_byte(out, '(');
    if (json_object_is_type(value, json_type_object))
        DN_TRY(write_sorted(out, value, write_member, error));
    else
        dn_json_append(out, value);
    dn_buffer_append_byte(out, ')');
    return DUNLIN_OK;
}

static dunlin_status write_option(dn_buffer *out, const char *key, json_object *value,
                                  dunlin_error *error)
{
    if (!value || dn_among(NEUTRAL_OPTIONS, key))
        return DUNLIN_OK;
    if (json_object_is_type(value, json_type_object))
        return json_object_object_length(value) ? write_member(out, key, value, error) : DUNLIN_OK;
    const char *text = json_object_get_string(value);
    if (!text)
        return dn_fail_memory(error);
    for (size_t i = 0; text && i < DN_COUNT(SYNONYMS); i++)
        if (dn_among(SYNONYMS[i].keys, key) && dn_among(SYNONYMS[i].values, text))
            text = SYNONYMS[i].meaning;
    if (!text)
        return DUNLIN_OK;
    dn_json_append_string(out, key);
    if (strcmp(key, "generation_config") == 0 && strcmp(text, "vllm") != 0)
        return dn_list_checksums(text, DN_FILES_CONFIG, out, error);
    dn_json_append_string(out, text);
    return DUNLIN_OK;
}

static dunlin_status write_options(const dn_arguments *arguments, dn_buffer *out,
                                   dunlin_error *error)
{
    DN_TRY(write_sorted(out, arguments->model_options, write_option, error));
    return write_sorted(out, arguments->command_options, write_option, error);
}

static dunlin_status write_files(const json_object *options, const char *name, dn_file_set set,
                                 dn_buffer *out, dunlin_error *error)
{
    dn_hub_options hub = {.revision = dn_json_text(options, "tokenizer_revision"),
                          .download_dir = dn_json_text(options, "download_dir"),
                          .token = dn_json_text(options, "hf_token")};
    dn_source *source = NULL;
    dunlin_status status = dn_source_open(name, &hub, &source, error);
    if (status == DUNLIN_OK)
        status = dn_source_fetch(source, set, error);
    if (status == DUNLIN_OK)
        status = dn_list_checksums(dn_source_folder(source), set, out, error);
    dn_source_close(source);
    return status;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(dn_json_text(*(json_object *const *)left, "name"),
                  dn_json_text(*(json_object *const *)right, "name"));
}

/* Without adapters it writes nothing. */
static dunlin_status write_adapters(const json_object *options, dn_buffer *out, dunlin_error *error)
{
    dn_fields fields = {options, error, DUNLIN_OK};
    dn_adapter_options adapters;
    dn_adapter_options_read(&fields, &adapters);
    DN_TRY(fields.status);
    if (adapters.modules)
        json_object_array_sort(adapters.modules, by_name);
    for (size_t i = 0; i < dn_json_length(adapters.modules); i++) {
        json_object *module = json_object_array_get_idx(adapters.modules, i);
        dn_json_append_string(out, dn_json_text(module, "name"));
        DN_TRY(write_files(options, dn_json_text(module, "path"), DN_FILES_ADAPTER, out, error));
    }
    return DUNLIN_OK;
}

static dunlin_status write_checkpoint(const dn_arguments *arguments, dn_buffer *out,
                                      dunlin_error *error)
{
    const json_object *options = arguments->model_options;
    const char *text, *tokenizer = dn_json_text(options, "tokenizer");
    if (!tokenizer && dn_json_get(options, "tokenizer_revision"))
        tokenizer = arguments->model;
    const char *format = dn_json_text(options, "load_format");
    unsigned weights = format && strcmp(format, "dummy") == 0 ? 0 : DN_FILES_WEIGHTS;
    char *folder;
    DN_TRY(dn_object_text(arguments->model_options, &text, error));
    DN_TRY(dunlin_pull(arguments->model, text, &folder, error));
    dunlin_status status = dn_list_checksums(folder, DN_FILES_CONFIG | weights, out, error);
    if (status == DUNLIN_OK)
        status = write_files(options, tokenizer ? tokenizer : folder, DN_FILES_TEXT, out, error);
    dunlin_free(folder);
    DN_TRY(status);
    return write_adapters(options, out, error);
}

static dunlin_status
shorten(dunlin_status (*describe)(const dn_arguments *, dn_buffer *, dunlin_error *),
        const dn_arguments *arguments, char hex[DN_ORIGIN_CHARACTERS + 1], dunlin_error *error)
{
    dn_buffer text = {0};
    dn_digest digest = {0};
    dunlin_status status = describe(arguments, &text, error);
    if (status == DUNLIN_OK)
        status = text.failed ? dn_fail_memory(error)
                             : dn_digest_of(text.data, text.length, "", &digest, error);
    snprintf(hex, DN_ORIGIN_CHARACTERS + 1, "%.*s", DN_ORIGIN_CHARACTERS, digest.hex);
    dn_buffer_free(&text);
    return status;
}

dunlin_status dn_find_batch_origin(const dn_arguments *arguments, dn_batch_origin *origin,
                                   dunlin_error *error)
{
    DN_TRY(shorten(write_checkpoint, arguments, origin->checkpoint, error));
    return shorten(write_options, arguments, origin->options, error);
}
