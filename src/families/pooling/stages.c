#include "families/pooling/stages.h"

#include "base/words.h"
#include "families/family.h"

dn_pooler_stage *dn_add_stage(dn_recipe *recipe, dn_stage_source source)
{
    dn_pooler *pooler = &recipe->pooler;
    size_t width = dn_pooler_outputs(pooler), index = pooler->stage_count++;
    recipe->sources[index] = source;
    pooler->stages[index] = (dn_pooler_stage){.inputs = width, .outputs = width};
    return &pooler->stages[index];
}

dn_squashing dn_read_squashing(dn_fields *fields, const char *key, dn_squashing fallback)
{
    static const char *const classes[] = {
        [DN_AS_IT_IS] = "Identity", [DN_BY_TANH] = "Tanh", [DN_BY_RELU] = "ReLU",
        [DN_BY_GELU] = "GELU",      [DN_BY_SILU] = "SiLU", [DN_BY_SIGMOID] = "Sigmoid",
        [DN_BY_SOFTMAX] = "Softmax"};
    const char *path = dn_field_string(fields, key, NULL);
    if (!path)
        return fallback;
    for (size_t i = 0; i < DN_COUNT(classes); i++)
        if (strncmp(path, "torch.", strlen("torch.")) == 0 &&
            strcmp(strrchr(path, '.') + 1, classes[i]) == 0)
            return (dn_squashing)i;
    dn_fields_reject(fields, key, "torch's Identity, Tanh, ReLU, GELU, SiLU, Sigmoid or Softmax",
                     dn_json_get(fields->object, key));
    return fallback;
}

static void read_listed_modes(dn_pooler *pooler, dn_fields *fields, json_object *given)
{
    bool is_list = json_object_is_type(given, json_type_array);
    size_t count = is_list ? dn_json_length(given) : 1;
    for (size_t i = 0; i < dn_min(count, DN_POOL_MODES); i++) {
        json_object *item = is_list ? json_object_array_get_idx(given, i) : given;
        for (dn_pool_mode mode = 0; mode < DN_POOL_MODES; mode++)
            if (json_object_is_type(item, json_type_string) &&
                strcmp(json_object_get_string(item), dn_pool_mode_names[mode]) == 0)
                pooler->modes[pooler->mode_count++] = mode;
    }
    if (count == 0 || pooler->mode_count < count)
        dn_fields_reject(fields, "pooling_mode",
                         "cls, max, mean, mean_sqrt_len_tokens, weightedmean, lasttoken or a list "
                         "of them",
                         given);
}

static void read_pooling(dn_recipe *recipe, dn_fields *fields)
{
    static const char *const flags[DN_POOL_MODES] = {
        "pooling_mode_cls_token",           "pooling_mode_max_tokens",
        "pooling_mode_mean_tokens",         "pooling_mode_mean_sqrt_len_tokens",
        "pooling_mode_weightedmean_tokens", "pooling_mode_lasttoken"};
    dn_pooler *pooler = &recipe->pooler;
    json_object *given = dn_json_get(fields->object, "pooling_mode");
    if (given)
        read_listed_modes(pooler, fields, given);
    for (dn_pool_mode mode = 0; !given && mode < DN_POOL_MODES; mode++)
        if (dn_field_bool(fields, flags[mode], false))
            pooler->modes[pooler->mode_count++] = mode;
    if (pooler->mode_count == 0)
        pooler->modes[pooler->mode_count++] = DN_POOL_MEAN;
    recipe->pools_prompt = dn_field_bool(fields, "include_prompt", true);
}

static size_t read_width(dn_fields *fields, const char *key)
{
    dn_field_require(fields, key);
    return (size_t)dn_field_integer(fields, key, 1, 1, 1 << 16);
}

static void check_inputs(const dn_pooler_stage *stage, dn_fields *fields, const char *key)
{
    size_t inputs = read_width(fields, key);
    if (inputs != stage->inputs)
        dn_fields_fail(fields, key, "%s is %zu, but the stage before gives %zu values", key, inputs,
                       stage->inputs);
}

static void read_dense(dn_recipe *recipe, const char *folder, dn_fields *fields)
{
    dn_pooler_stage *stage = dn_add_stage(
        recipe, (dn_stage_source){folder, "linear", dn_field_bool(fields, "bias", true)});
    check_inputs(stage, fields, "in_features");
    stage->kind = DN_DENSE_STAGE;
    stage->outputs = read_width(fields, "out_features");
    stage->squashing = dn_read_squashing(fields, "activation_function", DN_BY_TANH);
    stage->adds_input = dn_field_bool(fields, "use_residual", false);
}

