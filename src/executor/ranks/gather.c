#include "executor/ranks/gather.h"

#include "executor/ranks/follower.h"

void dn_gatherer_lay_out(dn_gatherer *gatherer, const dn_rank_worker *worker, size_t window_rows,
                         dn_arena *arena)
{
    const dn_executor_setup *setup = &worker->setup;
    gatherer->window_rows = window_rows;
    gatherer->stride = dn_round_up(dn_widest_logits(setup), DN_BLOCK);
    gatherer->windows = dn_arena_take(arena, worker->grid.replicas, sizeof(dn_logit_window));
    if (worker->grid.slices * worker->grid.replicas == 1)
        return;
    dn_sampler_lay_out(&gatherer->sampler, &gatherer->kernels, setup->threads,
                       setup->models[DN_TARGET].model->vocab, arena);
    gatherer->slice = dn_arena_take(arena, window_rows, gatherer->stride * sizeof(float));
    for (size_t i = !dn_gathers_own(worker); i < worker->grid.replicas; i++) {
        float *logits = dn_arena_take(arena, window_rows, gatherer->stride * sizeof(float));
        if (gatherer->windows)
            gatherer->windows[i].logits = logits;
    }
}

static size_t slices_of(const dn_rank_worker *worker, dn_which_model model)
{
    return model == DN_DRAFT ? 1 : worker->grid.slices;
}

void dn_gatherer_start(dn_gatherer *gatherer, const dn_rank_worker *worker, dn_which_model model,
                       size_t replica, size_t wanted, const dn_draw *draws, size_t count)
{
    dn_logit_window *window = &gatherer->windows[replica];
    size_t first = draws->row - draws->row % gatherer->window_rows;
    window->draws = draws;
    window->draw_count = count;
    if (window->rows.count && window->rows.first == first)
        return;
    window->model = model;
    window->rows = (dn_range){first, dn_min(gatherer->window_rows, wanted - first)};
    window->is_owed = true;
    dn_rank_command command = {DN_SEND_LOGITS, .range = window->rows};
    for (size_t slice = replica == 0; slice < slices_of(worker, model); slice++)
        dn_send(dn_mesh_rank(&worker->grid, 0, replica, slice), &command, sizeof command);
}

static void collect(dn_gatherer *gatherer, dn_rank_worker *worker, size_t replica)
{
    dn_logit_window *window = &gatherer->windows[replica];
    if (!window->is_owed)
        return;
    window->is_owed = false;
    if (replica == 0)
        dn_rank_worker_read(worker, 0, window->rows, window->logits, gatherer->stride);
    for (size_t slice = replica == 0; slice < slices_of(worker, window->model); slice++) {
        size_t peer = dn_mesh_rank(&worker->grid, 0, replica, slice);
        dn_range vocab = dn_logits_of_slice(worker, window->model, slice);
        dunlin_error outcome;
        dn_transfer reply[] = {
            dn_from_rank(peer, gatherer->slice, window->rows.count * vocab.count * sizeof(float)),
            dn_outcome_from(peer, &outcome)};
        dn_exchange(reply, DN_COUNT(reply));
        dn_keep_first_failure(&worker->failure, &outcome);
        for (size_t row = 0; row < window->rows.count; row++)
            memcpy(window->logits + row * gatherer->stride + vocab.first,
                   gatherer->slice + row * vocab.count, vocab.count * sizeof(float));
        dn_lap(worker->setup.profile, DN_OP_EXCHANGE);
    }
}

void dn_gatherer_finish(dn_gatherer *gatherer, dn_rank_worker *worker, size_t replica,
                        dn_drawn *results)
{
    const dn_logit_window *window = &gatherer->windows[replica];
    const dn_model *model = worker->setup.models[window->model].model;
    collect(gatherer, worker, replica);
    dn_logit_rows rows = {window->logits, gatherer->stride, window->rows.first,
                          dn_min(model->vocab, worker->setup.models[DN_TARGET].model->vocab),
                          model->token_V};
    if (worker->failure.status == DUNLIN_OK)
        dn_sampler_draw(&gatherer->sampler, worker->setup.pool, rows, window->draws,
                        window->draw_count, results);
}

void dn_gatherer_reset(dn_gatherer *gatherer, dn_rank_worker *worker)
{
    for (size_t replica = 0; replica < worker->grid.replicas; replica++) {
        collect(gatherer, worker, replica);
        gatherer->windows[replica].rows.count = 0;
    }
}
