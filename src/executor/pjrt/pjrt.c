/* Steps and draws. Every call only starts work on the devices, but for those that give results. */
#include "executor/pjrt/pjrt.h"

#include "base/clock.h"
#include "executor/pjrt/device.h"
#include "executor/pjrt/measure.h"
#include "executor/pjrt/state.h"

#include <assert.h>
#include <math.h>

static dunlin_status attach(const dn_device_request *request, dn_device **device,
                            dunlin_error *error)
{
    DN_TRY(dn_pjrt_attach(request, device, error));
    (*device)->kind = &dn_pjrt_executor;
    return DUNLIN_OK;
}

static dn_launched_step *step_of(const dn_pjrt_state *self, dn_ticket ticket)
{
    dn_launched_step *step = self->steps;
    while (step->ticket != ticket) {
        step++;
        assert(step < self->steps + self->most_steps);
    }
    return step;
}

/* All of a draft's time is drafting, which the engine counts. */
static dunlin_status timed(const dn_pjrt_state *self, const dn_launched_step *step,
                           dunlin_status status)
{
    dn_lap(step->model == DN_TARGET ? self->setup.profile : NULL, DN_OP_DEVICE);
    return status;
}

/* A replica's first device has whole what leaves the model. */
static dn_pjrt_buffer **array_of(const dn_pjrt_state *self, size_t replica, dn_array array)
{
    return dn_array_on(&self->arrays, replica * self->setup.mesh.slices, array);
}

static dn_pjrt_buffer *take(const dn_pjrt_state *self, size_t replica, dn_array array)
{
    dn_pjrt_buffer **place = array_of(self, replica, array), *buffer = *place;
    *place = NULL;
    return buffer;
}

static size_t padded_rows(const dn_pjrt_state *self, const dn_launched_step *step)
{
    return dn_graph_rows(self->graph, self->tokens.sizes[step->bucket]);
}

static size_t most_wanted(const dn_pjrt_state *self, const dn_launched_step *step)
{
    size_t wanted = 0;
    for (size_t replica = 0; replica < self->setup.mesh.replicas; replica++)
        wanted = dn_max(wanted, step->replicas[replica].wanted);
    return wanted;
}

/* The step keeps them, so that later ones may start before they are read. */
static void take_states(const dn_pjrt_state *self, dn_launched_step *step, size_t rows)
{
    step->state_rows = rows;
    for (size_t replica = 0; replica < self->setup.mesh.replicas; replica++)
        step->replicas[replica].states = take(self, replica, DN_ARRAY_FINAL_STATES);
}

/* Only about as many rows as are wanted, which may be one of each text. */
static dunlin_status start_states(dn_pjrt_state *self, dn_launched_step *step, dunlin_error *error)
{
    size_t bucket = dn_bucket_for(&self->rows, most_wanted(self, step));
    DN_TRY(dn_arrays_run(&self->arrays, &self->models[DN_TARGET].head[bucket], NULL, error));
    take_states(self, step, self->rows.sizes[bucket]);
    return DUNLIN_OK;
}

static dunlin_status await_devices(const dn_pjrt_state *self, dn_pjrt_event **done,
                                   dunlin_error *error)
{
    dunlin_status status = DUNLIN_OK;
    for (size_t device = 0; device < self->client.device_count; device++) {
        dunlin_status own =
            dn_pjrt_await(&self->client, &done[device], status == DUNLIN_OK ? error : NULL);
        status = status == DUNLIN_OK ? own : status;
    }
    return status;
}

static dunlin_status start_step(dn_pjrt_state *self, dn_which_model model,
                                const dn_built_pass *passes, const dn_step *steps,
                                const dn_stream *streams, dn_ticket *ticket, dunlin_error *error)
{
    dn_launched_step *step = step_of(self, 0);
    size_t replicas = self->setup.mesh.replicas, tokens = 0;
    for (size_t replica = 0; replica < replicas; replica++) {
        step->replicas[replica].tokens = steps[replica].token_count;
        step->replicas[replica].wanted = steps[replica].wanted_count;
        tokens = dn_max(tokens, steps[replica].token_count);
    }
    *ticket = step->ticket = ++self->last_ticket;
    step->model = model;
    step->bucket = dn_bucket_for(&self->tokens, tokens);
    DN_TRY(dn_graph_put_steps(self->graph, model, self->tokens.sizes[step->bucket], steps, streams,
                              dn_arrays_uploader(&self->arrays), error));
    step->started_calls = 0;
    if (dn_merges_rows(dn_pjrt_target(self)))
        return DUNLIN_OK;
    DN_TRY(dn_arrays_run(&self->arrays, &passes[step->bucket], step->done, error));
    bool ends_model = self->setup.mesh.stages == 1 || passes == self->resume;
    if (ends_model && dn_gives_states(self->setup.models[model].model))
        DN_TRY(start_states(self, step, error));
    for (size_t replica = 0; replica < replicas; replica++) {
        step->replicas[replica].residual = take(self, replica, DN_ARRAY_LEAVING_RESIDUAL);
        step->replicas[replica].taps = take(self, replica, DN_ARRAY_LEAVING_TAPS);
    }
    return timed(self, step, DUNLIN_OK);
}

