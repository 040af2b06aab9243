#include "executor/cpu/step_rows.h"

#include "executor/cpu/residual.h"
#include "executor/cpu/rope.h"

void dn_step_rows_lay_out(dn_workspace *work, dn_step *shortened, dn_arena *arena)
{
    const dn_model *model = work->model;
    size_t T = work->limits.tokens;
    for (size_t i = 0; i < model->rope_count; i++)
        work->turns[i] = dn_arena_take(arena, T * model->ropes[i].dims, sizeof(float));
    work->runs = dn_arena_take(arena, T, sizeof(dn_page_run));
    if (!shortened)
        return;
    shortened->spans = dn_arena_take(arena, work->limits.spans, sizeof(dn_span));
    shortened->wanted = dn_arena_take(arena, T, sizeof(uint32_t));
}

void dn_step_rows_begin(dn_workspace *work, const dn_step *step)
{
    work->step = step;
    work->tokens = step->token_count;
    dn_low_ranks_take_rows(work->multiplier.low_ranks, step);
    work->run_count = 0;
    for (uint32_t index = 0; index < work->step->span_count; index++) {
        const dn_span *span = &work->step->spans[index];
        for (uint32_t done = 0, tokens; done < span->tokens; done += tokens) {
            uint32_t position = span->first_position + done;
            tokens =
                (uint32_t)dn_min(span->tokens - done, DN_PAGE_TOKENS - position % DN_PAGE_TOKENS);
            /* An encoder's span may go on in the page of the one before. */
            if (work->model->encoding.is_encoder && position % DN_PAGE_TOKENS && work->run_count)
                work->runs[work->run_count - 1].tokens += tokens;
            else
                work->runs[work->run_count++] =
                    (dn_page_run){index, span->first_token + done, tokens, position};
        }
    }
}

static void turn_runs(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const dn_workspace *work = context;
    const uint32_t *coordinates_T3 =
        dn_has_rope_axes(work->model) ? work->step->coordinates_T3 : NULL;
    for (const dn_page_run *run = work->runs + begin; run < work->runs + end; run++)
        for (size_t rope = 0; rope < work->model->rope_count; rope++) {
            const dn_rope *angles = &work->model->ropes[rope];
            size_t table = angles->short_length ? work->step->spans[run->span].rope_table : 0;
            for (size_t i = 0, t = run->first_token; i < run->tokens; i++, t++)
                dn_rope_angles(angles, table, run->first_position + i,
                               coordinates_T3 ? coordinates_T3 + t * DN_ROPE_AXES : NULL,
                               dn_turn(work, rope, t));
        }
}

void dn_step_rows_turn(const dn_workspace *work)
{
    dn_pool_for(work->compute->pool, work->run_count, 1, turn_runs, (void *)work);
}

static void move_rows(const dn_workspace *work, const dn_token_inputs *inputs, size_t to,
                      dn_range from)
{
    size_t D = work->model->width;
    if (to == from.first)
        return;
    memmove(work->residual_TD + to * D, work->residual_TD + from.first * D,
            from.count * D * sizeof(float));
    dn_token_inputs_move(work, inputs, to, from);
}

void dn_step_rows_shorten(dn_workspace *work, const dn_token_inputs *inputs, dn_step *shortened)
{
    const dn_step *step = work->step;
    if (step->wanted_count == step->token_count)
        return;
    dn_gather_residual(work);
    *shortened = (dn_step){.page_count = step->page_count,
                           .spans = shortened->spans,
                           .pages = step->pages,
                           .wanted = shortened->wanted};
    const dn_span *span = step->spans;
    while (shortened->wanted_count < step->wanted_count) {
        uint32_t first = step->wanted[shortened->wanted_count];
        while (first >= span->first_token + span->tokens)
            span++;
        dn_span *rest = &shortened->spans[shortened->span_count++];
        *rest = *span;
        rest->first_token = (uint32_t)shortened->token_count;
        rest->tokens -= first - span->first_token;
        rest->first_position += first - span->first_token;
        move_rows(work, inputs, rest->first_token, (dn_range){first, rest->tokens});
        for (size_t rope = 0; rope < work->model->rope_count; rope++)
            memmove(dn_turn(work, rope, rest->first_token), dn_turn(work, rope, first),
                    rest->tokens * work->model->ropes[rope].dims * sizeof(float));
        shortened->token_count += rest->tokens;
        for (size_t i = shortened->wanted_count;
             i < step->wanted_count && step->wanted[i] < first + rest->tokens; i++)
            shortened->wanted[shortened->wanted_count++] =
                step->wanted[i] - first + rest->first_token;
    }
    dn_step_rows_begin(work, shortened);
}

void dn_step_rows_keep_wanted(dn_workspace *work, const dn_token_inputs *inputs)
{
    dn_gather_residual(work);
    work->tokens = work->step->wanted_count;
    dn_low_ranks_keep_wanted(work->multiplier.low_ranks, work->step);
    for (size_t i = 0; i < work->tokens; i++)
        move_rows(work, inputs, i, (dn_range){work->step->wanted[i], 1});
}
