#include "executor/ranks/ranks.h"

#include "executor/ranks/follower.h"
#include "executor/ranks/gather.h"

#include <stdlib.h>

enum { CALLS_PER_PATIENCE = 4 };
/* Of logits that cross between ranks at once, which bounds their buffers. */
enum { MOST_GATHERED_ROWS = 48 };
/* The target's tickets count its launches. */
static const dn_ticket DRAFT_TICKET = UINT64_MAX;

typedef struct {
    dn_executor base;
    dn_rank_worker worker;
    dn_arena arena;
    dn_follower follower;

    /* Rank 0's. */
    dn_gatherer gatherer;
    const dn_step **steps; /* a ring with the target's launch for each stage */
    const dn_step *draft_steps;
    dn_ticket launched;
    double last_call; /* when all ranks last had a command */
} ranks_executor;

static void lay_out(ranks_executor *self)
{
    dn_rank_worker *worker = &self->worker;
    dn_rank_worker_lay_out(worker, &self->arena);
    if (!dn_mesh_leads(&worker->grid)) {
        dn_follower_lay_out(&self->follower, worker, self->base.window_rows, &self->arena);
        return;
    }
    dn_gatherer_lay_out(&self->gatherer, worker, self->base.window_rows, &self->arena);
    self->steps = dn_arena_take(&self->arena, worker->grid.stages, sizeof(dn_step *));
}

static dunlin_status check_messages(const dn_rank_worker *worker, dunlin_error *error)
{
    const dn_executor_setup *setup = &worker->setup;
    const dn_model *model = setup->models[DN_TARGET].model;
    size_t rows = dn_size_product(setup->limits.tokens,
                                  dn_max(dn_tap_floats(setup), dn_embedding_width(model)));
    size_t pages = dn_size_product(setup->limits.spans * dn_pages_for(setup->limits.length),
                                   dn_page_tables_for(model, false).count);
    size_t logits = MOST_GATHERED_ROWS * dn_widest_logits(setup);
    if (dn_max(dn_max(rows, pages), logits) <= DN_MAX_TRANSFER_BYTES / sizeof(float))
        return DUNLIN_OK;
    return dn_fail_field(error, "max_num_batched_tokens",
                         "a step would pass the limit of 2 GB in one message between ranks; lower "
                         "max_num_batched_tokens or max_num_seqs");
}

static dunlin_status plan(const dn_executor_setup *setup, dn_footprint *footprint,
                          dunlin_error *error)
{
    ranks_executor measured = {{.window_rows = MOST_GATHERED_ROWS}, dn_rank_worker_for(setup)};
    DN_TRY(setup->device->kind->plan(setup, footprint, error));
    lay_out(&measured);
    if (setup->device->is_host)
        footprint->work_bytes = dn_size_sum(footprint->work_bytes, measured.arena.used);
    return check_messages(&measured.worker, error);
}

static bool gathers(const dn_rank_worker *worker)
{
    return worker->grid.slices * worker->grid.replicas > 1;
}

/* A window of ours must lie within one of the inner executor's. */
static size_t window_rows_for(const dn_rank_worker *worker)
{
    size_t inner = worker->inner->window_rows, rows = dn_min(inner, MOST_GATHERED_ROWS);
    while (inner % rows)
        rows--;
    return gathers(worker) ? rows : inner;
}

static dunlin_status open_executor(const dn_executor_setup *setup, dn_executor **executor,
                                   dunlin_error *error)
{
    ranks_executor *self = calloc(1, sizeof *self);
    *executor = (dn_executor *)self;
    if (!self)
        return dn_fail_memory(error);
    dn_rank_worker *worker = &self->worker;
    self->base.kind = &dn_ranks_executor;
    *worker = dn_rank_worker_for(setup);
    DN_TRY(setup->device->kind->open(setup, &worker->inner, error));
    self->base.window_rows = window_rows_for(worker);
    self->base.draws_on_host = worker->inner->draws_on_host || dn_gathers_own(worker);
    self->base.compacted = worker->inner->compacted;
    self->last_call = dn_now();
    DN_TRY(dn_kernels_for(dn_machine_probe().features, getenv("DUNLIN_ISA"),
                          &self->gatherer.kernels, error));
    lay_out(self);
    DN_TRY(dn_arena_commit(&self->arena, "work space", error));
    lay_out(self);
    return DUNLIN_OK;
}

