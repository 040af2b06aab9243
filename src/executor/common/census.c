#include "executor/common/census.h"

static size_t parameters_of(const dn_weight *weight)
{
    return weight->rows.count * weight->columns.count;
}

void dn_tally_format(dn_format_tally *formats, const dn_weight *weight, const dn_weight_form *form)
{
    bool is_end = weight->role == DN_WEIGHT_EMBEDDING || weight->role == DN_WEIGHT_HEAD;
    if (is_end || dn_is_vector(weight) || weight->role == DN_WEIGHT_ROUTER)
        return;
    size_t i = 0;
    while (formats->names[i] && strcmp(formats->names[i], form->format) != 0)
        i++;
    formats->names[i] = form->format;
    formats->parameters[i] += parameters_of(weight);
    if (formats->parameters[i] > formats->parameters[formats->commonest])
        formats->commonest = i;
}

const char *dn_commonest_format(const dn_format_tally *formats)
{
    return formats->names[formats->commonest];
}

static size_t matrix_parameters(const dn_model *model, dn_linear linear)
{
    return parameters_of(&model->weights[linear.matrix]);
}

/* What a token meets in a block that neither writes a cache nor keeps a state. */
static size_t skippable_parameters(const dn_model *model, const dn_model_block *block)
{
    size_t per_width = 3 * model->width;
    if (block->kind == DN_MLP_BLOCK)
        return per_width * dn_mlp_width(model, &block->mlp.weights);
    if (block->kind == DN_EXPERTS_BLOCK)
        return per_width *
               (dn_mlp_width(model, &block->experts.shared) +
                dn_mlp_width(model, block->experts.experts_E) * block->experts.routing.chosen);
    if (block->kind == DN_TOKEN_INPUT_BLOCK)
        return 3 * matrix_parameters(model, block->token_input.gate);
    if (dn_borrows_cache(block))
        return 2 * matrix_parameters(model, block->attention.query);
    return 0;
}

/* The head, and all after the last block that writes a cache, run only for wanted rows. */
static size_t skipped_in_prompts(const dn_model *model)
{
    size_t skipped = model->vocab * model->width;
    for (size_t i = model->layer_count; i-- > 0;) {
        const dn_layer *layer = &model->layers[i];
        for (size_t b = 0; b < layer->block_count; b++)
            skipped += skippable_parameters(model, &layer->blocks[b]);
        const dn_model_block *cached = dn_cached_block(layer);
        if (!cached || !skippable_parameters(model, cached))
            break;
    }
    return skipped;
}

dunlin_status dn_take_census(const dn_model *model, const dn_conversion *conversion,
                             dn_census *census, dunlin_error *error)
{
    *census = (dn_census){.skipped_in_prompts = skipped_in_prompts(model)};
    dn_format_tally formats = {0};
    for (size_t id = 1; id < model->weight_count; id++) {
        const dn_weight *weight = &model->weights[id];
        census->parameters[weight->part] += parameters_of(weight);
        dn_weight_part part;
        dunlin_status status =
            dn_weight_open(weight->source, weight->rows, weight->columns, conversion, &part, error);
        if (status == DUNLIN_OK)
            dn_tally_format(&formats, weight, &part.form);
        dn_weight_close(&part);
        DN_TRY(status);
    }
    census->format = dn_commonest_format(&formats);
    return DUNLIN_OK;
}
