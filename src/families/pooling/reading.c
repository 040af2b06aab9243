#include "families/pooling/reading.h"

#include "base/words.h"
#include "families/catalog.h"
#include "families/pooling/answers.h"
#include "families/pooling/stages.h"

#include <stdio.h>

static bool architecture_ends(const json_object *config, const char *ending)
{
    const char *name = dn_architecture_of(config);
    size_t length = strlen(name);
    return length >= strlen(ending) && strcmp(name + length - strlen(ending), ending) == 0;
}

static bool has_text(const json_object *object, const char *key, const char *texts)
{
    const char *text = dn_json_text(object, key);
    return text && dn_among(texts, text);
}

static bool scores_logits(const dn_recipe *recipe)
{
    return recipe->modules.count > 1 && strcmp(recipe->modules.entries[1].name, "LogitScore") == 0;
}

static dn_pooling_task own_task(const dn_recipe *recipe, const json_object *config)
{
    if (scores_logits(recipe) || dn_json_get(config, DN_ANSWERS_KEY))
        return DN_CLASSIFY;
    if (recipe->modules.count > 1)
        return has_text(recipe->model_settings, "model_type", "CrossEncoder") ? DN_CLASSIFY
                                                                              : DN_EMBED;
    return architecture_ends(config, "ForSequenceClassification") ? DN_CLASSIFY
           : architecture_ends(config, "ForTokenClassification")  ? DN_TOKEN_CLASSIFY
                                                                  : DN_EMBED;
}

static bool pools_by_itself(const dn_recipe *recipe, const json_object *config)
{
    bool has_stages =
        recipe->modules.count > 0 &&
        !has_text(recipe->text_settings, "transformer_task", "text-generation|any-to-any");
    return has_stages || scores_logits(recipe) || dn_json_get(config, DN_ANSWERS_KEY) ||
           dn_config_cannot_generate(config);
}

dunlin_status dn_recipe_begin(dn_recipe *recipe, const char *folder, dn_config *config,
                              const dn_pooling_options *options, dunlin_error *error)
{
    bool converts = options->convert >= DN_CONVERT_EMBED;
    if (options->runner == DN_RUNNER_GENERATE && converts)
        return dn_fail_field(error, "convert", "convert is for the runner pooling, not generate");
    if (options->runner == DN_RUNNER_GENERATE)
        return DUNLIN_OK;
    /* Those who name the tokens, as for vLLM, also word the pairs. */
    if (!dn_json_get(config->json, DN_ANSWERS_KEY))
        DN_TRY(dn_module_list_load(folder, &recipe->modules, error));
    if (recipe->modules.count) {
        DN_TRY(
            dn_json_load_optional(folder, DN_MODEL_SETTINGS_FILE, &recipe->model_settings, error));
        DN_TRY(dn_json_load_optional(folder, DN_TEXT_SETTINGS_FILE, &recipe->text_settings, error));
    }
    recipe->pools = config->is_headless =
        options->runner == DN_RUNNER_POOLING || converts || pools_by_itself(recipe, config->json);
    if (!recipe->pools && options->config)
        return dn_fail_field(error, "pooler_config",
                             "pooler_config has no effect on a model that generates; to embed with "
                             "it, set runner to pooling");
    return DUNLIN_OK;
}

static dunlin_status blame(const dn_fields *fields, const char *file)
{
    if (fields->status != DUNLIN_OK)
        dn_error_prefix(fields->error, "%s", file);
    return fields->status;
}

static void read_processing(dn_recipe *recipe, dn_fields *fields)
{
    static const char key[] = "processing_kwargs";
    json_object *all = dn_field_object(fields, key), *chat = dn_json_get(all, "chat_template");
    json_object *adds = dn_json_get(chat, "add_generation_prompt");
    recipe->adds_generation_prompt = json_object_get_boolean(adds);
    if (all && json_object_object_length(all) > (adds && json_object_object_length(chat) == 1))
        dn_fields_reject(fields, key, "empty, or only the chat_template's add_generation_prompt",
                         all);
}

/* Newer versions of the library keep the length with the tokenizer. */
static dunlin_status read_tokenizer_length(dn_recipe *recipe, const char *folder,
                                           dunlin_error *error)
{
    json_object *config;
    DN_TRY(dn_json_load_optional(folder, "tokenizer_config.json", &config, error));
    double length = json_object_get_double(dn_json_get(config, "model_max_length"));
    recipe->max_length = length >= 1 && length <= INT32_MAX ? (size_t)length : 0;
    json_object_put(config);
    return DUNLIN_OK;
}

