#include "executor/ranks/worker.h"

#include "executor/ranks/processes.h"

dn_rank_worker dn_rank_worker_for(const dn_executor_setup *setup)
{
    dn_mesh grid = dn_process_grid(setup->device->kind, setup->mesh);
    return (dn_rank_worker){*setup, grid, setup->mesh.replicas / grid.replicas};
}

static size_t width_of(const dn_executor_setup *setup)
{
    return setup->models[DN_TARGET].model->width;
}

size_t dn_tap_floats(const dn_executor_setup *setup)
{
    const dn_model *draft = setup->models[DN_DRAFT].model;
    return draft ? draft->features.tap_count * width_of(setup) : 0;
}

static size_t transfer_count(const dn_rank_worker *worker)
{
    return 2 * worker->held + 1;
}

static void lay_out_buffers(const dn_rank_worker *worker, dn_stage_buffers *placed, dn_arena *arena)
{
    const dn_executor_setup *setup = &worker->setup;
    dn_stream *streams = dn_arena_take(arena, worker->held, sizeof(dn_stream));
    dn_transfer *transfers = dn_arena_take(arena, transfer_count(worker), sizeof(dn_transfer));
    for (size_t i = 0; i < worker->held; i++) {
        size_t T = setup->limits.tokens;
        dn_stream stream = {dn_arena_take(arena, T, width_of(setup) * sizeof(float))};
        stream.taps = dn_arena_take(arena, T, dn_tap_floats(setup) * sizeof(float));
        if (streams)
            streams[i] = stream;
    }
    if (placed)
        *placed = (dn_stage_buffers){.streams = streams, .transfers = transfers};
}

void dn_rank_worker_lay_out(dn_rank_worker *worker, dn_arena *arena)
{
    if (worker->grid.stages == 1)
        return;
    lay_out_buffers(worker, &worker->passing, arena);
    size_t returns = worker->grid.stage == 0 ? worker->grid.stages : 0;
    worker->returns = dn_arena_take(arena, returns, sizeof(dn_stage_buffers));
    for (size_t i = 0; i < returns; i++)
        lay_out_buffers(worker, worker->returns ? &worker->returns[i] : NULL, arena);
}

size_t dn_rank_worker_counterpart(const dn_rank_worker *worker, size_t stages)
{
    const dn_mesh *grid = &worker->grid;
    return dn_mesh_rank(grid, (grid->stage + stages) % grid->stages, grid->replica, grid->slice);
}

static bool is_last_stage(const dn_rank_worker *worker)
{
    return worker->grid.stage + 1 == worker->grid.stages;
}

static bool is_sound(const dn_rank_worker *worker)
{
    return worker->failure.status == DUNLIN_OK;
}

void dn_rank_worker_note(dn_rank_worker *worker, dunlin_status status)
{
    if (status == DUNLIN_OK)
        return;
    worker->failure.status = status;
    dn_error_prefix(&worker->failure, "rank %zu on %s", dn_own_rank(), dn_rank_host(dn_own_rank()));
}

static void post_streams(dn_rank_worker *worker, dn_stage_buffers *buffers, const dn_step *steps,
                         bool outgoing)
{
    size_t peer = dn_rank_worker_counterpart(worker, outgoing ? 1 : worker->grid.stages - 1);
    bool returns = outgoing ? is_last_stage(worker) : worker->grid.stage == 0;
    dn_transfer *next = buffers->transfers;
    buffers->steps = steps;
    for (size_t i = 0; i < worker->held; i++) {
        size_t rows = returns ? steps[i].wanted_count : steps[i].token_count;
        *next++ = (dn_transfer){peer, buffers->streams[i].residual_TD,
                                rows * width_of(&worker->setup) * sizeof(float), outgoing};
        *next++ = (dn_transfer){
            peer, buffers->streams[i].taps,
            steps[i].token_count * dn_tap_floats(&worker->setup) * sizeof(float), outgoing};
    }
    *next =
        outgoing ? dn_outcome_to(peer, &worker->failure) : dn_outcome_from(peer, &buffers->outcome);
    for (size_t i = 0; i < transfer_count(worker); i++) {
        buffers->transfers[i].channel = returns ? DN_CHANNEL_RETURN : DN_CHANNEL_MAIN;
        dn_post(&buffers->transfers[i]);
    }
}

