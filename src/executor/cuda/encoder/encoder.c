#include "executor/cuda/encoder/encoder.h"

#include "executor/cuda/encoder/arguments.h"
#include "executor/cuda/forward/rows.h"

/* `norming` comes with the rows. */
static void normalize(const dn_cuda_decoder *decoder, dn_norm norm, dn_cuda_norming norming)
{
    norming.weight = dn_cuda_vector(decoder->products, norm.weight);
    norming.bias = dn_cuda_vector(decoder->products, norm.bias);
    norming.epsilon = norm.epsilon;
    dn_cuda_grid grid = {{dn_divide_up(norming.tokens.most, DN_CUDA_NORMED_ROWS)},
                         (size_t)DN_CUDA_NORMED_ROWS * DN_CUDA_WARP,
                         .overlaps = true};
    dn_cuda_launch_named(decoder, "dn_normalize_rows", grid, &norming, sizeof norming);
}

static dn_cuda_input make_operand(const dn_cuda_decoder *decoder, dn_norm norm,
                                  dn_cuda_norming norming)
{
    norming.operand = (dn_cuda_rows){
        decoder->normed, dn_round_up(norming.columns, DN_CUDA_ROW_UNIT), decoder->attended.type};
    normalize(decoder, norm, norming);
    return (dn_cuda_input){norming.operand, norming.columns};
}

dn_cuda_input dn_cuda_run_norm(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                               dn_norm norm)
{
    bool replaces = decoder->model.encoding.norms_replace_stream;
    return make_operand(decoder, norm,
                        (dn_cuda_norming){step->tokens, decoder->stream_TD,
                                          .columns = (uint32_t)decoder->model.width,
                                          .exact = replaces ? decoder->stream_TD : NULL});
}

/* Returns the input of the merger's products. Each half of `projected` holds a stage on the way. */
static dn_cuda_input join_rows(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                               const dn_merger *merger)
{
    uint32_t D = (uint32_t)decoder->model.width, merged = (uint32_t)decoder->model.encoding.merged;
    dn_cuda_norming joined = {step->merged, decoder->stream_TD,
                              .columns = merger->averages ? D : merged * D};
    if (merger->row_norm.weight) {
        normalize(decoder, merger->row_norm,
                  (dn_cuda_norming){step->tokens, decoder->stream_TD, .columns = D,
                                    .exact = decoder->projected});
        joined.from = decoder->projected;
    }
    if (merger->averages || merger->gain) {
        dn_cuda_averaging averaging = {step->merged,
                                       joined.from,
                                       decoder->projected + decoder->limits.tokens * D,
                                       merger->averages ? merged : 1,
                                       joined.columns,
                                       dn_cuda_vector(decoder->products, merger->gain),
                                       dn_cuda_vector(decoder->products, merger->lift)};
        dn_cuda_grid grid = {{step->merged.most}, DN_CUDA_AVERAGING_THREADS, .overlaps = true};
        dn_cuda_launch_named(decoder, "dn_average_rows", grid, &averaging, sizeof averaging);
        joined.from = averaging.to;
    }
    return make_operand(decoder, merger->norm, joined);
}

void dn_cuda_merge(const dn_cuda_decoder *decoder, const dn_cuda_step *step, size_t layer)
{
    const dn_encoding *encoding = &decoder->model.encoding;
    size_t width = dn_state_width(&decoder->model);
    for (size_t i = 0; i < encoding->merger_count; i++) {
        const dn_merger *merger = &encoding->mergers[i];
        if (merger->layer != layer)
            continue;
        dn_cuda_input input = join_rows(decoder, step, merger);
        dn_cuda_output output = {
            dn_cuda_floats(decoder->merged + i * width / encoding->merger_count, width)};
        if (merger->up.matrix)
            dn_cuda_run_mlp(decoder->products, step->merged, &input,
                            &(dn_mlp){.up = merger->up, .down = merger->down}, merger->activation,
                            output);
        else
            dn_cuda_multiply(decoder->products, step->merged, &input, &merger->down, 1, output);
    }
}

void dn_cuda_download_states(const dn_cuda_decoder *decoder, const uint32_t *pick, size_t wanted,
                             float *states)
{
    const dn_model *model = &decoder->model;
    size_t row_bytes = dn_state_width(model) * sizeof *states;
    if (model->encoding.merger_count) {
        dn_cuda_download(decoder->cuda, states, decoder->merged,
                         wanted / model->encoding.merged * row_bytes);
        return;
    }
    normalize(decoder, model->final_norm,
              (dn_cuda_norming){{wanted},
                                decoder->stream_TD,
                                pick,
                                (uint32_t)model->width,
                                .exact = decoder->projected});
    dn_cuda_download(decoder->cuda, states, decoder->projected, wanted * row_bytes);
}
