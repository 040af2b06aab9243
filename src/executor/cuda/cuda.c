#include "executor/cuda/cuda.h"

#include "base/clock.h"
#include "executor/cuda/encoder/encoder.h"
#include "executor/cuda/forward/loading.h"
#include "executor/cuda/sampling/sampler.h"
#include "executor/cuda/steps.h"

#include <math.h>
#include <stdlib.h>

/* A window has a row for each sequence if it can, so that the head's weights are read once. */
enum { WINDOW_UNIT = 48, SMALLEST_WINDOW = 2 * WINDOW_UNIT, LARGEST_WINDOW = 11 * WINDOW_UNIT };

/* A ticket is a model and one of its flights. */
typedef struct {
    dn_executor base;
    dn_cuda_context *cuda;
    dn_profile *profile;
    dn_cuda_steps models[DN_MODELS];
    size_t model_count;
    size_t vocabularies[DN_MODELS]; /* that are drawn from */
    dn_cuda_sampler *sampler;
    float *read_logits; /* pinned, from their first reading on */
    size_t read_bytes;
} cuda_executor;

static dunlin_status attach(const dn_device_request *request, dn_device **device,
                            dunlin_error *error)
{
    DN_TRY(dn_cuda_attach(request, device, error));
    (*device)->kind = &dn_cuda_executor;
    return DUNLIN_OK;
}

static dunlin_status as_the_models(dunlin_status status, size_t which, dunlin_error *error)
{
    if (status != DUNLIN_OK && which == DN_DRAFT)
        dn_error_prefix(error, "speculative_config");
    return status;
}

static size_t window_rows_for(dn_step_limits limits)
{
    size_t rows = dn_min(dn_max(limits.spans, SMALLEST_WINDOW), LARGEST_WINDOW);
    return dn_round_up(dn_min(rows, limits.tokens), WINDOW_UNIT);
}

/* Close it also after a failure. */
static dunlin_status create(const dn_executor_setup *setup, cuda_executor **created,
                            dunlin_error *error)
{
    cuda_executor *self = *created = calloc(1, sizeof *self);
    if (!self)
        return dn_fail_memory(error);
    dn_cuda_steps *target = &self->models[DN_TARGET];
    self->base = (dn_executor){&dn_cuda_executor, window_rows_for(setup->limits),
                               .runs_ahead = dn_mesh_size(&setup->mesh) == 1};
    self->profile = setup->profile;
    self->model_count =
        setup->models[DN_DRAFT].model && dn_holds_draft(&setup->mesh) ? DN_MODELS : 1;
    for (size_t i = 0; i < self->model_count; i++) {
        DN_TRY(as_the_models(dn_cuda_decoder_plan(&self->models[i].decoder, setup,
                                                  i == DN_DRAFT ? &target->decoder : NULL,
                                                  self->base.window_rows, error),
                             i, error));
        self->vocabularies[i] =
            dn_min(self->models[i].decoder.model.vocab, target->decoder.model.vocab);
    }
    if (self->model_count > DN_DRAFT && target->decoder.reader)
        target->reading_draft = &self->models[DN_DRAFT].decoder;
    return DUNLIN_OK;
}

static void close_executor(dn_executor *executor)
{
    cuda_executor *self = (cuda_executor *)executor;
    if (!self)
        return;
    dn_cuda_sampler_close(self->sampler);
    for (size_t i = self->model_count; i-- > 0;)
        dn_cuda_decoder_free(&self->models[i].decoder);
    dn_cuda_close(self->cuda);
    free(self);
}

static bool has_head(const cuda_executor *self)
{
    return self->models[DN_TARGET].decoder.model.head != 0;
}

static dn_footprint footprint_of(const cuda_executor *self)
{
    const dn_cuda_decoder *target = &self->models[DN_TARGET].decoder;
    dn_footprint footprint = {
        .work_bytes = has_head(self) ? dn_cuda_sampler_bytes(self->base.window_rows,
                                                             self->vocabularies[DN_TARGET])
                                     : 0,
        .kernels = "cuda",
        .feed = dn_float_name(target->attended.type),
    };
    for (dn_weight_id id = 1; id < target->model.weight_count; id++)
        footprint.part_bytes[target->model.weights[id].part] +=
            dn_cuda_bytes_of(target->products, id);
    for (size_t i = 0; i < self->model_count; i++) {
        const dn_cuda_decoder *decoder = &self->models[i].decoder;
        footprint.weight_bytes[i] = dn_cuda_weight_bytes(decoder->products);
        footprint.work_bytes = dn_size_sum(footprint.work_bytes, decoder->work_bytes);
        footprint.page_bytes = dn_size_sum(footprint.page_bytes, decoder->page_bytes);
        footprint.slot_bytes += decoder->slot_floats * sizeof(float);
        footprint.token_bytes[i] = decoder->token_bytes;
    }
    return footprint;
}

