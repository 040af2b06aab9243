#include "executor/cpu/encoder/encoder.h"

#include "executor/cpu/attention/heads.h"
#include "executor/cpu/residual.h"
#include "executor/cpu/step_rows.h"

#include <math.h>

/* Of a thread with AVX2. On a faster one, more pieces fill the time. */
static const double MULTIPLY_ADDS_PER_SECOND = 4e10;

static dn_needs find_needs(const dn_model *model, size_t *query_floats)
{
    dn_needs needs = {.input = dn_max(model->width, dn_embedding_width(model))};
    for (const dn_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++)
        for (size_t i = 0; i < layer->block_count; i++) {
            const dn_model_block *block = &layer->blocks[i];
            dn_residual_need(&needs, &block->branch);
            if (block->kind == DN_MLP_BLOCK)
                dn_need(&needs.hidden, dn_mlp_width(model, &block->mlp.weights));
            if (block->kind != DN_ATTENTION_BLOCK)
                continue;
            dn_heads_need(&needs, &block->attention);
            dn_need(query_floats, dn_query_floats(&block->attention));
        }
    needs.thread_row = model->width;
    return needs;
}

void dn_encoder_lay_out(dn_encoder *encoder, const dn_packed_model *model, dn_step_limits limits,
                        const dn_cache_plan *cache, char *pages, dn_arena *arena)
{
    const dn_model *shard = &model->shard;
    dn_encoder_rows *rows = &encoder->rows;
    dn_workspace *work = &rows->work;
    *work = (dn_workspace){model, shard, &model->compute, limits};
    size_t query_floats = 0;
    dn_needs needs = find_needs(shard, &query_floats);

    dn_attender_lay_out(&work->attender, work->compute, needs.key_dim, needs.value_dim,
                        limits.spans, arena);
    dn_step_rows_lay_out(work, NULL, arena);
    dn_residual_lay_out(work, &(dn_needs){0}, arena);
    rows->caches = dn_cache_lay_out(shard, work->compute, cache, pages, arena);
    /* With an odd number of blocks, the rows of one head spread over the sets of a cache. */
    rows->heads_stride = (dn_divide_up(query_floats, DN_BLOCK) | 1) * DN_BLOCK;
    rows->heads = dn_arena_take(arena, limits.tokens, rows->heads_stride * sizeof(float));
    dn_chunk_runners_lay_out(&encoder->runners, work, &needs, arena);
    dn_mergers_lay_out(&encoder->mergers, work, arena);
    encoder->task_count = dn_list_encoder_tasks(shard, NULL);
    encoder->tasks = dn_arena_take(arena, encoder->task_count, sizeof *encoder->tasks);
    dn_list_encoder_tasks(shard, encoder->tasks);
}

void dn_encoder_begin(dn_encoder *encoder, const dn_step *step)
{
    dn_step_rows_begin(&encoder->rows.work, step);
    encoder->done_tasks = step->token_count ? 0 : encoder->task_count;
    encoder->done_items = 0;
}

/* Takes up to `most` of the items that some tasks have. */
static dn_range take_items(dn_encoder *encoder, size_t tasks, size_t items, double most)
{
    size_t left = items - encoder->done_items;
    dn_range taken = {encoder->done_items, most < (double)left ? (size_t)most : left};
    encoder->done_items = taken.count < left ? taken.first + taken.count : 0;
    encoder->done_tasks += taken.count < left ? 0 : tasks;
    return taken;
}

/* The same number for each thread, and at least one. */
static double items_within(const dn_encoder *encoder, double seconds, size_t multiply_adds)
{
    double each = floor(seconds * MULTIPLY_ADDS_PER_SECOND / ((double)multiply_adds + 1));
    return fmax(each, 1) * (double)encoder->rows.work.compute->threads;
}

static void run_rows(dn_encoder *encoder, const dn_encoder_task *tasks, double seconds)
{
    size_t count = 0, multiply_adds = 0, chunks = dn_chunk_count(&encoder->rows);
    while (encoder->done_tasks + count < encoder->task_count && dn_is_rowwise(&tasks[count]))
        multiply_adds += tasks[count++].multiply_adds;
    multiply_adds *= encoder->rows.work.tokens / dn_max(chunks, 1);
    dn_range piece =
        take_items(encoder, count, chunks, items_within(encoder, seconds, multiply_adds));
    dn_run_chunks(&encoder->runners, &encoder->rows, piece, tasks, count);
}

static void attend(dn_encoder *encoder, const dn_encoder_task *task, double seconds)
{
    const dn_encoder_rows *rows = &encoder->rows;
    const dn_workspace *work = &rows->work;
    /* In tiles of one, an operand of floats is plain rows. Each output replaces its query. */
    dn_operand outputs =
        dn_operand_tiled(rows->heads, work->tokens, rows->heads_stride, DN_FEED_F32, 1);
    dn_attention attention =
        dn_heads_attention(work, &task->block->attention, &rows->caches[task->index], rows->heads,
                           rows->heads_stride, &outputs);
    if (encoder->done_items == 0)
        encoder->attention = dn_attention_cut(&work->attender, &attention);
    double most = items_within(encoder, seconds, encoder->attention.most_multiply_adds);
    dn_attend_items(&work->attender, &attention,
                    take_items(encoder, 1, encoder->attention.count, most));
    dn_lap(work->compute->profile, DN_OP_ATTENTION);
}

static void merge(dn_encoder *encoder, const dn_encoder_task *task)
{
    const dn_workspace *work = &encoder->rows.work;
    size_t states = work->tokens / work->model->encoding.merged;
    dn_merge(&encoder->mergers, task->index, work->residual_TD,
             take_items(encoder, 1, states, DN_STATES_AT_ONCE));
}

static void keep_wanted(dn_encoder *encoder)
{
    dn_encoder_rows *rows = &encoder->rows;
    const dn_step *step = rows->work.step;
    dn_step_rows_keep_wanted(&rows->work, &(dn_token_inputs){0});
    for (size_t i = 0; i < step->wanted_count; i++)
        if (step->wanted[i] != i)
            memcpy(rows->heads + i * rows->heads_stride,
                   rows->heads + step->wanted[i] * rows->heads_stride,
                   rows->heads_stride * sizeof(float));
    rows->work.run_count = 0;
    encoder->done_tasks++;
}

bool dn_encoder_advance(dn_encoder *encoder, double seconds)
{
    double deadline = dn_now() + seconds;
    while (encoder->done_tasks < encoder->task_count) {
        const dn_encoder_task *task = &encoder->tasks[encoder->done_tasks];
        if (dn_is_rowwise(task))
            run_rows(encoder, task, seconds);
        else if (task->verb == DN_ATTEND_HEADS)
            attend(encoder, task, seconds);
        else if (task->verb == DN_MERGE_ROWS)
            merge(encoder, task);
        else
            keep_wanted(encoder);
        seconds = deadline - dn_now();
        if (seconds <= 0)
            break;
    }
    return encoder->done_tasks == encoder->task_count;
}

void dn_encoder_read_states(dn_encoder *encoder, float *states)
{
    const dn_workspace *work = &encoder->rows.work;
    const dn_encoding *encoding = &work->model->encoding;
    dn_encoder_advance(encoder, INFINITY);
    if (!encoding->merger_count)
        dn_read_final_rows(work, work->tokens, states);
    else if (work->tokens)
        memcpy(states, encoder->mergers.states,
               work->tokens / encoding->merged * dn_state_width(work->model) * sizeof *states);
}