static void read_norm(dn_recipe *recipe, const char *folder, dn_fields *fields)
{
    dn_pooler_stage *stage = dn_add_stage(recipe, (dn_stage_source){folder, "norm", true});
    check_inputs(stage, fields, "dimension");
    stage->kind = DN_NORM_STAGE;
}

static void read_logit_score(dn_answers *answers, dn_fields *fields)
{
    static const char *const inputs[] = {"causal_logits"};
    static const char *const keys[] = {"false_token_id", "true_token_id"};
    dn_field_choice(fields, "module_input_name", 0, inputs, DN_COUNT(inputs));
    dn_field_require(fields, keys[1]);
    answers->subtracts = dn_json_get(fields->object, keys[0]) != NULL;
    for (size_t i = !answers->subtracts; i < DN_COUNT(keys); i++)
        answers->ids[answers->count++] =
            (size_t)dn_field_integer(fields, keys[i], 0, 0, (int64_t)answers->vocab - 1);
}

/* A stage may be wired to another of the library's features, such as each token's vector. */
static void check_wiring(dn_fields *fields, bool may_score)
{
    static const char *const names[] = {"sentence_embedding", "scores"};
    dn_field_choice(fields, "module_input_name", 0, names, 1);
    dn_field_choice(fields, "module_output_name", 0, names, may_score ? 2 : 1);
}

static dunlin_status read_stage(dn_recipe *recipe, const char *folder, const dn_module_entry *entry,
                                dunlin_error *error)
{
    dn_module_file file = dn_module_file_named(entry, "config.json");
    json_object *config = NULL;
    if (dn_module_needs_config(entry))
        DN_TRY(dn_json_load(folder, file.text, &config, error));
    else if (*entry->path)
        DN_TRY(dn_json_load_optional(folder, file.text, &config, error));
    dn_fields fields = {config, error, DUNLIN_OK};
    bool is_of_logits = strcmp(entry->name, "LogitScore") == 0;
    if (!is_of_logits)
        check_wiring(&fields, dn_recipe_classifies(recipe));
    if (is_of_logits)
        read_logit_score(&recipe->answers, &fields);
    else if (strcmp(entry->name, "Pooling") == 0)
        read_pooling(recipe, &fields);
    else if (strcmp(entry->name, "Dense") == 0)
        read_dense(recipe, entry->path, &fields);
    else if (strcmp(entry->name, "LayerNorm") == 0)
        read_norm(recipe, entry->path, &fields);
    else if (strcmp(entry->name, "Normalize") == 0)
        dn_add_stage(recipe, (dn_stage_source){0})->squashing = DN_TO_UNIT_LENGTH;
    json_object_put(config);
    if (fields.status != DUNLIN_OK)
        dn_error_prefix(error, "%s", file.text);
    return fields.status;
}

static dunlin_status check_order(const dn_module_list *modules, dunlin_error *error)
{
    for (size_t i = 0; i < modules->count; i++) {
        const dn_module_entry *entry = &modules->entries[i];
        const char *allowed = i == 0   ? "Transformer"
                              : i == 1 ? (modules->count == 2 ? "Pooling|LogitScore" : "Pooling")
                                       : "Dense|Normalize|LayerNorm|Dropout";
        if (!*entry->name || !dn_among(allowed, entry->name) || (i == 0 && *entry->path))
            return dn_fail(
                error, DUNLIN_ERROR_UNSUPPORTED,
                DN_MODULES_FILE
                ": stage %zu, %s in \"%s\", is not supported; Dunlin runs a Transformer "
                "in the model's own folder, then LogitScore, or Pooling and any of Dense, "
                "Normalize, LayerNorm and Dropout",
                i, entry->type, entry->path);
    }
    return DUNLIN_OK;
}

dunlin_status dn_read_stages(dn_recipe *recipe, const char *folder, dunlin_error *error)
{
    DN_TRY(check_order(&recipe->modules, error));
    for (size_t i = 1; i < recipe->modules.count; i++)
        DN_TRY(read_stage(recipe, folder, &recipe->modules.entries[i], error));
    return DUNLIN_OK;
}
