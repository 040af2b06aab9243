#include "executor/cuda/forward/features.h"

#include "executor/cuda/forward/rows.h"

void dn_cuda_tap(const dn_cuda_decoder *target, const dn_cuda_step *step, size_t layer)
{
    const dn_features *reader = target->reader;
    for (size_t tap = 0; reader && tap < reader->tap_count; tap++)
        if (reader->tap_layers[tap] == layer)
            dn_cuda_move_rows(target, step->tokens,
                              (dn_cuda_moving){
                                  .from = target->stream_TD,
                                  .to = target->taps + tap * reader->tap_width,
                                  .to_stride = (uint32_t)(reader->tap_count * reader->tap_width),
                              });
}

static void normalize_in_place(const dn_cuda_decoder *draft, dn_cuda_tokens tokens,
                               dn_cuda_input input)
{
    if (input.norm.weight)
        dn_cuda_normalize(draft->products, tokens, &input, input.rows);
}

static void move_states(const dn_cuda_decoder *draft, const dn_cuda_step *step, const char *kernel,
                        float *rows_TD)
{
    dn_cuda_states states = draft->states;
    states.batch = step->batch;
    states.rows_TD = rows_TD;
    dn_cuda_launch_named(draft, kernel, dn_cuda_row_grid(draft, step->tokens), &states,
                         sizeof states);
}

void dn_cuda_keep_states(const dn_cuda_decoder *draft, const dn_cuda_step *step)
{
    const dn_features *features = &draft->model.features;
    size_t width = features->tap_width, columns = features->tap_count * width;
    float *taps = draft->target->taps;
    dn_cuda_input all = {dn_cuda_floats(taps, columns), columns};
    normalize_in_place(draft, step->tokens,
                       (dn_cuda_input){all.rows, columns, features->all_taps_norm});
    for (size_t tap = 0; tap < features->tap_count; tap++)
        normalize_in_place(draft, step->tokens,
                           (dn_cuda_input){dn_cuda_floats(taps + tap * width, columns), width,
                                           features->tap_norms[tap]});
    if (features->mix.matrix)
        dn_cuda_multiply(draft->products, step->tokens, &all, &features->mix, 1,
                         (dn_cuda_output){dn_cuda_floats(draft->joined, draft->model.width)});
    move_states(draft, step, "dn_keep_states", features->mix.matrix ? draft->joined : taps);
}

dn_cuda_input dn_cuda_join(const dn_cuda_decoder *draft, const dn_cuda_step *step,
                           const dn_join_block *join)
{
    size_t D = draft->model.width;
    dn_cuda_input embedding = dn_cuda_stream_under(draft, join->embedding_norm);
    dn_cuda_input state = dn_cuda_stream_under(draft, join->state_norm);
    dn_cuda_input pair = {dn_cuda_floats(draft->joined, 2 * D), 2 * D};
    dn_cuda_normalize(draft->products, step->tokens, &embedding, pair.rows);
    move_states(draft, step, "dn_gather_states", draft->stream_TD);
    dn_cuda_normalize(draft->products, step->tokens, &state,
                      dn_cuda_floats(draft->joined + D, 2 * D));
    if (join->projection.matrix)
        dn_cuda_multiply(draft->products, step->tokens, &pair, &join->projection, 1,
                         (dn_cuda_output){dn_cuda_stream(draft)});
    else if (join->norm_before_residual)
        normalize_in_place(draft, step->tokens, state);
    return pair;
}

dn_cuda_input dn_cuda_context_rows(const dn_cuda_decoder *draft, const dn_cuda_step *step)
{
    dn_cuda_input state = dn_cuda_stream_under(draft, draft->model.features.context_norm);
    dn_cuda_input normed = {{draft->joined, state.columns, draft->attended.type}, state.columns};
    move_states(draft, step, "dn_gather_states", draft->stream_TD);
    dn_cuda_normalize(draft->products, step->tokens, &state, normed.rows);
    return normed;
}

void dn_cuda_feed_back(const dn_cuda_decoder *draft, const dn_cuda_step *step)
{
    const dn_model *model = &draft->model;
    dn_cuda_moving moving = {.pick = step->wanted_rows,
                             .put = step->feedback_slots,
                             .from = draft->stream_TD,
                             .to = draft->states.fed_back};
    if (model->features.feeds_back_normed) {
        dn_cuda_input output = dn_cuda_stream_under(draft, model->final_norm);
        dn_cuda_normalize(draft->products, step->tokens, &output,
                          dn_cuda_floats(draft->joined, model->width));
        moving.from = draft->joined;
    }
    dn_cuda_move_rows(draft, step->wanted, moving);
}