static dunlin_status read_text_settings(dn_recipe *recipe, const char *folder, dunlin_error *error)
{
    static const char *const tasks[] = {"feature-extraction", "sequence-classification",
                                        "text-generation", "any-to-any"};
    dn_fields fields = {recipe->text_settings, error, DUNLIN_OK};
    dn_field_choice(&fields, "transformer_task", 0, tasks, scores_logits(recipe) ? 4 : 2);
    recipe->max_length = (size_t)dn_field_integer(&fields, "max_seq_length", 0, 1, INT32_MAX);
    recipe->lowers_case = dn_field_bool(&fields, "do_lower_case", false);
    recipe->through_template = dn_json_get(dn_field_object(&fields, "modality_config"), "message");
    read_processing(recipe, &fields);
    DN_TRY(blame(&fields, DN_TEXT_SETTINGS_FILE));
    return recipe->max_length || !recipe->modules.count
               ? DUNLIN_OK
               : read_tokenizer_length(recipe, folder, error);
}

static dunlin_status read_model_settings(dn_recipe *recipe, dunlin_error *error)
{
    static const char key[] = "default_prompt_name";
    dn_fields fields = {recipe->model_settings, error, DUNLIN_OK};
    recipe->prompts = dn_field_object(&fields, "prompts");
    recipe->default_prompt = dn_field_string(&fields, key, NULL);
    if (recipe->default_prompt && !dn_json_text(recipe->prompts, recipe->default_prompt))
        dn_fields_reject(&fields, key, "one of prompts", dn_json_get(fields.object, key));
    recipe->dimensions = (size_t)dn_field_integer(&fields, "truncate_dim", 0, 1, INT32_MAX);
    recipe->cuts_last = recipe->dimensions > 0;
    if (dn_recipe_classifies(recipe))
        recipe->activation = dn_read_squashing(&fields, "activation_fn", recipe->activation);
    return blame(&fields, DN_MODEL_SETTINGS_FILE);
}

static void add_head_stage(dn_recipe *recipe, const char *prefix, const char *module,
                           size_t outputs, dn_squashing squashing)
{
    dn_stage_source source = {.has_bias = true, .may_lack_bias = strcmp(module, "score") == 0};
    snprintf(source.module, sizeof source.module, "%.47s%.30s", prefix, module);
    dn_pooler_stage *stage = dn_add_stage(recipe, source);
    stage->kind = DN_DENSE_STAGE;
    stage->outputs = outputs;
    stage->squashing = squashing;
}

static void add_head(dn_recipe *recipe, const dn_blueprint *blueprint, dn_fields *config)
{
    json_object *names = dn_field_object(config, "id2label");
    size_t D = blueprint->model.width;
    size_t labels = names && json_object_object_length(names)
                        ? (size_t)json_object_object_length(names)
                        : (size_t)dn_field_integer(config, "num_labels", 2, 1, 1 << 20);
    bool is_encoder = blueprint->model.encoding.is_encoder, is_roberta = blueprint->first_position;
    const char *last = is_encoder ? "classifier" : "score";
    if (is_encoder && recipe->task == DN_CLASSIFY) {
        add_head_stage(recipe, is_roberta ? "" : dn_decoder_prefix(blueprint),
                       is_roberta ? "classifier.dense" : "pooler.dense", D, DN_BY_TANH);
        last = is_roberta ? "classifier.out_proj" : last;
    }
    add_head_stage(recipe, "", last, labels, DN_AS_IT_IS);
}

static dunlin_status read_classifier(dn_recipe *recipe, const dn_blueprint *blueprint,
                                     dunlin_error *error)
{
    dn_fields config = {blueprint->config.object, error, DUNLIN_OK};
    if (dn_json_get(config.object, DN_ANSWERS_KEY))
        dn_read_named_answers(recipe, &config);
    if (recipe->answers.count)
        dn_add_answers_stage(recipe, blueprint, &config);
    else if (recipe->modules.count <= 1)
        add_head(recipe, blueprint, &config);
    bool is_each_alone = dn_pooler_outputs(&recipe->pooler) == 1 ||
                         has_text(config.object, "problem_type", "multi_label_classification");
    dn_squashing usual = is_each_alone ? DN_BY_SIGMOID : DN_BY_SOFTMAX;
    if (has_text(config.object, "problem_type", "regression"))
        usual = DN_AS_IT_IS;
    usual = dn_read_squashing(&config, "sbert_ce_default_activation_function", usual);
    config.object = dn_field_object(&config, "sentence_transformers");
    recipe->activation = dn_read_squashing(&config, "activation_fn", usual);
    recipe->uses_activation = true;
    return blame(&config, "config.json");
}

/* A last Normalize is the activation, which a request may turn off, and which follows its cut. */
static void read_embedder(dn_recipe *recipe)
{
    dn_pooler *pooler = &recipe->pooler;
    bool normalizes = pooler->stage_count &&
                      pooler->stages[pooler->stage_count - 1].squashing == DN_TO_UNIT_LENGTH;
    pooler->stage_count -= normalizes;
    recipe->activation = DN_TO_UNIT_LENGTH;
    recipe->uses_activation = normalizes || recipe->modules.count <= 1 || scores_logits(recipe);
}

