#include "families/pooling/answers.h"

#include "families/pooling/stages.h"

#include <stdio.h>

void dn_read_named_answers(dn_recipe *recipe, dn_fields *config)
{
    static const char *const methods[] = {"no_post_processing", "from_2_way_softmax"};
    dn_answers *answers = &recipe->answers;
    answers->names = dn_field_array(config, DN_ANSWERS_KEY);
    answers->subtracts = dn_field_bool(config, "is_original_qwen3_reranker", false);
    if (!answers->subtracts) {
        dn_field_require(config, "method");
        answers->subtracts = dn_field_choice(config, "method", 0, methods, DN_COUNT(methods));
    }
    size_t count = dn_json_length(answers->names);
    if (answers->subtracts ? count != 2 : count == 0 || count > DN_MAX_ANSWERS)
        dn_fields_reject(config, DN_ANSWERS_KEY,
                         answers->subtracts ? "the two tokens for no and yes" : "1 to 64 tokens",
                         answers->names);
    else
        answers->count = count;
    recipe->joins_pairs = !dn_field_bool(config, "use_sep_token", false);
}

void dn_add_answers_stage(dn_recipe *recipe, const dn_blueprint *blueprint, dn_fields *config)
{
    dn_answers *answers = &recipe->answers;
    /* vLLM takes the bare rows, and sentence-transformers the model's own logits. */
    answers->scale = !answers->names && blueprint->logit_scale != 0 ? blueprint->logit_scale : 1;
    if (blueprint->model.encoding.is_encoder)
        dn_fields_fail(config, "model_type", "an encoder has no tokens to answer with");
    if (!answers->names && blueprint->model.logit_cap != 0)
        dn_fields_fail(config, "final_logit_softcapping",
                       "final_logit_softcapping is not supported with LogitScore");
    dn_stage_source source = {.is_of_answers = true};
    snprintf(source.module, sizeof source.module, "%s.weight", blueprint->head);
    if (dn_find_weight(blueprint->tensors, source.module) ||
        !dn_field_bool(config, "tie_word_embeddings", true))
        snprintf(source.module, sizeof source.module, "%s", blueprint->head);
    else
        snprintf(source.module, sizeof source.module, "%sembed_tokens",
                 dn_decoder_prefix(blueprint));
    dn_pooler_stage *stage = dn_add_stage(recipe, source);
    stage->kind = DN_DENSE_STAGE;
    stage->outputs = answers->subtracts ? 1 : answers->count;
}
