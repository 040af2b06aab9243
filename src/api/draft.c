#include "api/draft.h"

#include "base/log.h"
#include "base/words.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/safetensors.h"
#include "families/catalog.h"

dn_speculation_method dn_draft_method(const json_object *config)
{
    return dn_is_dflash_config(config)  ? DN_SPECULATE_DFLASH
           : dn_is_eagle_config(config) ? DN_SPECULATE_EAGLE3
                                        : DN_SPECULATE_DRAFT_MODEL;
}

static bool is_trained_for_its_target(dn_speculation_method method)
{
    return method == DN_SPECULATE_EAGLE3 || method == DN_SPECULATE_DFLASH;
}

static dunlin_status as_the_drafts(dunlin_status status, const dn_options *options,
                                   dunlin_error *error)
{
    if (status != DUNLIN_OK && options->speculation.model)
        dn_error_prefix(error, "the draft %s", options->speculation.model);
    else if (status != DUNLIN_OK)
        dn_error_prefix(error, "speculative_config");
    return status;
}

static dunlin_status open_source(dn_checkpoint *checkpoint, const char *name, const char *revision,
                                 const dn_options *options, dunlin_error *error)
{
    dn_hub_options hub = options->hub;
    hub.revision = revision;
    DN_TRY(dn_source_open(name, &hub, &checkpoint->source, error));
    return dn_source_fetch(checkpoint->source, DN_FILES_CONFIG, error);
}

/* The draft's config has been read from the target's folder. */
static dunlin_status follow_verifier(dn_checkpoint *draft, dn_checkpoint *target,
                                     dn_options *options, dunlin_error *error)
{
    dn_speculation_options *speculation = &options->speculation;
    json_object *hints = dn_json_get(draft->config.json, "speculators_config");
    const char *name = dn_json_text(dn_json_get(hints, "verifier"), "name_or_path");
    if (!name || !*name)
        return dn_fail_field(
            error, "model",
            "config.json: this is a draft, and speculators_config.verifier."
            "name_or_path does not name its target; run the target, with the draft "
            "as speculative_config's model");
    if (dn_source_is_from_hub(target->source) && !dn_hub_is_id(name))
        return dn_fail_field(
            error, "model",
            "config.json: a draft from the hub must name its target by a hub id, not \"%.200s\"; "
            "run the target, with the draft as speculative_config's model",
            name);
    if (speculation->model)
        return dn_fail_field(error, "model",
                             "the model is itself a draft, so speculative_config takes no model");
    if (!speculation->given || speculation->method == DN_SPECULATE_BY_MODEL)
        speculation->method =
            dn_is_dflash_config(draft->config.json) ? DN_SPECULATE_DFLASH : DN_SPECULATE_EAGLE3;
    dn_log(DUNLIN_LOG_INFO, "this is a draft for %s, which will run", name);
    draft->source = target->source;
    target->source = NULL;
    dunlin_status status = open_source(target, name, NULL, options, error);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "the draft's target");
    return status;
}

/* These are published for models that run here. */
static bool is_of_an_unbuilt_kind(const json_object *config)
{
    const char *type = dn_json_text(config, "model_type");
    return (type &&
            dn_among("gemma4_assistant|gemma4_unified_assistant|medusa|mlp_speculator", type)) ||
           (dn_is_eagle_config(config) && dn_json_get(config, "kv_lora_rank"));
}

static dunlin_status open_named(dn_checkpoint *draft, dn_options *options, dunlin_error *error)
{
    dn_speculation_options *speculation = &options->speculation;
    if (!speculation->model || !*speculation->model)
        return dn_fail_field(error, "model", "%s",
                             speculation->method == DN_SPECULATE_BY_MODEL
                                 ? "give a method or a model"
                                 : "this method needs a model: a folder or a hub id");
    DN_TRY(open_source(draft, speculation->model, speculation->revision, options, error));
    DN_TRY(dn_config_load(dn_source_folder(draft->source), NULL, &draft->config, error));
    if (is_of_an_unbuilt_kind(draft->config.json)) {
        dn_log(DUNLIN_LOG_WARNING,
               "speculative_config has no effect: Dunlin lacks drafts of the kind of %s, and "
               "guesses by ngram, which gives the same answers",
               speculation->model);
        dn_checkpoint_free(draft);
        *draft = (dn_checkpoint){0};
        *speculation = DN_USUAL_SPECULATION;
    }
    if (speculation->method == DN_SPECULATE_BY_MODEL)
        speculation->method = dn_draft_method(draft->config.json);
    return DUNLIN_OK;
}

dunlin_status dn_draft_find(dn_checkpoint *draft, dn_checkpoint *target, dn_options *options,
                            dunlin_error *error)
{
    /* Whatever is wrong with the model's own config is reported when that is read. */
    dn_json_load_optional(dn_source_folder(target->source), "config.json", &draft->config.json,
                          NULL);
    if (dn_json_get(draft->config.json, "speculators_config"))
        DN_TRY(follow_verifier(draft, target, options, error));
    if (draft->source && is_trained_for_its_target(options->speculation.method))
        return DUNLIN_OK;
    if (!draft->source && dn_is_dflash_config(draft->config.json))
        return dn_fail_field(error, "model",
                             "config.json: this is a DFlash draft; run its target, with the draft "
                             "as speculative_config's model");
    dn_checkpoint_free(draft);
    *draft = (dn_checkpoint){0};
    if (!dn_has_draft(options) || options->speculation.method == DN_SPECULATE_MTP)
        return DUNLIN_OK;
    return as_the_drafts(open_named(draft, options, error), options, error);
}

