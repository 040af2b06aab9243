#include "checkpoint/peft.h"

#include "base/file.h"
#include "base/words.h"
#include "checkpoint/hub.h"
#include "checkpoint/safetensors.h"

#include <math.h>
#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MAX_PATTERNS = 4096, MAX_SETTING = 1 << 24 };

struct dn_peft_pattern {
    const char *text;
    pcre2_code *code;
    double value;
};

/* These compute something else than W x + B A x, or change more than linear modules. */
static const char UNBUILT[] = "lora_bias|target_parameters|trainable_token_indices|"
                              "layer_replication|alora_invocation_tokens";
/* Any other variant, such as use_dora or arrow_config, is refused too: PEFT keeps adding them. */
static const char HARMLESS_VARIANTS[] =
    "use_rslora|runtime_config|megatron_config|eva_config|loftq_config|corda_config|astra_config|"
    "lora_ga_config|velora_config";
/* The others, such as PiSSA, leave an adapter for a base that they have altered. */
static const char HARMLESS_STARTS[] = "gaussian, eva, orthogonal, mica, nora";

static bool is_set(json_object *value)
{
    if (json_object_is_type(value, json_type_object))
        return json_object_object_length(value) > 0;
    return json_object_is_type(value, json_type_array) ? dn_json_length(value) > 0
                                                       : json_object_get_boolean(value);
}

static bool is_variant(const char *key)
{
    const char *ending = strrchr(key, '_');
    return strncmp(key, "use_", strlen("use_")) == 0 || (ending && strcmp(ending, "_config") == 0);
}

static dunlin_status refuse_unbuilt(json_object *config, dunlin_error *error)
{
    const char *type = dn_json_text(config, "peft_type");
    if (type && !dn_is_listed("LORA", type))
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "peft_type is %.40s, and only LORA is supported", type);
    json_object_iter entry;
    json_object_object_foreachC(config, entry)
    {
        if (is_set(entry.val) &&
            (dn_among(UNBUILT, entry.key) ||
             (is_variant(entry.key) && !dn_among(HARMLESS_VARIANTS, entry.key))))
            return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                           "%.80s is not supported; merge the adapter into its base model",
                           entry.key);
    }
    const char *start = dn_json_text(config, "init_lora_weights");
    if (start && !dn_is_listed(HARMLESS_STARTS, start))
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "init_lora_weights is %.40s, which alters the base model; save the adapter "
                       "with path_initial_model_for_weight_conversion, or merge it",
                       start);
    return DUNLIN_OK;
}

/* For a whole name: `before`, and then the pattern. */
static pcre2_code *compile_after(const char *before, const char *pattern, int *cause)
{
    char *whole = dn_format("(*LIMIT_MATCH=10000)^%s(?:%s)$", before, pattern);
    PCRE2_SIZE offset;
    *cause = PCRE2_ERROR_HEAP_FAILED;
    pcre2_code *code =
        whole ? pcre2_compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED, 0, cause, &offset, NULL)
              : NULL;
    free(whole);
    return code;
}

/* As pcre2_match. */
static int match(const pcre2_code *code, const char *module)
{
    pcre2_match_data *found = pcre2_match_data_create(1, NULL);
    int result =
        found ? pcre2_match(code, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, found, NULL)
              : PCRE2_ERROR_NOMEMORY;
    pcre2_match_data_free(found);
    return result;
}

/* A pattern is for the end of a name, from a dot or the beginning on. */
static void compile(dn_fields *fields, const char *key, struct dn_peft_pattern *pattern)
{
    int cause;
    pattern->code = compile_after("(?:.*\\.)?", pattern->text, &cause);
    if (!pattern->code && cause == PCRE2_ERROR_HEAP_FAILED)
        dn_fields_fail_memory(fields);
    else if (!pattern->code)
        dn_fields_fail(fields, key, "\"%.100s\" is no regular expression", pattern->text);
}

static dunlin_status read_setting(json_object *config, const char *key, const char *patterns_key,
                                  double least, dn_peft_setting *setting, dunlin_error *error)
{
    dn_fields fields = {config, error, DUNLIN_OK};
    setting->usual = dn_field_number(&fields, key, 8, least, MAX_SETTING);
    json_object *patterns = dn_field_object(&fields, patterns_key);
    size_t count = patterns ? (size_t)json_object_object_length(patterns) : 0;
    if (count > MAX_PATTERNS)
        dn_fields_fail(&fields, patterns_key, "%s has %zu entries; the limit is %d", patterns_key,
                       count, MAX_PATTERNS);
    if (fields.status != DUNLIN_OK || count == 0)
        return fields.status;
    setting->patterns = calloc(count, sizeof *setting->patterns);
    if (!setting->patterns)
        return dn_fail_memory(error);
    fields.object = patterns;
    json_object_iter entry;
    json_object_object_foreachC(patterns, entry)
    {
        struct dn_peft_pattern *pattern = &setting->patterns[setting->count++];
        pattern->text = entry.key;
        dn_field_require(&fields, entry.key);
        pattern->value = dn_field_number(&fields, entry.key, 1, least, MAX_SETTING);
        compile(&fields, patterns_key, pattern);
    }
    if (fields.status != DUNLIN_OK)
        dn_error_prefix(error, "%s", patterns_key);
    return fields.status;
}