static dunlin_status plan(const dn_executor_setup *setup, dn_footprint *footprint,
                          dunlin_error *error)
{
    cuda_executor *self;
    dunlin_status status = create(setup, &self, error);
    if (status == DUNLIN_OK)
        *footprint = footprint_of(self);
    close_executor((dn_executor *)self);
    return status;
}

static dunlin_status open_executor(const dn_executor_setup *setup, dn_executor **executor,
                                   dunlin_error *error)
{
    cuda_executor *self;
    dunlin_status status = create(setup, &self, error);
    *executor = (dn_executor *)self;
    DN_TRY(status);
    DN_TRY(dn_cuda_open((const dn_cuda_device *)setup->device, &self->cuda, error));
    if (has_head(self))
        DN_TRY(dn_cuda_sampler_open(self->cuda, self->base.window_rows,
                                    self->vocabularies[DN_TARGET], &self->sampler, error));
    for (size_t i = 0; i < self->model_count; i++) {
        DN_TRY(as_the_models(
            dn_cuda_decoder_load(&self->models[i].decoder, setup, self->cuda, error), i, error));
        dn_cuda_steps_open(&self->models[i]);
    }
    return dn_cuda_wait(self->cuda, NULL, error);
}

static dn_ticket ticket_of(const cuda_executor *self, dn_which_model which)
{
    return self->models[which].flight * DN_MODELS + which;
}

static dn_cuda_steps *steps_of(cuda_executor *self, dn_ticket ticket)
{
    return &self->models[ticket % DN_MODELS];
}

static dn_cuda_flight *flight_of(cuda_executor *self, dn_ticket ticket)
{
    return &steps_of(self, ticket)->flights[ticket / DN_MODELS];
}

/* All of a draft's time is its caller's to count. */
static dunlin_status timed(const cuda_executor *self, dn_ticket ticket, dunlin_status status)
{
    dn_lap(ticket % DN_MODELS == DN_TARGET ? self->profile : NULL, DN_OP_DEVICE);
    return status;
}

/* Ranks that meet must fail in the same call, or some would wait for one that has stopped. So they
 * compare notes in `launch` and `read_stream`, and keep quiet in `resume` and `retire`. */
static const dn_cuda_crossing *crossing_of(cuda_executor *self, dn_ticket ticket)
{
    return steps_of(self, ticket)->decoder.crossing;
}

static dunlin_status joint_status(cuda_executor *self, dn_ticket ticket, dunlin_error *error)
{
    const dn_cuda_crossing *crossing = crossing_of(self, ticket);
    return timed(self, ticket,
                 crossing ? dn_cuda_crossing_status(crossing, error)
                          : dn_cuda_status(self->cuda, error));
}

static dunlin_status lone_status(cuda_executor *self, dn_ticket ticket, dunlin_error *error)
{
    return timed(self, ticket,
                 crossing_of(self, ticket) ? DUNLIN_OK : dn_cuda_status(self->cuda, error));
}

static dunlin_status launch(dn_executor *executor, dn_which_model which, const dn_step *step,
                            const dn_stream *entering, dn_ticket *ticket, dunlin_error *error)
{
    cuda_executor *self = (cuda_executor *)executor;
    dn_cuda_steps_launch(&self->models[which], step, entering);
    *ticket = ticket_of(self, which);
    return joint_status(self, *ticket, error);
}

static dunlin_status start_draws(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 const dn_draw *draws, size_t count, dunlin_error *error)
{
    (void)replica;
    cuda_executor *self = (cuda_executor *)executor;
    dn_cuda_steps *steps = steps_of(self, ticket);
    const dn_cuda_decoder *decoder = &steps->decoder;
    dn_cuda_steps_open_window(steps, draws->row);
    dn_cuda_logits logits = {
        .values = decoder->logits,
        .stride = decoder->logit_stride,
        .vocabulary = self->vocabularies[ticket % DN_MODELS],
        .first_row = steps->window,
        .token_of = decoder->token_V,
        .drawn = decoder->drawn,
    };
    return dn_cuda_start_draws(self->sampler, &logits, draws, count, error);
}

static dunlin_status finish_draws(dn_executor *executor, dn_ticket ticket, size_t replica,
                                  dn_drawn *results, dunlin_error *error)
{
    (void)replica;
    cuda_executor *self = (cuda_executor *)executor;
    flight_of(self, ticket)->is_running = false;
    return timed(self, ticket, dn_cuda_finish_draws(self->sampler, results, error));
}

