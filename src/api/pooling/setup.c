/* What opening does for a model that pools, and what it says to those who ask for something else.
 */
#include "api/pooling/pooling.h"

#include "base/log.h"
#include "families/catalog.h"
#include "families/pooling/answers.h"
#include "families/pooling/reading.h"

#include <stdio.h>

dunlin_status dn_pooling_begin(dunlin_model *model, dunlin_error *error)
{
    dn_checkpoint *target = &model->target;
    DN_TRY(dn_recipe_begin(&model->recipe, dn_source_folder(target->source), &target->config,
                           &model->options.pooling, error));
    /* The length may be in the tokenizer's config. */
    return model->recipe.pools && model->recipe.modules.count
               ? dn_source_fetch(target->source, DN_FILES_TEXT, error)
               : DUNLIN_OK;
}

dunlin_status dn_pooling_read(dunlin_model *model, dunlin_error *error)
{
    dn_recipe *recipe = &model->recipe;
    dn_options *options = &model->options;
    const dn_blueprint *blueprint = &model->target.blueprint;
    if (!recipe->pools)
        return DUNLIN_OK;
    DN_TRY(dn_recipe_read(recipe, dn_source_folder(model->target.source), blueprint,
                          &options->pooling, error));
    if (blueprint->tensors && !recipe->modules.count && !dn_recipe_classifies(recipe))
        dn_log(DUNLIN_LOG_INFO, "the model has no " DN_MODULES_FILE ", and is pooled by %s",
               dn_pool_mode_names[recipe->pooler.modes[0]]);
    if (options->speculation.given && options->speculation.method != DN_SPECULATE_OFF)
        return dn_fail_field(error, "speculative_config",
                             "speculative_config is for models that generate, and this one pools");
    options->speculation.method = DN_SPECULATE_OFF;
    if (!options->max_model_len && recipe->max_length < blueprint->model.max_positions)
        options->max_model_len = recipe->max_length;
    if (!blueprint->model.encoding.is_encoder)
        return DUNLIN_OK;
    options->prefix_caching = false;
    if (dn_mesh_size(&options->mesh) > 1)
        return dn_fail_field(error, "tensor_parallel_size",
                             "an encoder runs on one rank; leave out the parallel sizes, and start "
                             "a server for each device");
    return DUNLIN_OK;
}

/* The last that is spelt so, since a byte's fallback token comes before the character's own. */
static dunlin_status find_answer(const dunlin_model *model, json_object *name, size_t *id,
                                 dunlin_error *error)
{
    size_t length = (size_t)json_object_get_string_len(name), own;
    size_t size = model->tokenizer && length ? dn_tokenizer_size(model->tokenizer) : 0;
    for (*id = dn_min(size, model->recipe.answers.vocab); (*id)-- > 0;) {
        const char *bytes = dn_token_bytes(model->tokenizer, (int32_t)*id, &own);
        if (own == length && memcmp(bytes, json_object_get_string(name), length) == 0)
            return DUNLIN_OK;
    }
    return dn_fail(error, DUNLIN_ERROR_INVALID,
                   "config.json: " DN_ANSWERS_KEY " has %.80s, which is not one of the "
                   "tokenizer's tokens",
                   dn_json_shown(name));
}

dunlin_status dn_pooling_load(dunlin_model *model, dunlin_error *error)
{
    dn_recipe *recipe = &model->recipe;
    dn_answers *answers = &recipe->answers;
    for (size_t i = 0; answers->names && i < answers->count; i++)
        DN_TRY(find_answer(model, json_object_array_get_idx(answers->names, i), &answers->ids[i],
                           error));
    if (recipe->joins_pairs && !model->options.chat_template)
        dn_log(DUNLIN_LOG_WARNING, "without a --chat-template, a query and its document are only "
                                   "joined, so they must hold the model's prompt themselves");
    return dn_recipe_load_weights(recipe, dn_source_folder(model->target.source),
                                  model->options.dummy ? NULL : &model->target.tensors, error);
}

