/* Steps and draws. Every call only starts work on the devices, but for those that give results. */
#include "executor/pjrt/pjrt.h"

#include "executor/pjrt/device.h"
#include "executor/pjrt/measure.h"
#include "executor/pjrt/state.h"

#include <assert.h>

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
    DN_TRY(dn_arrays_run(&self->arrays, &passes[step->bucket], step->done, error));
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

/* Has all replicas make the logits of the window that `row` lies in, unless they are there. */
static dunlin_status show_window(dn_pjrt_state *self, const dn_launched_step *step, size_t row,
                                 dunlin_error *error)
{
    size_t first_row = row - row % self->base.window_rows, wanted = 0;
    if (self->window.ticket == step->ticket && self->window.first_row == first_row)
        return DUNLIN_OK;
    for (size_t replica = 0; replica < self->setup.mesh.replicas; replica++)
        wanted = dn_max(wanted, step->replicas[replica].wanted);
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

static dunlin_status read_rows(const dn_pjrt_state *self, const dn_launched_step *step,
                               dn_pjrt_buffer *buffer, size_t rows, size_t width, float *out,
                               dunlin_error *error)
{
    if (!rows || !width)
        return DUNLIN_OK;
    size_t padded = dn_graph_rows(self->graph, self->tokens.sizes[step->bucket]);
    DN_TRY(dn_pjrt_download(&self->client, buffer, DN_SHAPE(DN_HLO_F32, padded, width),
                            self->staging, error));
    memcpy(out, self->staging, rows * width * sizeof *out);
    return DUNLIN_OK;
}

static dunlin_status read_stream(dn_executor *executor, dn_ticket ticket, const dn_stream *leaving,
                                 dunlin_error *error)
{
    const dn_pjrt_state *self = (dn_pjrt_state *)executor;
    const dn_launched_step *step = step_of(self, ticket);
    const dn_mesh *mesh = &self->setup.mesh;
    for (size_t i = 0; i < mesh->replicas; i++) {
        size_t tokens = step->replicas[i].tokens;
        DN_TRY(read_rows(self, step, step->replicas[i].residual,
                         mesh->stage + 1 == mesh->stages ? step->replicas[i].wanted : tokens,
                         self->setup.models[DN_TARGET].model->width, leaving[i].residual_TD,
                         error));
        DN_TRY(read_rows(self, step, step->replicas[i].taps, tokens, dn_pjrt_tap_floats(self),
                         leaving[i].taps, error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_pjrt_end_step(const dn_pjrt_state *self, dn_launched_step *step,
                               dunlin_error *error)
{
    dunlin_status status = DUNLIN_OK;
    for (size_t device = 0; device < self->client.device_count; device++) {
        dunlin_status own =
            dn_pjrt_await(&self->client, &step->done[device], status == DUNLIN_OK ? error : NULL);
        status = status == DUNLIN_OK ? own : status;
    }
    for (size_t replica = 0; replica < self->setup.mesh.replicas; replica++) {
        dn_pjrt_drop(&self->client, &step->replicas[replica].residual);
        dn_pjrt_drop(&self->client, &step->replicas[replica].taps);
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
    .read_stream = read_stream,
    .resume = resume,
    .retire = retire,
    .measure = measure,
};
