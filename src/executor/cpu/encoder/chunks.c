#include "executor/cpu/encoder/chunks.h"

#include "executor/cpu/attention/heads.h"
#include "executor/cpu/embedding.h"
#include "executor/cpu/residual.h"
#include "executor/cpu/step_rows.h"

enum { CHUNK_ROWS = 192 }; /* at most, before its ends move to those of pages */

typedef struct dn_chunk_runner {
    dn_workspace work;
    dn_step step;
    dn_compute compute;
    dn_profile profile;
    float *heads;
} runner;

static void lay_out_runner(runner *placed, const dn_workspace *all_rows, size_t threads,
                           dn_needs needs, dn_arena *arena)
{
    runner measured, *self = placed ? placed : &measured;
    size_t rows = dn_min(all_rows->limits.tokens, threads * CHUNK_ROWS + DN_PAGE_TOKENS);
    *self = (runner){
        .work = {all_rows->packed, all_rows->model, &self->compute, {.tokens = rows}},
        .compute = *all_rows->compute,
    };
    self->compute.threads = threads;
    self->compute.pool = threads > 1 ? self->compute.pool : NULL;
    needs.product_tokens = rows;
    dn_workspace_lay_out(&self->work, &needs, dn_max(needs.input, needs.hidden), arena);
    dn_residual_lay_out(&self->work, &needs, arena);
    self->work.runs = dn_arena_take(arena, rows, sizeof(dn_page_run));
}

void dn_chunk_runners_lay_out(dn_chunk_runners *runners, const dn_workspace *all_rows,
                              const dn_needs *needs, dn_arena *arena)
{
    size_t threads = all_rows->compute->threads;
    runners->shared = dn_arena_take(arena, 1, sizeof(runner));
    lay_out_runner(runners->shared, all_rows, threads, *needs, arena);
    if (all_rows->limits.tokens <= threads * CHUNK_ROWS)
        return;
    runners->by_thread = dn_arena_take(arena, threads, sizeof(runner));
    for (size_t i = 0; i < threads; i++) {
        runner *own = runners->by_thread ? &runners->by_thread[i] : NULL;
        lay_out_runner(own, all_rows, 1, *needs, arena);
        if (own && i > 0)
            own->compute.profile = &own->profile;
    }
}

size_t dn_chunk_count(const dn_encoder_rows *rows)
{
    size_t tokens = rows->work.tokens, threads = rows->work.compute->threads;
    if (tokens <= threads * CHUNK_ROWS)
        return tokens > 0;
    return dn_round_up(dn_divide_up(tokens, CHUNK_ROWS), threads);
}

typedef struct {
    const dn_chunk_runners *runners;
    const dn_encoder_rows *rows;
    size_t first_chunk, chunk_count;
    const dn_encoder_task *tasks;
    size_t task_count;
} job;

/* Where a chunk starts. */
typedef struct {
    size_t row, run;
} edge;

/* A step that pauses gives each thread one chunk at a time. Such a *round* has the same number of
 * pages for each, so that none waits for another. */
static size_t even_start(const dn_workspace *work, size_t chunk, size_t chunk_count)
{
    size_t threads = dn_min(work->compute->threads, chunk_count), rounds = chunk_count / threads;
    size_t bounds[2];
    for (size_t i = 0; i < 2; i++)
        bounds[i] = dn_min(dn_round_up(dn_divide_up(work->tokens * (chunk / threads + i), rounds),
                                       threads * DN_PAGE_TOKENS),
                           work->tokens);
    return bounds[0] + (bounds[1] - bounds[0]) * (chunk % threads) / threads;
}

/* One thread fills a page, so chunks start at the run that is nearest to their even share. */
static edge edge_of(const job *all, size_t chunk)
{
    const dn_workspace *work = &all->rows->work;
    size_t row = even_start(work, chunk, all->chunk_count), low = 0, high = work->run_count;
    if (!work->run_count || row == work->tokens)
        return (edge){row, work->run_count};
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (work->runs[middle].first_token + DN_PAGE_TOKENS / 2 <= row)
            low = middle + 1;
        else
            high = middle;
    }
    return (edge){low < work->run_count ? work->runs[low].first_token : work->tokens, low};
}