static void close_executor(dn_executor *executor)
{
    ranks_executor *self = (ranks_executor *)executor;
    if (self->worker.inner)
        self->worker.inner->kind->close(self->worker.inner);
    dn_arena_free(&self->arena);
    free(self);
}

/* To the other ranks of the first stage that hold a place in the grid's `replica`. */
static void command_replica(const ranks_executor *self, size_t replica, dn_rank_command command)
{
    const dn_mesh *grid = &self->worker.grid;
    for (size_t slice = replica == 0; slice < grid->slices; slice++)
        dn_send(dn_mesh_rank(grid, 0, replica, slice), &command, sizeof command);
}

static void command_all(const ranks_executor *self, dn_rank_command command)
{
    for (size_t replica = 0; replica < self->worker.grid.replicas; replica++)
        command_replica(self, replica, command);
}

static void resume_oldest(ranks_executor *self)
{
    command_all(self, (dn_rank_command){DN_RESUME_STEP});
    dn_rank_worker_resume(&self->worker);
}

/* After a failure it takes all that is under way, so that no rank is left waiting to send. */
static dunlin_status outcome_of(ranks_executor *self, dunlin_error *error)
{
    dn_rank_worker *worker = &self->worker;
    if (worker->failure.status == DUNLIN_OK)
        return DUNLIN_OK;
    dn_gatherer_reset(&self->gatherer, worker);
    while (worker->resumed < worker->launched)
        resume_oldest(self);
    return dn_fail(error, worker->failure.status, "%s", worker->failure.message);
}

static dunlin_status launch(dn_executor *executor, dn_which_model model, const dn_step *steps,
                            const dn_stream *entering, dn_ticket *ticket, dunlin_error *error)
{
    (void)entering;
    ranks_executor *self = (ranks_executor *)executor;
    dn_rank_worker *worker = &self->worker;
    const dn_mesh *grid = &worker->grid;
    if (model == DN_TARGET) {
        self->last_call = dn_now();
        self->steps[self->launched % grid->stages] = steps;
        *ticket = self->launched++;
    } else {
        self->draft_steps = steps;
        *ticket = DRAFT_TICKET;
    }
    /* Replicas may run each other's experts, so all take part in the target's step. */
    for (size_t replica = 0; replica < grid->replicas; replica++) {
        size_t slices = model == DN_TARGET ? grid->slices : steps[replica].token_count > 0;
        for (size_t slice = replica == 0; slice < slices; slice++)
            dn_send_steps(dn_mesh_rank(grid, 0, replica, slice), &worker->setup, model,
                          &steps[replica], 1, 0);
    }
    if (model == DN_TARGET)
        dn_lap(worker->setup.profile, DN_OP_EXCHANGE);
    if (model == DN_TARGET || worker->held > 1 || steps->token_count)
        dn_rank_worker_launch(worker, model, steps);
    return outcome_of(self, error);
}

/* Waits for a step of the target to come round the stages. */
static void await_return(ranks_executor *self, dn_ticket ticket)
{
    if (ticket != DRAFT_TICKET && self->worker.grid.stages > 1 && self->worker.resumed == ticket)
        resume_oldest(self);
}

/* Whether the inner executor draws for the replica. */
static bool is_local(const dn_rank_worker *worker, dn_ticket ticket, size_t replica)
{
    return replica < worker->held && (ticket == DRAFT_TICKET || !dn_gathers_own(worker));
}