dunlin_status dn_draft_fetch(dn_checkpoint *draft, const dn_options *options, dunlin_error *error)
{
    unsigned files = options->dummy ? 0 : DN_FILES_DRAFT_WEIGHTS;
    if (options->speculation.method == DN_SPECULATE_DRAFT_MODEL)
        files |= DN_FILES_TEXT;
    return draft->source && files
               ? as_the_drafts(dn_source_fetch(draft->source, files, error), options, error)
               : DUNLIN_OK;
}

static dunlin_status draw(dn_checkpoint *draft, const dn_checkpoint *target,
                          dn_speculation_method method, dunlin_error *error)
{
    dn_blueprint *blueprint = &draft->blueprint;
    const dn_checkpoint *files = draft->source ? draft : target;
    const dn_tensors *tensors = target->blueprint.tensors ? &files->tensors : NULL;
    if (tensors && draft->source)
        DN_TRY(dn_tensors_open_draft(dn_source_folder(draft->source), &draft->tensors, error));
    dn_blueprint_free(blueprint);
    if (method == DN_SPECULATE_MTP)
        DN_TRY(dn_blueprint_draw_prediction(blueprint, &files->config, tensors, &target->blueprint,
                                            error));
    else if (method != DN_SPECULATE_DFLASH && dn_is_dflash_config(files->config.json))
        return dn_fail_field(error, "method",
                             "this is a DFlash draft, so the method must be dflash");
    else if (method == DN_SPECULATE_EAGLE3)
        DN_TRY(dn_blueprint_draw_eagle3(blueprint, &files->config, tensors,
                                        &target->blueprint.model, error));
    else if (dn_draft_method(files->config.json) == DN_SPECULATE_EAGLE3)
        return dn_fail_field(error, "method",
                             "this is an EAGLE draft, so the method must be eagle3");
    else if (method == DN_SPECULATE_DFLASH)
        DN_TRY(dn_blueprint_draw_dflash(blueprint, &files->config, tensors,
                                        &target->blueprint.model, error));
    else
        DN_TRY(dn_blueprint_draw(blueprint, &files->config, tensors, false, error));
    if (dn_is_recurrent(&blueprint->model))
        return dn_fail_field(error, "model",
                             "a draft cannot have recurrent layers, as this %s model does; use the "
                             "method mtp or ngram, or a draft that was trained for the target",
                             blueprint->model_type);
    if (tensors)
        return dn_weights_match(blueprint, &draft->quantization, error);
    dn_quantization_free(&draft->quantization);
    DN_TRY(dn_quantization_read(&draft->quantization, dn_source_folder(files->source),
                                files->config.json, error));
    return dn_weights_assume(blueprint, &draft->quantization, error);
}

dunlin_status dn_draft_draw(dn_checkpoint *draft, const dn_checkpoint *target,
                            const dn_options *options, dunlin_error *error)
{
    return dn_has_draft(options)
               ? as_the_drafts(draw(draft, target, options->speculation.method, error), options,
                               error)
               : DUNLIN_OK;
}

/* The first id with different bytes, or -1. One may have added tokens after the other's last. */
static int32_t first_difference(const dn_tokenizer *a, const dn_tokenizer *b)
{
    size_t shared = dn_min(dn_tokenizer_size(a), dn_tokenizer_size(b));
    for (int32_t token = 0; (size_t)token < shared; token++) {
        size_t length_a, length_b;
        const char *bytes_a = dn_token_bytes(a, token, &length_a);
        const char *bytes_b = dn_token_bytes(b, token, &length_b);
        if (length_a != length_b || memcmp(bytes_a, bytes_b, length_a) != 0)
            return token;
    }
    return -1;
}

/* Models of one family pad their vocabularies differently, so the tokenizers decide if they can. */
static dunlin_status check_vocabulary(const dn_checkpoint *draft, const dn_checkpoint *target,
                                      const dn_tokenizer *targets, dunlin_error *error)
{
    const char *folder = dn_source_folder(draft->source);
    size_t vocab = draft->blueprint.model.vocab, target_vocab = target->blueprint.model.vocab;
    DN_TRY(dn_source_fetch(draft->source, DN_FILES_TEXT, error));
    if (!targets || !dn_has_tokenizer(folder))
        return vocab == target_vocab ? DUNLIN_OK
                                     : dn_fail_field(error, "vocab_size",
                                                     "vocab_size is %zu, but the target's is %zu",
                                                     vocab, target_vocab);
    dn_tokenizer *own;
    DN_TRY(dn_tokenizer_load(folder, &own, error));
    int32_t token = first_difference(own, targets);
    dn_tokenizer_free(own);
    return token < 0 ? DUNLIN_OK
                     : dn_fail_field(error, "model",
                                     "tokenizer.json: the vocabulary differs from the target's at "
                                     "token %d, but a draft model needs the same one",
                                     token);
}

dunlin_status dn_draft_check_vocabulary(const dn_checkpoint *draft, const dn_checkpoint *target,
                                        const dn_tokenizer *tokenizer, const dn_options *options,
                                        dunlin_error *error)
{
    if (!dn_has_draft(options) || options->speculation.method != DN_SPECULATE_DRAFT_MODEL)
        return DUNLIN_OK;
    return as_the_drafts(check_vocabulary(draft, target, tokenizer, error), options, error);
}