static dunlin_status launch(dn_executor *executor, dn_which_model model, const dn_step *steps,
                            const dn_stream *entering, dn_ticket *ticket, dunlin_error *error)
{
    dn_pjrt_state *self = (dn_pjrt_state *)executor;
    const dn_built_pass *passes = self->models[model].forward;
    for (size_t replica = 0; replica < self->setup.mesh.replicas; replica++)
        if (steps[replica].token_count && steps[replica].context_only)
            passes = self->context;
    return start_step(self, model, passes, steps, entering, ticket, error);
}

static dunlin_status resume(dn_executor *executor, const dn_step *steps, const dn_stream *returned,
                            dn_ticket *ticket, dunlin_error *error)
{
    dn_pjrt_state *self = (dn_pjrt_state *)executor;
    return start_step(self, DN_TARGET, self->resume, steps, returned, ticket, error);
}

/* A device runs programs in the order in which they came, so a tower that was queued whole would
 * hold up its decoder's next step. It goes a layer at a time, and at least one. */
static dunlin_status advance(dn_executor *executor, dn_ticket ticket, double seconds, bool *done,
                             dunlin_error *error)
{
    dn_pjrt_state *self = (dn_pjrt_state *)executor;
    const dn_model *model = dn_pjrt_target(self);
    dn_launched_step *step = step_of(self, ticket);
    const dn_built_pass *built = &self->models[DN_TARGET].forward[step->bucket];
    *done = !dn_merges_rows(model) || step->started_calls == built->pass.call_count;
    for (double deadline = dn_now() + seconds; !*done;) {
        dn_pjrt_event **events = isfinite(seconds) ? step->done : NULL;
        DN_TRY(dn_arrays_call(&self->arrays, built, step->started_calls++, events, error));
        DN_TRY(await_devices(self, step->done, error));
        *done = step->started_calls == built->pass.call_count;
        if (*done)
            take_states(self, step, padded_rows(self, step) / model->encoding.merged);
        if (dn_now() >= deadline)
            break;
    }
    return DUNLIN_OK;
}

/* Has all replicas make the logits of the window that `row` lies in, unless they are there. */
static dunlin_status show_window(dn_pjrt_state *self, const dn_launched_step *step, size_t row,
                                 dunlin_error *error)
{
    size_t first_row = row - row % self->base.window_rows, wanted = most_wanted(self, step);
    if (self->window.ticket == step->ticket && self->window.first_row == first_row)
        return DUNLIN_OK;
    self->window.ticket = step->ticket;
    self->window.first_row = first_row;
    self->window.bucket =
        dn_bucket_for(&self->rows, dn_min(wanted - first_row, self->base.window_rows));
    DN_TRY(dn_graph_put_window(self->graph, first_row, dn_arrays_uploader(&self->arrays), error));
    return dn_arrays_run(&self->arrays, &self->models[step->model].head[self->window.bucket], NULL,
                         error);
}

static dunlin_status start_draws(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 const dn_draw *draws, size_t count, dunlin_error *error)
{
    dn_pjrt_state *self = (dn_pjrt_state *)executor;
    const dn_launched_step *step = step_of(self, ticket);
    DN_TRY(show_window(self, step, draws->row, error));
    dunlin_status status = dn_device_sampler_start(
        &self->samplers[replica], &self->models[step->model].windows[self->window.bucket],
        *array_of(self, replica, DN_ARRAY_LOGITS), self->window.first_row, draws, count,
        array_of(self, replica, DN_ARRAY_DRAWN + step->model), error);
    return timed(self, step, status);
}

static dunlin_status finish_draws(dn_executor *executor, dn_ticket ticket, size_t replica,
                                  dn_drawn *results, dunlin_error *error)
{
    const dn_pjrt_state *self = (dn_pjrt_state *)executor;
    return timed(self, step_of(self, ticket),
                 dn_device_sampler_finish(&self->samplers[replica], results, error));
}

static dunlin_status read_logits(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 dn_range rows, float *logits, size_t stride, dunlin_error *error)
{
    dn_pjrt_state *self = (dn_pjrt_state *)executor;
    const dn_launched_step *step = step_of(self, ticket);
    DN_TRY(show_window(self, step, rows.first, error));
    dn_window_shape shape = self->models[step->model].windows[self->window.bucket].shape;
    DN_TRY(dn_pjrt_download(&self->client, *array_of(self, replica, DN_ARRAY_LOGITS),
                            DN_SHAPE(DN_HLO_F32, shape.rows, shape.columns), self->staging, error));
    const float *first = self->staging + (rows.first - self->window.first_row) * shape.columns;
    for (size_t row = 0; row < rows.count; row++)
        memcpy(logits + row * stride, first + row * shape.columns, shape.columns * sizeof *logits);
    return DUNLIN_OK;
}

