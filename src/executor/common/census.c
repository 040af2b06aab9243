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

/* The head and the last feed-forward block run only for rows whose logits are wanted. */
static size_t skipped_in_prompts(const dn_model *model)
{
    const dn_layer *layer = &model->layers[model->layer_count - 1];
    const dn_model_block *last = &layer->blocks[layer->block_count - 1];
    size_t F = 0;
    if (last->kind == DN_MLP_BLOCK)
        F = dn_mlp_width(model, &last->mlp.weights);
    if (last->kind == DN_EXPERTS_BLOCK)
        F = dn_mlp_width(model, &last->experts.shared) +
            dn_mlp_width(model, last->experts.experts_E) * last->experts.routing.chosen;
    return (model->vocab + 3 * F) * model->width;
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