static void override_mode(dn_recipe *recipe, dn_fields *fields, const char *key)
{
    static const char *const names[] = {"CLS", "MEAN", "LAST", "ALL"};
    static const dn_pool_mode modes[] = {DN_POOL_FIRST, DN_POOL_MEAN, DN_POOL_LAST};
    dn_pooler *pooler = &recipe->pooler;
    size_t index = dn_field_choice(fields, key, DN_COUNT(names), names, DN_COUNT(names));
    if (index == DN_COUNT(modes))
        recipe->task |= DN_TOKEN_EMBED;
    if (index >= DN_COUNT(modes))
        return;
    if (pooler->mode_count > 1 && pooler->stage_count)
        dn_fields_fail(fields, key, "%s is one mode, but the model's stages take %zu", key,
                       pooler->mode_count);
    else
        pooler->mode_count = 1;
    pooler->modes[0] = modes[index];
}

static void refuse_other_keys(dn_fields *fields)
{
    static const char known[] = "task|pooling_type|seq_pooling_type|tok_pooling_type|dimensions|"
                                "use_activation|normalize|activation|softmax|logit_mean|"
                                "logit_sigma|enable_flash_late_interaction";
    json_object_iter entry;
    json_object_object_foreachC(fields->object, entry)
    {
        if (!dn_among(known, entry.key) &&
            json_object_get_boolean(entry.val) | (dn_json_length(entry.val) > 0))
            dn_fields_fail(fields, entry.key, "%.60s is not supported", entry.key);
    }
}

static dunlin_status read_overrides(dn_recipe *recipe, json_object *config, dunlin_error *error)
{
    /* Older versions of vLLM had the first three. */
    static const char *const switches[] = {"normalize", "activation", "softmax", "use_activation"};
    static const char *const all[] = {"ALL"};
    dn_fields fields = {config, error, DUNLIN_OK};
    refuse_other_keys(&fields);
    dn_field_choice(&fields, "tok_pooling_type", 0, all, 1);
    override_mode(recipe, &fields, "pooling_type");
    override_mode(recipe, &fields, "seq_pooling_type");
    size_t task = dn_field_choice(&fields, "task", recipe->task, dn_pooling_task_names, DN_TASKS);
    if ((task ^ recipe->task) & DN_CLASSIFY)
        dn_fields_fail(&fields, "task", "task is %s, but this model's is %s",
                       dn_pooling_task_names[task], dn_pooling_task_names[recipe->task]);
    recipe->task = (dn_pooling_task)task;
    for (size_t i = 0; i < DN_COUNT(switches); i++)
        recipe->uses_activation = dn_field_bool(&fields, switches[i], recipe->uses_activation);
    recipe->cuts_last &= !dn_json_get(config, "dimensions");
    recipe->dimensions =
        (size_t)dn_field_integer(&fields, "dimensions", (int64_t)recipe->dimensions, 1,
                                 (int64_t)dn_pooler_outputs(&recipe->pooler));
    if (dn_recipe_classifies(recipe)) {
        recipe->pooler.logit_mean = (float)dn_field_number(&fields, "logit_mean", 0, -1e9, 1e9);
        recipe->pooler.logit_sigma = (float)dn_field_number(&fields, "logit_sigma", 1, 1e-9, 1e9);
    }
    return blame(&fields, "pooler_config");
}

static dunlin_status choose_task(dn_recipe *recipe, const json_object *config, dn_convert convert,
                                 dunlin_error *error)
{
    recipe->task = own_task(recipe, config);
    if (convert == DN_CONVERT_EMBED)
        recipe->task = DN_EMBED;
    if (convert == DN_CONVERT_CLASSIFY && !dn_recipe_classifies(recipe)) {
        if (recipe->modules.count > 1)
            return dn_fail_field(error, "convert",
                                 "convert is classify, but modules.json describes an embedder");
        recipe->task = DN_CLASSIFY;
    }
    return DUNLIN_OK;
}

dunlin_status dn_recipe_read(dn_recipe *recipe, const char *folder, const dn_blueprint *blueprint,
                             const dn_pooling_options *options, dunlin_error *error)
{
    const dn_model *model = &blueprint->model;
    dn_pooler *pooler = &recipe->pooler;
    *pooler = (dn_pooler){.width = model->width,
                          .types = model->weights[model->encoding.lookups[0]].rows.count,
                          .padding_token = (int32_t)blueprint->first_position - 1};
    recipe->answers = (dn_answers){.vocab = model->vocab};
    recipe->pools_prompt = true;
    DN_TRY(choose_task(recipe, blueprint->config.object, options->convert, error));
    DN_TRY(dn_read_stages(recipe, folder, error));
    if (pooler->mode_count == 0)
        pooler->modes[pooler->mode_count++] =
            model->encoding.is_encoder ? DN_POOL_FIRST : DN_POOL_LAST;
    if (dn_recipe_classifies(recipe))
        DN_TRY(read_classifier(recipe, blueprint, error));
    else
        read_embedder(recipe);
    DN_TRY(read_text_settings(recipe, folder, error));
    DN_TRY(read_model_settings(recipe, error));
    return options->config ? read_overrides(recipe, options->config, error) : DUNLIN_OK;
}