static dunlin_status read_rows(const dn_pjrt_state *self, dn_pjrt_buffer *buffer, size_t padded,
                               size_t rows, size_t width, float *out, dunlin_error *error)
{
    if (!rows || !width)
        return DUNLIN_OK;
    DN_TRY(dn_pjrt_download(&self->client, buffer, DN_SHAPE(DN_HLO_F32, padded, width),
                            self->staging, error));
    memcpy(out, self->staging, rows * width * sizeof *out);
    return DUNLIN_OK;
}

static dunlin_status read_states(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 float *states, dunlin_error *error)
{
    const dn_pjrt_state *self = (dn_pjrt_state *)executor;
    const dn_model *model = dn_pjrt_target(self);
    const dn_launched_step *step = step_of(self, ticket);
    DN_TRY(advance(executor, ticket, INFINITY, &(bool){false}, error));
    size_t rows = step->replicas[replica].wanted / dn_max(model->encoding.merged, 1);
    return timed(self, step,
                 read_rows(self, step->replicas[replica].states, step->state_rows, rows,
                           dn_state_width(model), states, error));
}

static dunlin_status read_stream(dn_executor *executor, dn_ticket ticket, const dn_stream *leaving,
                                 dunlin_error *error)
{
    const dn_pjrt_state *self = (dn_pjrt_state *)executor;
    const dn_launched_step *step = step_of(self, ticket);
    const dn_mesh *mesh = &self->setup.mesh;
    for (size_t i = 0; i < mesh->replicas; i++) {
        size_t tokens = step->replicas[i].tokens, padded = padded_rows(self, step);
        DN_TRY(read_rows(self, step->replicas[i].residual, padded,
                         mesh->stage + 1 == mesh->stages ? step->replicas[i].wanted : tokens,
                         dn_pjrt_target(self)->width, leaving[i].residual_TD, error));
        DN_TRY(read_rows(self, step->replicas[i].taps, padded, tokens, dn_pjrt_tap_floats(self),
                         leaving[i].taps, error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_pjrt_end_step(const dn_pjrt_state *self, dn_launched_step *step,
                               dunlin_error *error)
{
    dunlin_status status = await_devices(self, step->done, error);
    for (size_t replica = 0; replica < self->setup.mesh.replicas; replica++) {
        dn_pjrt_drop(&self->client, &step->replicas[replica].residual);
        dn_pjrt_drop(&self->client, &step->replicas[replica].taps);
        dn_pjrt_drop(&self->client, &step->replicas[replica].states);
    }
    step->ticket = 0;
    return status;
}

static dunlin_status retire(dn_executor *executor, dn_ticket ticket, dunlin_error *error)
{
    const dn_pjrt_state *self = (dn_pjrt_state *)executor;
    dn_launched_step *step = step_of(self, ticket);
    return timed(self, step, dn_pjrt_end_step(self, step, error));
}

/* Waits for each block, so that the device never holds a second copy of an adapter. */
static dunlin_status set_adapter(dn_executor *executor, size_t slot, const dn_adapter *adapter,
                                 dunlin_error *error)
{
    dn_pjrt_state *self = (dn_pjrt_state *)executor;
    size_t blocks = dn_graph_assign_slot(self->graph, slot, adapter);
    for (size_t call = 0; call < self->adapter.pass.call_count; call++)
        for (size_t block = 0; block < blocks; block++) {
            dn_pjrt_event *done[DN_PJRT_MAX_DEVICES] = {0};
            DN_TRY(dn_graph_put_block(self->graph, slot, adapter, block, call,
                                      dn_arrays_uploader(&self->arrays), error));
            DN_TRY(dn_arrays_call(&self->arrays, &self->adapter, call, done, error));
            DN_TRY(await_devices(self, done, error));
        }
    return DUNLIN_OK;
}

static dunlin_status measure(dn_executor *executor, dn_device_limits *limits, dunlin_error *error)
{
    return dn_pjrt_measure(&((dn_pjrt_state *)executor)->programs, limits, error);
}

const dn_executor_kind dn_pjrt_executor = {
    .holds_stage = true,
    .attach = attach,
    .detach = dn_pjrt_detach,
    .plan = dn_pjrt_plan,
    .open = dn_pjrt_open,
    .close = dn_pjrt_close,
    .launch = launch,
    .start_draws = start_draws,
    .finish_draws = finish_draws,
    .read_logits = read_logits,
    .read_states = read_states,
    .advance = advance,
    .read_stream = read_stream,
    .resume = resume,
    .retire = retire,
    .set_adapter = set_adapter,
    .measure = measure,
};