static void await_streams(dn_rank_worker *worker, dn_stage_buffers *buffers)
{
    dn_await(buffers->transfers, transfer_count(worker));
    dn_keep_first_failure(&worker->failure, &buffers->outcome);
    dn_lap(worker->setup.profile, DN_OP_EXCHANGE);
}

static void hand_on(dn_rank_worker *worker, const dn_step *steps)
{
    if (is_sound(worker))
        dn_rank_worker_note(worker, worker->inner->kind->read_stream(worker->inner, worker->ticket,
                                                                     worker->passing.streams,
                                                                     &worker->failure));
    dn_rank_worker_retire(worker);
    if (!is_last_stage(worker))
        dn_send_steps(dn_rank_worker_counterpart(worker, 1), &worker->setup, DN_TARGET, steps,
                      worker->held, worker->grid.stage + 1);
    post_streams(worker, &worker->passing, steps, true);
    await_streams(worker, &worker->passing);
}

void dn_rank_worker_launch(dn_rank_worker *worker, dn_which_model model, const dn_step *steps)
{
    const dn_mesh *grid = &worker->grid;
    bool is_staged = model == DN_TARGET && grid->stages > 1;
    if (grid->stage > 0) {
        post_streams(worker, &worker->passing, steps, false);
        await_streams(worker, &worker->passing);
    } else if (is_staged) {
        /* Early: the last stage must be able to hand its rows over while this one waits to send. */
        post_streams(worker, &worker->returns[worker->launched % grid->stages], steps, false);
    }
    worker->launched += is_staged;
    worker->has_ticket = true;
    worker->model = model;
    if (is_sound(worker))
        dn_rank_worker_note(
            worker, worker->inner->kind->launch(worker->inner, model, steps,
                                                grid->stage > 0 ? worker->passing.streams : NULL,
                                                &worker->ticket, &worker->failure));
    if (is_staged)
        hand_on(worker, steps);
}

void dn_rank_worker_resume(dn_rank_worker *worker)
{
    dn_stage_buffers *returned = &worker->returns[worker->resumed++ % worker->grid.stages];
    await_streams(worker, returned);
    worker->has_ticket = true;
    worker->model = DN_TARGET;
    if (is_sound(worker))
        dn_rank_worker_note(worker, worker->inner->kind->resume(worker->inner, returned->steps,
                                                                returned->streams, &worker->ticket,
                                                                &worker->failure));
}

void dn_rank_worker_read(dn_rank_worker *worker, size_t replica, dn_range rows, float *logits,
                         size_t stride)
{
    if (is_sound(worker))
        dn_rank_worker_note(worker, worker->inner->kind->read_logits(worker->inner, worker->ticket,
                                                                     replica, rows, logits, stride,
                                                                     &worker->failure));
}

void dn_rank_worker_read_states(dn_rank_worker *worker, size_t replica, float *states)
{
    if (is_sound(worker))
        dn_rank_worker_note(worker,
                            worker->inner->kind->read_states(worker->inner, worker->ticket, replica,
                                                             states, &worker->failure));
}

void dn_rank_worker_retire(dn_rank_worker *worker)
{
    if (worker->has_ticket && is_sound(worker))
        dn_rank_worker_note(
            worker, worker->inner->kind->retire(worker->inner, worker->ticket, &worker->failure));
    worker->has_ticket = false;
}

void dn_rank_worker_set_adapter(dn_rank_worker *worker, size_t slot, const dn_adapter *adapter)
{
    if (is_sound(worker))
        dn_rank_worker_note(worker, worker->inner->kind->set_adapter(worker->inner, slot, adapter,
                                                                     &worker->failure));
}

dn_device_limits dn_rank_worker_maintain(dn_rank_worker *worker, const dn_rank_command *command,
                                         dunlin_error *outcome)
{
    const dn_executor_kind *kind = worker->inner->kind;
    dn_device_limits limits = {0, 0};
    if (!is_last_stage(worker))
        dn_send(dn_rank_worker_counterpart(worker, 1), command, sizeof *command);
    *outcome = worker->failure;
    if (command->verb == DN_DISCARD_PAGES && is_sound(worker))
        kind->discard_pages(worker->inner, command->replica, command->range);
    if (command->verb == DN_DISCARD_SLOTS && is_sound(worker))
        kind->discard_slots(worker->inner, command->replica, command->range);
    if (command->verb == DN_MEASURE_DEVICE && is_sound(worker))
        outcome->status = kind->measure(worker->inner, &limits, outcome);
    return limits;
}
