#include "api/vllm/translation.h"

#include "base/environment.h"
#include "base/log.h"
#include "base/words.h"

static const struct {
    const char *key, *values, *meaning;
    const char *notice; /* or NULL */
} SYNONYMS[] = {
    {"load_format", "hf|pt|mistral|fastsafetensors|instanttensor|runai_streamer", "auto",
     "Dunlin has one loader, for weights in Hugging Face's format"},
    {"tokenizer_mode", "hf|slow|mistral", "auto",
     "Dunlin has one tokenizer, for files in Hugging Face's format"},
    {"kv_cache_dtype", "int8_per_token_head", "int8", NULL},
    {"kv_cache_dtype", "bfloat16", "auto", NULL},
    {"quantization", "int8_per_channel_weight_only", "int8", NULL},
};

/* Neither these keys nor the method can change an answer here, since a guess is kept only if it is
 * the model's own draw. */
static const char IDLE_DRAFT_KEYS[] =
    "enforce_eager|draft_tensor_parallel_size|moe_backend|attention_backend|kv_cache_dtype|"
    "max_model_len|code_revision|index_share_for_mtp_iteration|disable_padded_drafter_batch|"
    "disable_eagle_block_drop|use_local_argmax_reduction|parallel_drafting|draft_load_config|"
    "num_speculative_tokens_per_batch_size|enable_adaptive_verification|draft_sample_method|"
    "disable_by_batch_size";
static const char UNBUILT_METHODS[] = "eagle|medusa|mlp_speculator|suffix|dspark";

static bool is_among(const json_object *object, const char *key, const char *values)
{
    const char *text = dn_json_text(object, key);
    return text && dn_among(values, text);
}

static dunlin_status set_text(json_object *object, const char *key, const char *text,
                              dunlin_error *error)
{
    return dn_json_set(object, key, json_object_new_string(text), error);
}

static dunlin_status replace_synonyms(json_object *options, bool quiet, dunlin_error *error)
{
    if (is_among(options, "kv_cache_dtype", "bfloat16") &&
        is_among(options, "dtype", "float32|float"))
        return dn_fail_field(error, "kv_cache_dtype",
                             "kv_cache_dtype cannot be bfloat16 under a dtype of float32");
    if (is_among(options, "quantization", "int8_per_channel_weight_only") &&
        !dn_json_get(options, "activation_quant"))
        DN_TRY(set_text(options, "activation_quant", "none", error));
    for (size_t i = 0; i < DN_COUNT(SYNONYMS); i++) {
        const char *key = SYNONYMS[i].key;
        if (!is_among(options, key, SYNONYMS[i].values))
            continue;
        if (SYNONYMS[i].notice && !quiet)
            dn_log(DUNLIN_LOG_INFO, "%s %s runs as %s: %s", key, dn_json_text(options, key),
                   SYNONYMS[i].meaning, SYNONYMS[i].notice);
        DN_TRY(set_text(options, key, SYNONYMS[i].meaning, error));
    }
    return DUNLIN_OK;
}

/* vLLM has two bounds where Dunlin has one, so the lower counts. */
static dunlin_status merge_bound(json_object *options, const char *theirs, const char *ours,
                                 dunlin_error *error)
{
    dn_fields fields = {options, error, DUNLIN_OK};
    int64_t bound = dn_field_integer(&fields, theirs, 0, 1, INT32_MAX);
    json_object *own = dn_json_get(options, ours);
    json_object_object_del(options, theirs);
    DN_TRY(fields.status);
    if (bound == 0 || (own && json_object_get_int64(own) <= bound))
        return DUNLIN_OK;
    return dn_json_set(options, ours, json_object_new_int64(bound), error);
}

static dunlin_status move_into_speculation(json_object *options, const char *shorthand,
                                           const char *key, dunlin_error *error)
{
    static const char name[] = "speculative_config";
    json_object *value = dn_json_get(options, shorthand);
    if (value && !dn_json_get(options, name))
        DN_TRY(dn_json_set(options, name, json_object_new_object(), error));
    json_object *config = dn_json_get(options, name);
    if (value && (!json_object_is_type(config, json_type_object) || dn_json_get(config, key)))
        return dn_fail_field(error, shorthand, "give either %s or the %s of %s", shorthand, key,
                             name);
    if (value)
        DN_TRY(dn_json_set(config, key, json_object_get(value), error));
    json_object_object_del(options, shorthand);
    return DUNLIN_OK;
}

static dunlin_status translate_speculation(json_object *options, bool quiet, dunlin_error *error)
{
    DN_TRY(move_into_speculation(options, "spec_method", "method", error));
    DN_TRY(move_into_speculation(options, "spec_model", "model", error));
    DN_TRY(move_into_speculation(options, "spec_tokens", "num_speculative_tokens", error));
    json_object *config = dn_json_get(options, "speculative_config");
    if (!json_object_is_type(config, json_type_object))
        return DUNLIN_OK;
    if (is_among(config, "method", UNBUILT_METHODS)) {
        if (!quiet)
            dn_log(DUNLIN_LOG_WARNING,
                   "speculative_config has no effect: Dunlin lacks the method %s, and guesses by "
                   "ngram, which gives the same answers",
                   dn_json_text(config, "method"));
        json_object_object_del(options, "speculative_config");
        return DUNLIN_OK;
    }
    for (struct lh_entry *entry = lh_table_head(json_object_get_object(config)), *next; entry;
         entry = next) {
        const char *key = lh_entry_k(entry);
        next = lh_entry_next(entry);
        if (!dn_among(IDLE_DRAFT_KEYS, key))
            continue;
        if (!quiet)
            dn_log(DUNLIN_LOG_INFO,
                   "speculative_config.%s has no effect: a draft runs as its target does", key);
        json_object_object_del(config, key);
    }
    return is_among(config, "method", "ngram_gpu") ? set_text(config, "method", "ngram", error)
                                                   : DUNLIN_OK;
}

/* As an option it reaches the ranks on other hosts too. */
static dunlin_status read_long_context_variable(json_object *options, dunlin_error *error)
{
    static const char key[] = "allow_long_max_model_len";
    const char *text = dn_variable("VLLM_ALLOW_LONG_MAX_MODEL_LEN");
    if (!text || !dn_is_listed("1, true", text) || dn_json_get(options, key))
        return DUNLIN_OK;
    return dn_json_set(options, key, json_object_new_boolean(true), error);
}

dunlin_status dn_translate_vllm_options(json_object *options, bool quiet, dunlin_error *error)
{
    DN_TRY(replace_synonyms(options, quiet, error));
    DN_TRY(merge_bound(options, "max_num_active_seqs", "max_num_seqs", error));
    DN_TRY(merge_bound(options, "max_num_scheduled_tokens", "max_num_batched_tokens", error));
    DN_TRY(merge_bound(options, "distributed_timeout_seconds", "rank_timeout", error));
    DN_TRY(merge_bound(options, "cpu_distributed_timeout_seconds", "rank_timeout", error));
    DN_TRY(translate_speculation(options, quiet, error));
    return read_long_context_variable(options, error);
}