/* Makes the chunk's rows look like a whole step's. */
static void take_chunk(runner *self, const job *all, size_t chunk)
{
    const dn_workspace *whole = &all->rows->work;
    const dn_model *model = whole->model;
    dn_workspace *work = &self->work;
    edge start = edge_of(all, chunk), end = edge_of(all, chunk + 1);
    dn_step *step = &self->step;
    *step = *whole->step;
    if (step->token_T)
        step->token_T += start.row;
    if (step->embeddings)
        step->embeddings += start.row * dn_embedding_width(model);
    if (step->coordinates_T3)
        step->coordinates_T3 += start.row * DN_ROPE_AXES;
    if (step->lookups_TL)
        step->lookups_TL += start.row * model->encoding.lookup_count;
    work->step = step;
    work->tokens = end.row - start.row;
    work->residual_TD = whole->residual_TD + start.row * model->width;
    for (size_t rope = 0; rope < model->rope_count; rope++)
        work->turns[rope] = dn_turn(whole, rope, start.row);
    work->run_count = end.run - start.run;
    for (size_t i = 0; i < work->run_count; i++) {
        work->runs[i] = whole->runs[start.run + i];
        work->runs[i].first_token -= (uint32_t)start.row;
    }
    self->heads = all->rows->heads + start.row * all->rows->heads_stride;
}

static void add_heads(const runner *self, const dn_model_block *block, size_t stride)
{
    const dn_workspace *work = &self->work;
    const dn_attention_block *heads = &block->attention;
    dn_operand attended =
        dn_workspace_operand(work, work->hidden, work->tokens, heads->heads * heads->head_dim);
    dn_feed_rows(work, &attended, self->heads, stride, DN_NO_NORM);
    dn_add_to_residual(work, &block->branch, heads->output, attended, DN_OP_OUTPUT);
}

static void run_task(const runner *self, const dn_encoder_rows *rows, const dn_encoder_task *task)
{
    const dn_workspace *work = &self->work;
    switch (task->verb) {
    case DN_EMBED_ROWS:
        dn_step_rows_turn(work);
        dn_embed(work);
        break;
    case DN_NORMALIZE_ROWS:
        dn_normalize_residual(work, task->norm, work->residual_TD);
        break;
    case DN_PROJECT_HEADS:
        dn_heads_prepare(work, &task->block->attention, &rows->caches[task->index],
                         dn_feed_residual(work, task->norm), self->heads, rows->heads_stride);
        break;
    case DN_ADD_HEADS:
        add_heads(self, task->block, rows->heads_stride);
        break;
    case DN_ADD_MLP:
        dn_add_mlp_to_residual(work, task->block, dn_feed_residual(work, task->norm));
        break;
    case DN_ATTEND_HEADS:
    case DN_MERGE_ROWS:
    case DN_KEEP_WANTED_ROWS:
        break;
    }
}

static void run_chunk(runner *self, const job *all, size_t chunk)
{
    take_chunk(self, all, chunk);
    for (size_t i = 0; i < all->task_count; i++)
        run_task(self, all->rows, &all->tasks[i]);
}

static void run_own_chunks(void *context, size_t thread, size_t begin, size_t end)
{
    const job *all = context;
    for (size_t i = begin; i < end; i++)
        run_chunk(&all->runners->by_thread[thread], all, all->first_chunk + i);
}

/* The time is the first thread's, and the work is that of all. */
static void gather_work(const dn_chunk_runners *runners, const dn_compute *compute)
{
    for (size_t i = 1; compute->profile && i < compute->threads; i++)
        for (size_t op = 0; op < DN_OPERATIONS; op++) {
            dn_effort *own = &runners->by_thread[i].profile.totals[op];
            compute->profile->totals[op].bytes += own->bytes;
            compute->profile->totals[op].flops += own->flops;
            *own = (dn_effort){0};
        }
}

void dn_run_chunks(const dn_chunk_runners *runners, const dn_encoder_rows *rows, dn_range chunks,
                   const dn_encoder_task *tasks, size_t task_count)
{
    job all = {runners, rows, chunks.first, dn_chunk_count(rows), tasks, task_count};
    if (all.chunk_count == 1) {
        run_chunk(runners->shared, &all, 0);
    } else if (chunks.count) {
        dn_pool_for(rows->work.compute->pool, chunks.count, 1, run_own_chunks, &all);
        gather_work(runners, rows->work.compute);
    }
}
