#include "executor/cpu/drafts/features.h"

#include "executor/cpu/residual.h"

void dn_features_tap(const dn_workspace *target, const dn_features *features, size_t layer,
                     float *taps)
{
    size_t D = features->tap_width;
    for (size_t tap = 0; tap < features->tap_count; tap++) {
        if (features->tap_layers[tap] != layer)
            continue;
        dn_gather_residual(target);
        for (size_t t = 0; t < target->tokens; t++)
            memcpy(taps + (t * features->tap_count + tap) * D, target->residual_TD + t * D,
                   D * sizeof *taps);
    }
}

static dn_operand feed(const dn_workspace *work, const float *rows, size_t tokens, size_t columns)
{
    dn_operand input = dn_workspace_operand(work, work->input, tokens, columns);
    dn_feed_rows(work, &input, rows, columns, DN_NO_NORM);
    return input;
}

static void project_to_residual(const dn_workspace *work, dn_linear linear, dn_operand input)
{
    dn_product product =
        dn_linear_to_rows(work, linear, input, work->residual_TD, work->model->width);
    dn_multiply_all(&work->multiplier, &product, 1);
}

const float *dn_features_states(const dn_workspace *work, float *taps, size_t tokens)
{
    const dn_features *features = &work->model->features;
    size_t width = features->tap_width, columns = features->tap_count * width;
    for (float *row = taps; row < taps + tokens * columns; row += columns) {
        if (features->all_taps_norm.weight)
            dn_normalize(work, features->all_taps_norm, row, row, columns);
        for (size_t tap = 0; tap < features->tap_count && features->tap_norms[tap].weight; tap++)
            dn_normalize(work, features->tap_norms[tap], row + tap * width, row + tap * width,
                         width);
    }
    if (!features->mix.matrix)
        return taps;
    project_to_residual(work, features->mix, feed(work, taps, tokens, columns));
    return work->residual_TD;
}

dn_operand dn_features_join(const dn_workspace *work, const dn_join_block *block, float *joined)
{
    size_t D = work->model->width;
    for (size_t t = 0; t < work->tokens; t++) {
        float *x_D = work->residual_TD + t * D, *pair = joined + t * 2 * D;
        const float *state_D = work->step->embeddings + t * D;
        dn_normalize(work, block->embedding_norm, pair, x_D, D);
        dn_normalize(work, block->state_norm, pair + D, state_D, D);
        memcpy(x_D, block->norm_before_residual ? pair + D : state_D, D * sizeof *x_D);
    }
    dn_operand pairs = feed(work, joined, work->tokens, 2 * D);
    if (block->projection.matrix)
        project_to_residual(work, block->projection, pairs);
    return pairs;
}

void dn_features_feed_back(const dn_workspace *work, size_t row, float *state_D)
{
    const dn_model *model = work->model;
    const float *y_D = work->residual_TD + row * model->width;
    if (model->features.feeds_back_normed)
        dn_normalize(work, model->final_norm, state_D, y_D, model->width);
    else
        memcpy(state_D, y_D, model->width * sizeof *state_D);
}