void dn_pooling_describe(const dunlin_model *model, dn_buffer *out)
{
    const dn_recipe *recipe = &model->recipe;
    const dn_pooler *pooler = &recipe->pooler;
    dn_buffer_printf(out, "\"task\":\"%s\",",
                     recipe->pools ? dn_pooling_task_names[recipe->task] : "generate");
    if (!recipe->pools)
        return;
    for (size_t i = 0; i < pooler->mode_count; i++)
        dn_buffer_printf(out, "%s%s", i ? "+" : "\"pooling\":\"",
                         dn_pool_mode_names[pooler->modes[i]]);
    size_t outputs = dn_pooler_outputs(pooler);
    dn_buffer_printf(out, "\",\"dimensions\":%zu,\"normalized\":%s,",
                     recipe->dimensions ? dn_min(recipe->dimensions, outputs) : outputs,
                     recipe->uses_activation && !dn_recipe_classifies(recipe) ? "true" : "false");
}

static const char *abilities(const dn_recipe *recipe)
{
    if (!recipe->pools)
        return "generates text: use /v1/chat/completions or /v1/completions (LLM.chat, "
               "LLM.generate, dunlin_submit), or open it with --runner pooling to embed";
    if (!dn_recipe_classifies(recipe))
        return "embeds texts: use /v1/embeddings, /v1/rerank, /score or /pooling (LLM.embed, "
               "LLM.score, dunlin_submit_pooling)";
    if (recipe->task == DN_TOKEN_CLASSIFY)
        return "classifies tokens: use /pooling (LLM.encode, dunlin_submit_pooling)";
    if (dn_pooler_outputs(&recipe->pooler) == 1)
        return "scores texts and pairs of them: use /v1/rerank, /score, /classify or /pooling "
               "(LLM.score, LLM.classify, dunlin_submit_pooling)";
    return "classifies texts: use /classify or /pooling (LLM.classify, dunlin_submit_pooling)";
}

static dunlin_status refuse(const dunlin_model *model, const char *wish, dunlin_error *error)
{
    return dn_fail_field(error, "model", "this model does not %s. It %s", wish,
                         abilities(&model->recipe));
}

dunlin_status dn_require_generation(const dunlin_model *model, dunlin_error *error)
{
    if (!model->recipe.pools)
        return DUNLIN_OK;
    bool has_head = !dn_config_cannot_generate(model->target.config.json);
    return refuse(
        model, has_head ? "chat or generate without --runner generate" : "chat or generate", error);
}

dunlin_status dn_require_task(const dunlin_model *model, dn_pooling_task task, dunlin_error *error)
{
    const dn_recipe *recipe = &model->recipe;
    bool classifies = task & DN_CLASSIFY;
    if (recipe->pools && classifies == dn_recipe_classifies(recipe) &&
        !(task == DN_CLASSIFY && recipe->task == DN_TOKEN_CLASSIFY))
        return DUNLIN_OK;
    return refuse(model, classifies ? "classify texts" : "embed texts", error);
}

dunlin_status dn_find_scoring_task(const dunlin_model *model, dn_pooling_task *task,
                                   dunlin_error *error)
{
    const dn_recipe *recipe = &model->recipe;
    *task = dn_recipe_classifies(recipe) ? DN_CLASSIFY : DN_EMBED;
    if (recipe->pools && (!dn_recipe_classifies(recipe) ||
                          (recipe->task == DN_CLASSIFY && dn_pooler_outputs(&recipe->pooler) == 1)))
        return DUNLIN_OK;
    return refuse(model, "score pairs of texts", error);
}

dunlin_status dn_read_task(const dunlin_model *model, const json_object *options,
                           dn_pooling_task *task, dunlin_error *error)
{
    dn_fields fields = {options, error, DUNLIN_OK};
    *task = dn_field_choice(&fields, "task", model->recipe.task, dn_pooling_task_names, DN_TASKS);
    return fields.status;
}

const char *dn_label_name(const dunlin_model *model, size_t label)
{
    char key[24];
    snprintf(key, sizeof key, "%zu", label);
    return dn_json_text(dn_json_get(model->target.config.json, "id2label"), key);
}