static dunlin_status start_draws(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 const dn_draw *draws, size_t count, dunlin_error *error)
{
    ranks_executor *self = (ranks_executor *)executor;
    dn_rank_worker *worker = &self->worker;
    bool is_draft = ticket == DRAFT_TICKET;
    const dn_step *steps = is_draft ? self->draft_steps : self->steps[ticket % worker->grid.stages];
    await_return(self, ticket);
    DN_TRY(outcome_of(self, error));
    if (is_local(worker, ticket, replica))
        dn_rank_worker_note(worker,
                            worker->inner->kind->start_draws(worker->inner, worker->ticket, replica,
                                                             draws, count, &worker->failure));
    else
        dn_gatherer_start(&self->gatherer, worker, is_draft ? DN_DRAFT : DN_TARGET, replica,
                          steps[replica].wanted_count, draws, count);
    return outcome_of(self, error);
}

static dunlin_status finish_draws(dn_executor *executor, dn_ticket ticket, size_t replica,
                                  dn_drawn *results, dunlin_error *error)
{
    ranks_executor *self = (ranks_executor *)executor;
    dn_rank_worker *worker = &self->worker;
    if (is_local(worker, ticket, replica))
        dn_rank_worker_note(worker,
                            worker->inner->kind->finish_draws(worker->inner, worker->ticket,
                                                              replica, results, &worker->failure));
    else
        dn_gatherer_finish(&self->gatherer, worker, replica, results);
    return outcome_of(self, error);
}

/* Only rows of the window that was last drawn from, of the whole vocabulary. */
static dunlin_status read_logits(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 dn_range rows, float *logits, size_t stride, dunlin_error *error)
{
    ranks_executor *self = (ranks_executor *)executor;
    dn_rank_worker *worker = &self->worker;
    if (is_local(worker, ticket, replica)) {
        dn_rank_worker_read(worker, replica, rows, logits, stride);
        return outcome_of(self, error);
    }
    const dn_logit_window *window = &self->gatherer.windows[replica];
    for (size_t row = 0; row < rows.count; row++)
        memcpy(logits + row * stride,
               window->logits + (rows.first + row - window->rows.first) * self->gatherer.stride,
               worker->setup.models[window->model].model->vocab * sizeof *logits);
    return DUNLIN_OK;
}

/* Each slice of the first stage has all of its replica's wanted rows. */
static dunlin_status read_states(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 float *states, dunlin_error *error)
{
    ranks_executor *self = (ranks_executor *)executor;
    dn_rank_worker *worker = &self->worker;
    await_return(self, ticket);
    DN_TRY(outcome_of(self, error));
    if (replica < worker->held) {
        dn_rank_worker_read_states(worker, replica, states);
        return outcome_of(self, error);
    }
    size_t rows = self->steps[ticket % worker->grid.stages][replica].wanted_count;
    size_t row_bytes = worker->setup.models[DN_TARGET].model->width * sizeof *states;
    size_t peer = dn_mesh_rank(&worker->grid, 0, replica, 0);
    dn_rank_command command = {DN_SEND_STATES, .range = {0, rows}};
    dunlin_error outcome;
    dn_send(peer, &command, sizeof command);
    dn_transfer reply[] = {dn_from_rank(peer, states, rows * row_bytes),
                           dn_outcome_from(peer, &outcome)};
    dn_exchange(reply, DN_COUNT(reply));
    dn_keep_first_failure(&worker->failure, &outcome);
    dn_lap(worker->setup.profile, DN_OP_EXCHANGE);
    return outcome_of(self, error);
}

static dunlin_status retire(dn_executor *executor, dn_ticket ticket, dunlin_error *error)
{
    ranks_executor *self = (ranks_executor *)executor;
    await_return(self, ticket);
    dn_gatherer_reset(&self->gatherer, &self->worker);
    dn_rank_worker_retire(&self->worker);
    return outcome_of(self, error);
}

static void discard(ranks_executor *self, dn_rank_verb verb, size_t replica, dn_range range)
{
    dn_rank_worker *worker = &self->worker;
    dn_rank_command command = {verb, .replica = replica % worker->held, .range = range};
    dunlin_error outcome;
    command_replica(self, replica / worker->held, command);
    if (replica < worker->held)
        dn_rank_worker_maintain(worker, &command, &outcome);
}

