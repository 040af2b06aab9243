#include "api/check/shrink/shrink.h"

#include <math.h>

/* Neighbours differ, and each cuts off a good part of values that spread by 1. */
static const dn_bounds BOUNDS[] = {{-0.9F, 1.2F, -1, 0.6F}, {-1.4F, 0.5F, -0.4F, 0.9F}};

static void note_form(dn_shrinking *b, const dn_weight_form *form)
{
    const dn_coding *coding = &form->coding;
    const size_t traits[] = {form->is_coded,      form->type,           coding->codes,
                             coding->scales,      coding->group,        coding->has_zeros,
                             coding->centre,      form->rounding.type,  form->rounding.group,
                             form->order != NULL, form->rotated,        coding->has_multiples,
                             coding->bits,        coding->has_minimums, coding->has_spans};
    for (size_t i = 0; i < DN_COUNT(traits); i++)
        dn_note_trait(b, traits[i]);
}

/* The embedding and each block then add about as much to the stream, so none hides another's fault.
 * Logits spread by about 1. */
static dn_weight_recipe recipe_for(const dn_shrinking *b, dn_weight_id like, dn_shrunk_shape size)
{
    const dn_model *pattern = b->pattern->model;
    const dn_weight *weight = &pattern->weights[like];
    dn_weight_recipe recipe = {size.rows, size.columns, .spread = 1 / sqrtf((float)size.columns)};
    if (dn_is_vector(weight))
        recipe.spread = 0.15F;
    if (weight->role == DN_WEIGHT_NORM)
        recipe.mean = 1;
    if (weight->role == DN_WEIGHT_DOWN)
        recipe.spread /= 2;
    if (like == pattern->embedding && like != pattern->head)
        recipe.spread = 0.4F;
    if (size.spread != 0) {
        recipe.mean = size.mean;
        recipe.spread = size.spread;
    }
    recipe.seed = dn_mix(b->out->model.weight_count + (b->out->spec.target ? UINT32_MAX : 0));
    return recipe;
}

static dn_weight_id make_weight(dn_shrinking *b, dn_weight_id like, const dn_weight_form *form,
                                dn_shrunk_shape size)
{
    dn_miniature *out = b->out;
    dn_weight_recipe recipe = recipe_for(b, like, size);
    recipe.like = form;
    size_t id = out->model.weight_count++;
    b->status = dn_random_weight_make(&out->made[id], recipe, b->error);
    out->values[id] = out->made[id].values_RC;
    out->weights[id] = b->pattern->model->weights[like];
    out->weights[id].rows = (dn_range){0, size.rows};
    out->weights[id].columns = (dn_range){0, size.columns};
    out->weights[id].axis = size.axis;
    if (out->weights[id].bounds)
        out->weights[id].bounds = &BOUNDS[id % DN_COUNT(BOUNDS)];
    out->weights[id].source = &out->made[id].source;
    return (dn_weight_id)id;
}

void dn_shrink(dn_shrinking *b, dn_weight_id *id, dn_shrunk_shape size)
{
    dn_note_trait(b, *id ? size.rows * size.columns : 0);
    if (!*id || b->status != DUNLIN_OK)
        return;
    const dn_weight *like = &b->pattern->model->weights[*id];
    dn_note_trait(b, like->bounds != NULL);
    dn_weight_part part;
    b->status = dn_weight_open(like->source, like->rows, like->columns, &b->pattern->conversion,
                               &part, b->error);
    if (b->status == DUNLIN_OK && b->is_rehearsal)
        note_form(b, &part.form);
    else if (b->status == DUNLIN_OK)
        *id = make_weight(b, *id, &part.form, size);
    dn_weight_close(&part);
}

void dn_shrink_linear(dn_shrinking *b, dn_linear *linear, dn_shrunk_shape size)
{
    dn_shrink(b, &linear->matrix, size);
    dn_shrink(b, &linear->bias, (dn_shrunk_shape){size.rows, 1, size.axis});
}

void dn_shrink_norm(dn_shrinking *b, dn_norm *norm, size_t count)
{
    dn_shrink(b, &norm->weight, dn_uncut(count, 1));
    dn_shrink(b, &norm->bias, dn_uncut(count, 1));
}

void dn_shrink_about(dn_shrinking *b, dn_weight_id *id, dn_shrunk_shape size, float mean,
                     float spread)
{
    size.mean = mean;
    size.spread = spread;
    dn_shrink(b, id, size);
}
