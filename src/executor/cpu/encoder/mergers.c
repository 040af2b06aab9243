#include "executor/cpu/encoder/mergers.h"

static size_t joined_width(const dn_model *model, const dn_merger *merger)
{
    return merger->averages ? model->width : model->encoding.merged * model->width;
}

void dn_mergers_lay_out(dn_mergers *mergers, const dn_workspace *all_rows, dn_arena *arena)
{
    const dn_model *model = all_rows->model;
    const dn_encoding *encoding = &model->encoding;
    if (!encoding->merger_count)
        return;
    size_t states = all_rows->limits.tokens / encoding->merged;
    dn_needs needs = {.product_tokens = dn_min(states, DN_STATES_AT_ONCE)};
    for (size_t i = 0; i < encoding->merger_count; i++) {
        dn_need(&needs.input, joined_width(model, &encoding->mergers[i]));
        dn_need(&needs.hidden, model->weights[encoding->mergers[i].up.matrix].rows.count);
    }
    needs.projected = needs.thread_row = needs.input;
    mergers->work = (dn_workspace){
        all_rows->packed, model, all_rows->compute, {.tokens = needs.product_tokens}};
    dn_workspace_lay_out(&mergers->work, &needs, dn_max(needs.input, needs.hidden), arena);
    mergers->states = dn_arena_take(arena, states, dn_state_width(model) * sizeof(float));
}

typedef struct {
    const dn_workspace *work;
    const dn_merger *merger;
    const float *rows_TD;
} joining;

/* An item is a state, whose rows become one in `projected`. */
static void join_rows(void *context, size_t thread, size_t begin, size_t end)
{
    const joining *job = context;
    const dn_workspace *work = job->work;
    const dn_merger *merger = job->merger;
    size_t D = work->model->width, merged = work->model->encoding.merged;
    size_t width = joined_width(work->model, merger);
    const float *gain = dn_packed_vector(work->packed, merger->gain);
    const float *lift = dn_packed_vector(work->packed, merger->lift);
    for (size_t state = begin; state < end; state++) {
        float *joined = memset(work->projected + state * width, 0, width * sizeof(float));
        for (size_t i = 0; i < merged; i++) {
            const float *x_D = job->rows_TD + (state * merged + i) * D;
            if (merger->row_norm.weight) {
                dn_normalize(work, merger->row_norm, dn_thread_row(work, thread), x_D, D);
                x_D = dn_thread_row(work, thread);
            }
            work->compute->kernels.blend(joined + (merger->averages ? 0 : i * D), 1, x_D,
                                         merger->averages ? 1 / (float)merged : 1, D);
        }
        for (size_t i = 0; gain && i < width; i++)
            joined[i] = joined[i] * gain[i] + lift[i];
    }
}

void dn_merge(const dn_mergers *mergers, size_t index, const float *residual_TD, dn_range states)
{
    const dn_workspace *work = &mergers->work;
    const dn_model *model = work->model;
    const dn_merger *merger = &model->encoding.mergers[index];
    const float *rows_TD = residual_TD + states.first * model->encoding.merged * model->width;
    dn_pool_for(work->compute->pool, states.count, 1, join_rows, &(joining){work, merger, rows_TD});
    size_t width = joined_width(model, merger), stride = dn_state_width(model);
    dn_operand input = dn_workspace_operand(work, work->input, states.count, width);
    dn_feed_rows(work, &input, work->projected, width, merger->norm);
    if (merger->up.matrix) {
        dn_product up = dn_gated_product(work, &(dn_mlp){.up = merger->up}, merger->activation,
                                         input, work->hidden);
        dn_multiply_all(&work->multiplier, &up, 1);
        input = up.output;
    }
    float *out = mergers->states + states.first * stride;
    dn_product down = dn_linear_to_rows(
        work, merger->down, input, out + index * (stride / model->encoding.merger_count), stride);
    dn_multiply_all(&work->multiplier, &down, 1);
    dn_lap(work->compute->profile, DN_OP_HEAD);
}