static void discard_pages(dn_executor *executor, size_t replica, dn_range pages)
{
    ranks_executor *self = (ranks_executor *)executor;
    if (self->worker.inner->kind->discard_pages)
        discard(self, DN_DISCARD_PAGES, replica, pages);
}

static void discard_slots(dn_executor *executor, size_t replica, dn_range slots)
{
    ranks_executor *self = (ranks_executor *)executor;
    if (self->worker.inner->kind->discard_slots)
        discard(self, DN_DISCARD_SLOTS, replica, slots);
}

static dn_device_limits begin_call(ranks_executor *self, dn_rank_command command,
                                   dunlin_error *outcome)
{
    self->last_call = dn_now();
    command_all(self, command);
    return dn_rank_worker_maintain(&self->worker, &command, outcome);
}

/* Adds the replies to `sum`, and keeps the first failure among them. */
static dn_device_limits end_call(const ranks_executor *self, dn_device_limits sum,
                                 dunlin_error *first)
{
    for (size_t rank = 1; rank < dn_mesh_size(&self->worker.grid); rank++) {
        dn_device_limits limits;
        dunlin_error outcome;
        dn_transfer reply[] = {dn_from_rank(rank, &limits, sizeof limits),
                               dn_outcome_from(rank, &outcome)};
        dn_exchange(reply, DN_COUNT(reply));
        dn_keep_first_failure(first, &outcome);
        sum.bytes_per_s += limits.bytes_per_s;
        sum.flops_per_s += limits.flops_per_s;
    }
    return sum;
}

static dn_device_limits call_all(ranks_executor *self, dn_rank_verb verb, dunlin_error *first)
{
    return end_call(self, begin_call(self, (dn_rank_command){verb}, first), first);
}

static dunlin_status set_adapter(dn_executor *executor, size_t slot, const dn_adapter *adapter,
                                 dunlin_error *error)
{
    ranks_executor *self = (ranks_executor *)executor;
    dn_rank_worker *worker = &self->worker;
    dunlin_error outcome;
    dn_device_limits none =
        begin_call(self, (dn_rank_command){DN_SET_ADAPTER, .range = {slot, 1}}, &outcome);
    for (size_t rank = 1; rank < dn_mesh_size(&worker->grid); rank++)
        dn_send_adapter(rank, worker->setup.models[DN_TARGET].model, adapter);
    dn_rank_worker_set_adapter(worker, slot, adapter);
    end_call(self, none, &worker->failure);
    return outcome_of(self, error);
}

static dunlin_status measure(dn_executor *executor, dn_device_limits *limits, dunlin_error *error)
{
    dunlin_error outcome;
    *limits = call_all((ranks_executor *)executor, DN_MEASURE_DEVICE, &outcome);
    return outcome.status == DUNLIN_OK ? DUNLIN_OK
                                       : dn_fail(error, outcome.status, "%s", outcome.message);
}

/* Tells idle ranks that rank 0 lives, and hears that they do. */
static double keep_alive(dn_executor *executor)
{
    ranks_executor *self = (ranks_executor *)executor;
    double interval_s = dn_ranks_patience() / CALLS_PER_PATIENCE;
    dunlin_error outcome;
    if (dn_now() >= self->last_call + interval_s)
        call_all(self, DN_ROLL_CALL, &outcome);
    return self->last_call + interval_s;
}

void dn_ranks_executor_follow(dn_executor *executor)
{
    ranks_executor *self = (ranks_executor *)executor;
    dn_follower_run(&self->follower, &self->worker);
}

void dn_ranks_executor_dismiss(dn_executor *executor)
{
    dunlin_error outcome;
    call_all((ranks_executor *)executor, DN_DISMISS, &outcome);
}

const dn_executor_kind dn_ranks_executor = {
    .plan = plan,
    .open = open_executor,
    .close = close_executor,
    .launch = launch,
    .start_draws = start_draws,
    .finish_draws = finish_draws,
    .read_logits = read_logits,
    .read_states = read_states,
    .retire = retire,
    .discard_pages = discard_pages,
    .discard_slots = discard_slots,
    .keep_alive = keep_alive,
    .set_adapter = set_adapter,
    .measure = measure,
};
