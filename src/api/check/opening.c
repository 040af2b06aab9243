#include "api/check/opening.h"

#include "api/check/rig.h"
#include "base/buffer.h"
#include "base/log.h"
#include "base/words.h"

#include <stdlib.h>

/* Past a page's edge, and with the other sequences still one step. */
enum { LENGTH = DN_PAGE_TOKENS + 6 };

static void list_once(dn_buffer *list, const char *word)
{
    if (word && !(list->data && dn_is_listed(list->data, word)))
        dn_buffer_printf(list, "%s%s", list->length ? ", " : "", word);
}

static const char *block_name(const dn_model_block *block)
{
    static const char *const names[] = {
        [DN_JOIN_BLOCK] = "join",
        [DN_ATTENTION_BLOCK] = "full_attention",
        [DN_LATENT_BLOCK] = "latent_attention",
        [DN_MLP_BLOCK] = "mlp",
        [DN_EXPERTS_BLOCK] = "experts",
        [DN_DELTA_BLOCK] = "linear_attention",
        [DN_TOKEN_INPUT_BLOCK] = "per_layer_input",
        [DN_SCALE_BLOCK] = "scale",
        [DN_ADDEND_BLOCK] = "addend",
    };
    bool has_window = block->kind == DN_ATTENTION_BLOCK && block->attention.window;
    return has_window ? "sliding_attention" : names[block->kind];
}

static dunlin_status refuse_logits(const dn_trial *trial, dn_difference difference,
                                   dunlin_error *error)
{
    dn_buffer blocks = {0}, formats = {0};
    const dn_miniature *miniature = trial->models[difference.model];
    const dn_model *model = &miniature->model;
    for (const dn_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++)
        for (size_t i = 0; i < layer->block_count; i++)
            list_once(&blocks, block_name(&layer->blocks[i]));
    for (size_t id = 1; id < model->weight_count; id++)
        list_once(&formats,
                  dn_is_vector(&model->weights[id]) ? NULL : miniature->made[id].form.format);
    dunlin_status status =
        blocks.failed || formats.failed
            ? dn_fail_memory(error)
            : dn_fail(error, DUNLIN_ERROR_NUMERIC,
                      "the logits of %s are off by %.2g, where %.2g is allowed (blocks: %s; "
                      "weights: %s; cache: %s)",
                      difference.place, difference.largest, trial->tolerance, blocks.data,
                      formats.data, dn_float_name(miniature->setup.kv_type));
    dn_buffer_free(&blocks);
    dn_buffer_free(&formats);
    return status;
}

static dunlin_status judge(dn_rig *rig, dn_answer *found, dunlin_error *error)
{
    const dn_trial *trial = rig->trial;
    if (!found)
        return dn_fail_memory(error);
    DN_TRY(dn_rig_answer(rig, (dn_batching){true, trial->step_tokens}, found, error));
    dn_difference difference = dn_answers_differ(trial, trial->specified, found);
    dn_log(DUNLIN_LOG_DEBUG, "opening check: logits are off by %.2g, where %.2g is allowed",
           difference.largest, trial->tolerance);
    if (difference.largest > trial->tolerance)
        return refuse_logits(trial, difference, error);
    if (rig->wrong_draw)
        return dn_fail(error, DUNLIN_ERROR_NUMERIC, "%s is wrong", rig->wrong_draw);
    return DUNLIN_OK;
}

static dunlin_status run(const dn_trial *trial, dn_device *device, dunlin_error *error)
{
    dn_answer *found = dn_answers_create(trial);
    dn_rig rig;
    dunlin_status status = dn_rig_open(&rig, trial, device, false, error);
    if (status == DUNLIN_OK)
        status = judge(&rig, found, error);
    dn_rig_close(&rig);
    free(found);
    return status;
}

dunlin_status dn_opening_check(dn_device *device, const dn_executor_setup *setup,
                               dunlin_error *error)
{
    dn_trial trial;
    dunlin_status status = dn_trial_prepare(&trial, setup, LENGTH, error);
    if (status == DUNLIN_OK)
        status = run(&trial, device, error);
    dn_trial_free(&trial);
    if (status == DUNLIN_ERROR_NUMERIC)
        dn_error_prefix(error,
                        "%s failed its opening check (`dunlin check --device %s` tells more)",
                        device->description, device->name);
    return status;
}
