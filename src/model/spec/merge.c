#include "model/spec/operations.h"

/* Returns the width of the joined row. */
static size_t join_rows(const dn_spec_model *spec, const dn_merger *merger, const float *stream_TLD,
                        float *joined, float *row_D)
{
    const dn_model *model = spec->model;
    size_t D = model->width, T = model->encoding.merged, width = merger->averages ? D : T * D;
    memset(joined, 0, width * sizeof *joined);
    for (size_t t = 0; t < T; t++) {
        const float *stream_D = stream_TLD + (t * (model->layer_count + 1) + merger->layer) * D;
        dn_spec_norm(spec, merger->row_norm, stream_D, row_D, D);
        if (merger->averages)
            dn_spec_add(joined, 1 / (float)T, row_D, D);
        else
            memcpy(joined + t * D, row_D, D * sizeof *row_D);
    }
    return width;
}

void dn_spec_merge(const dn_spec_model *spec, const float *stream_TLD, float *state,
                   dn_spec_scratch scratch)
{
    const dn_model *model = spec->model;
    float *joined = dn_spec_row(&scratch), *inner = dn_spec_row(&scratch);
    for (size_t m = 0; m < model->encoding.merger_count; m++) {
        const dn_merger *merger = &model->encoding.mergers[m];
        size_t width = join_rows(spec, merger, stream_TLD, joined, inner);
        for (size_t i = 0; merger->gain && i < width; i++)
            joined[i] = joined[i] * spec->values[merger->gain][i] + spec->values[merger->lift][i];
        dn_spec_norm(spec, merger->norm, joined, joined, width);
        dn_spec_linear(spec, merger->up, joined, inner);
        for (size_t i = 0; i < model->weights[merger->up.matrix].rows.count; i++)
            inner[i] = (float)dn_spec_activate(merger->activation, inner[i], 1);
        dn_spec_linear(spec, merger->down, merger->up.matrix ? inner : joined, state);
        state += model->weights[merger->down.matrix].rows.count;
    }
}