dunlin_status dn_peft_read_config(dn_peft *peft, dunlin_error *error)
{
    json_object *config = peft->config;
    DN_TRY(refuse_unbuilt(config, error));
    dn_fields fields = {config, error, DUNLIN_OK};
    dn_field_require(&fields, "r");
    dn_field_require(&fields, "lora_alpha");
    peft->is_rank_stabilised = dn_field_bool(&fields, "use_rslora", false);
    DN_TRY(fields.status);
    DN_TRY(read_setting(config, "r", "rank_pattern", 1, &peft->rank, error));
    return read_setting(config, "lora_alpha", "alpha_pattern", -MAX_SETTING, &peft->alpha, error);
}

dunlin_status dn_peft_open(const char *folder, dn_peft *peft, dunlin_error *error)
{
    if (!dn_file_exists(folder, DN_ADAPTER_CONFIG))
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "%s has no " DN_ADAPTER_CONFIG ", so it is not an adapter as PEFT saves one",
                       folder);
    DN_TRY(dn_json_load(folder, DN_ADAPTER_CONFIG, &peft->config, error));
    dunlin_status status = dn_peft_read_config(peft, error);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s/" DN_ADAPTER_CONFIG, folder);
    DN_TRY(status);
    return dn_tensors_open_adapter(folder, &peft->tensors, error);
}

static void free_setting(dn_peft_setting *setting)
{
    for (size_t i = 0; i < setting->count; i++)
        pcre2_code_free(setting->patterns[i].code);
    free(setting->patterns);
}

void dn_peft_close(dn_peft *peft)
{
    free_setting(&peft->rank);
    free_setting(&peft->alpha);
    dn_tensors_close(&peft->tensors);
    json_object_put(peft->config);
}

/* The first pattern that matches wins. */
static dunlin_status look_up(const dn_peft_setting *setting, const char *module, double *value,
                             dunlin_error *error)
{
    int result = PCRE2_ERROR_NOMATCH;
    const struct dn_peft_pattern *pattern = NULL;
    for (size_t i = 0; i < setting->count && result == PCRE2_ERROR_NOMATCH; i++) {
        pattern = &setting->patterns[i];
        result = match(pattern->code, module);
    }
    *value = pattern && result >= 0 ? pattern->value : setting->usual;
    if (result >= 0 || result == PCRE2_ERROR_NOMATCH)
        return DUNLIN_OK;
    if (result == PCRE2_ERROR_NOMEMORY)
        return dn_fail_memory(error);
    return dn_fail(error, DUNLIN_ERROR_INVALID,
                   DN_ADAPTER_CONFIG ": the pattern \"%.100s\" takes too long to match",
                   pattern->text);
}

dunlin_status dn_peft_scale(const dn_peft *peft, const char *module, size_t *rank, float *scale,
                            dunlin_error *error)
{
    double r, alpha;
    DN_TRY(look_up(&peft->rank, module, &r, error));
    DN_TRY(look_up(&peft->alpha, module, &alpha, error));
    *rank = (size_t)r;
    *scale = (float)(alpha / (peft->is_rank_stabilised ? sqrt(r) : r));
    return DUNLIN_OK;
}

static bool is_ending_of(const char *module, const char *ending)
{
    size_t whole = strlen(module), length = strlen(ending);
    return length <= whole && strcmp(module + whole - length, ending) == 0 &&
           (length == whole || module[whole - length - 1] == '.');
}

/* `choice` is a list of names' endings, or a pattern for whole names. As pcre2_match. */
static int match_choice(json_object *choice, const char *module)
{
    if (json_object_is_type(choice, json_type_string)) {
        int cause;
        pcre2_code *code = compile_after("", json_object_get_string(choice), &cause);
        int result = code ? match(code, module) : PCRE2_ERROR_BADDATA;
        pcre2_code_free(code);
        return result;
    }
    for (size_t i = 0; i < dn_json_length(choice); i++) {
        json_object *item = json_object_array_get_idx(choice, i);
        if (json_object_is_type(item, json_type_string) &&
            is_ending_of(module, json_object_get_string(item)))
            return 0;
    }
    return PCRE2_ERROR_NOMATCH;
}

bool dn_peft_surely_targets(const dn_peft *peft, const char *module)
{
    const json_object *config = peft->config;
    return !dn_json_get(config, "layers_to_transform") &&
           match_choice(dn_json_get(config, "target_modules"), module) >= 0 &&
           match_choice(dn_json_get(config, "exclude_modules"), module) == PCRE2_ERROR_NOMATCH;
}
