#include "engine/request/constraint.h"

#include <stdlib.h>

static const char KEY[] = "structured_outputs";

static dunlin_status build_vocabulary(const dn_sampling_rules *rules, dunlin_error *error)
{
    dn_token_text *tokens = calloc(rules->vocab, sizeof *tokens);
    if (!tokens)
        return dn_fail_memory(error);
    for (int32_t id = 0; (size_t)id < rules->vocab; id++) {
        size_t length;
        const char *bytes = dn_token_bytes(rules->tokenizer, id, &length);
        length = dn_ids_contain(&rules->end_tokens, id) ? 0 : length;
        tokens[id] =
            (dn_token_text){bytes, (uint32_t)length, id, dn_token_is_special(rules->tokenizer, id)};
    }
    dunlin_status status =
        dn_vocabulary_init(&rules->tries->vocabulary, tokens, rules->vocab, error);
    if (status != DUNLIN_OK)
        dn_vocabulary_free(&rules->tries->vocabulary);
    return status;
}

static dunlin_status as_the_options(dunlin_status status, dunlin_error *error)
{
    if (status == DUNLIN_ERROR_INVALID && error) {
        dn_error_prefix(error, "%s", KEY);
        memcpy(error->field, KEY, sizeof KEY);
    }
    return status;
}

dunlin_status dn_constraint_compile(const dn_sampling_rules *rules, json_object *options,
                                    dn_sampling *sampling, dunlin_error *error)
{
    json_object *constraint = dn_json_get(options, KEY);
    if (!constraint)
        return DUNLIN_OK;
    if (!rules->tokenizer || rules->end_tokens.count == 0)
        return dn_fail_field(error, KEY, "%s needs a model with a tokenizer and an end token", KEY);
    if (sampling->ignore_eos)
        return dn_fail_field(
            error, "ignore_eos",
            "a constraint says where the text ends, so it does not go with ignore_eos");
    pthread_mutex_lock(&rules->tries->lock);
    dunlin_status status =
        rules->tries->vocabulary.tokens ? DUNLIN_OK : build_vocabulary(rules, error);
    pthread_mutex_unlock(&rules->tries->lock);
    DN_TRY(status);
    return as_the_options(
        dn_guide_create(&rules->tries->vocabulary, constraint, &sampling->guide, error), error);
}

dunlin_status dn_constraint_mask(const dn_sampling *sampling, dn_guide_cursor *cursor,
                                 dn_patience patience, bool *ready, dunlin_error *error)
{
    *ready = dn_guide_work(sampling->guide, cursor, patience);
    DN_TRY(as_the_options(dn_guide_status(sampling->guide, error), error));
    bool may_end = *ready && dn_guide_accepts(sampling->guide, cursor->state);
    for (size_t i = 0; may_end && i < sampling->end_tokens->count; i++)
        dn_mask_allow(cursor->mask, (size_t)sampling->end_tokens->ids[i]);
    for (size_t i = 0; *ready && sampling->allowed && i < sampling->mask_words; i++)
        cursor->mask[i] &= sampling->allowed[i];
    return DUNLIN_OK;
}
