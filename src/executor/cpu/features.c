#include "executor/cpu/features.h"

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

static void normalize(const dn_workspace *work, float *out, const float *x, const float *weight,
                      size_t count)
{
    work->compute->kernels.rms_norm(out, x, weight, count, work->model->norm_epsilon);
}

static dn_operand feed(const dn_workspace *work, const float *rows, size_t tokens, size_t columns)
{
    dn_operand input = dn_workspace_operand(work, work->input, tokens, columns);
    dn_feed_rows(work, &input, rows, columns, NULL, 0);
    return input;
}

static void project_to_residual(const dn_workspace *work, const dn_linear *linear, dn_operand input)
{
    dn_product product = dn_product_to_rows(linear, input, work->residual_TD, work->model->width);
    dn_multiply_all(&work->multiplier, &product, 1);
}

const float *dn_features_states(const dn_workspace *work, float *taps, size_t tokens)
{
    const dn_features *features = &work->model->features;
    size_t width = features->tap_width, columns = features->tap_count * width;
    for (float *row = taps; row < taps + tokens * columns; row += columns) {
        if (features->all_taps_norm)
            normalize(work, row, row, features->all_taps_norm, columns);
        for (size_t tap = 0; tap < features->tap_count && features->tap_norms[tap]; tap++)
            normalize(work, row + tap * width, row + tap * width, features->tap_norms[tap], width);
    }
    if (!features->mix.matrix.rows)
        return taps;
    project_to_residual(work, &features->mix, feed(work, taps, tokens, columns));
    return work->residual_TD;
}

dn_operand dn_features_join(const dn_workspace *work, float *joined)
{
    const dn_model *model = work->model;
    const dn_features *features = &model->features;
    size_t D = model->width;
    for (size_t t = 0; t < work->tokens; t++) {
        float *x_D = work->residual_TD + t * D, *pair = joined + t * 2 * D;
        const float *state_D = work->step->embeddings + t * D;
        normalize(work, pair, x_D, features->embedding_norm_D, D);
        normalize(work, pair + D, state_D, features->state_norm_D, D);
        memcpy(x_D, features->norm_before_residual ? pair + D : state_D, D * sizeof *x_D);
    }
    dn_operand pairs = feed(work, joined, work->tokens, 2 * D);
    if (!features->projection.matrix.rows)
        return pairs;
    project_to_residual(work, &features->projection, pairs);
    return dn_feed_residual(work, model->layers[0].attention_norm_D);
}

void dn_features_feed_back(const dn_workspace *work, size_t row, float *state_D)
{
    const dn_model *model = work->model;
    const float *y_D = work->residual_TD + row * model->width;
    if (model->features.feeds_back_normed)
        normalize(work, state_D, y_D, model->final_norm_D, model->width);
    else
        memcpy(state_D, y_D, model->width * sizeof *state_D);
}