static dunlin_status wait_for_all(cuda_executor *self, dn_ticket ticket, dunlin_error *error)
{
    flight_of(self, ticket)->is_running = false;
    return timed(self, ticket, dn_cuda_wait(self->cuda, NULL, error));
}

static dunlin_status read_logits(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 dn_range rows, float *logits, size_t stride, dunlin_error *error)
{
    (void)replica;
    cuda_executor *self = (cuda_executor *)executor;
    dn_cuda_steps *steps = steps_of(self, ticket);
    const dn_cuda_decoder *decoder = &steps->decoder;
    size_t own_stride = decoder->logit_stride, bytes = rows.count * own_stride * sizeof(float);
    if (bytes > self->read_bytes) {
        dn_cuda_free(self->cuda, self->read_logits);
        self->read_bytes = dn_max(bytes, 2 * self->read_bytes);
        self->read_logits = dn_cuda_allocate_pinned(self->cuda, self->read_bytes, "logits");
    }
    dn_cuda_steps_open_window(steps, rows.first);
    dn_cuda_download(self->cuda, self->read_logits,
                     decoder->logits + (rows.first - steps->window) * own_stride, bytes);
    DN_TRY(wait_for_all(self, ticket, error));
    /* Only the first slice may hold more of the head than its own rows, and those follow them. */
    for (size_t row = 0; row < rows.count; row++)
        memcpy(logits + row * stride, self->read_logits + row * own_stride,
               decoder->model.own_vocab.count * sizeof(float));
    return DUNLIN_OK;
}

static dunlin_status read_states(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 float *states, dunlin_error *error)
{
    (void)replica;
    cuda_executor *self = (cuda_executor *)executor;
    const dn_cuda_steps *steps = steps_of(self, ticket);
    dn_cuda_download_states(&steps->decoder, steps->pick, steps->wanted, states);
    return wait_for_all(self, ticket, error);
}

/* A tower has a stream of its own, so this only waits, while its decoder's steps may run beside. */
static dunlin_status advance(dn_executor *executor, dn_ticket ticket, double seconds, bool *done,
                             dunlin_error *error)
{
    static const double NAP_SECONDS = 1e-4;
    cuda_executor *self = (cuda_executor *)executor;
    double deadline = dn_now() + seconds;
    while (!(*done = dn_cuda_has_passed(self->cuda, flight_of(self, ticket)->ended)) &&
           dn_now() < deadline)
        dn_sleep_until(fmin(dn_now() + NAP_SECONDS, deadline));
    return lone_status(self, ticket, error);
}

static dunlin_status read_stream(dn_executor *executor, dn_ticket ticket, const dn_stream *leaving,
                                 dunlin_error *error)
{
    cuda_executor *self = (cuda_executor *)executor;
    dn_cuda_steps_read_stream(steps_of(self, ticket), leaving);
    wait_for_all(self, ticket, NULL);
    return joint_status(self, ticket, error);
}

static dunlin_status resume(dn_executor *executor, const dn_step *step, const dn_stream *returned,
                            dn_ticket *ticket, dunlin_error *error)
{
    cuda_executor *self = (cuda_executor *)executor;
    dn_cuda_steps_resume(&self->models[DN_TARGET], step, returned);
    *ticket = ticket_of(self, DN_TARGET);
    return lone_status(self, *ticket, error);
}

static dunlin_status retire(dn_executor *executor, dn_ticket ticket, dunlin_error *error)
{
    cuda_executor *self = (cuda_executor *)executor;
    dn_cuda_flight *flight = flight_of(self, ticket);
    if (!flight->is_running)
        return DUNLIN_OK;
    flight->is_running = false;
    dn_cuda_wait(self->cuda, flight->ended, NULL);
    return lone_status(self, ticket, error);
}

static dunlin_status set_adapter(dn_executor *executor, size_t slot, const dn_adapter *adapter,
                                 dunlin_error *error)
{
    const cuda_executor *self = (cuda_executor *)executor;
    return dn_cuda_set_adapter(self->models[DN_TARGET].decoder.products, slot, adapter, error);
}

static dunlin_status measure(dn_executor *executor, dn_device_limits *limits, dunlin_error *error)
{
    const cuda_executor *self = (cuda_executor *)executor;
    return dn_cuda_measure(self->models[DN_TARGET].decoder.products, limits, error);
}

const dn_executor_kind dn_cuda_executor = {
    .attach = attach,
    .detach = dn_cuda_detach,
    .plan = plan,
    .open = open_executor,
    .close = close_executor,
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
