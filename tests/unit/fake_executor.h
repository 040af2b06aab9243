/* An executor without a model, which holds the engine to executor.h.
 *
 * A page's slot holds a hash of its token and position, and a row's logits depend on every slot
 * that it sees, and on a recurrent state, which is a hash of all tokens so far. So a wrong page,
 * state or token changes a log-probability. All work is put off for as long as the interface
 * allows, so that whatever the engine changes too early shows too. */
#ifndef DUNLIN_TESTS_FAKE_EXECUTOR_H
#define DUNLIN_TESTS_FAKE_EXECUTOR_H

#include "executor/cpu/sampling/sampler.h"
#include "executor/executor.h"
#include "unit.h"

enum {
    VOCAB = 64,
    MOST_ADAPTER_SLOTS = 3,
    WIDTH = 2, /* floats that hold a hash */
    CYCLE = 8, /* each of these tokens is likely to be followed by the next */
    MOST_PAGES = 512,
    MOST_SLOTS = 64,
    MOST_ROWS = 128,
    MOST_REPLICAS = 2,
    MOST_TICKETS = 4
};

typedef struct {
    const dn_step *steps;
    dn_which_model model;
    bool is_open;
    size_t window[MOST_REPLICAS];
    uint64_t context[MOST_REPLICAS][MOST_ROWS]; /* by wanted row */
    int32_t last_token[MOST_REPLICAS][MOST_ROWS];
} fake_launch;

typedef struct {
    dn_ticket ticket;
    const dn_draw *draws;
    size_t count;
} fake_draws;

typedef struct {
    uint64_t state;
    size_t position; /* only for checking */
    size_t tail_count;
    int32_t tail[DUNLIN_MAX_DRAFT];
} fake_slot;

typedef struct {
    dn_executor base;
    dn_page_tables tables;
    size_t replicas, stages;
    size_t slot_count, tail; /* 0: the model is not recurrent */
    size_t failing_call;     /* 0: none */

    size_t calls, draw_sets, stand_ins, replayed;
    bool has_failed;
    fake_launch launches[DN_MODELS][MOST_TICKETS];
    size_t counts[DN_MODELS], ran[DN_MODELS]; /* of launches */
    fake_draws pending[MOST_REPLICAS];
    uint64_t adapters[MOST_ADAPTER_SLOTS + 1];
    size_t adapter_moves;
    int32_t drawn[MOST_REPLICAS][MOST_ROWS];
    uint64_t memory[DN_MODELS][MOST_REPLICAS][MOST_PAGES][DN_PAGE_TOKENS];
    fake_slot slots[MOST_REPLICAS][MOST_SLOTS];
    dn_kernels kernels;
    dn_sampler sampler;
    dn_pool *pool;
    dn_arena arena;
} fake_executor;

static dunlin_status count_call(fake_executor *self, dunlin_error *error)
{
    assert_false(self->has_failed);
    self->has_failed = ++self->calls == self->failing_call;
    return self->has_failed ? dn_fail(error, DUNLIN_ERROR_IO, "the card fell out") : DUNLIN_OK;
}

static fake_launch *launch_of(fake_executor *self, dn_ticket ticket)
{
    return &self->launches[ticket % DN_MODELS][ticket / DN_MODELS % MOST_TICKETS];
}

static uint64_t *slot_of(fake_executor *self, dn_which_model model, size_t replica,
                         const uint32_t *pages, size_t position)
{
    assert_in_range(pages[position / DN_PAGE_TOKENS], 0, MOST_PAGES - 1);
    return &self->memory[model][replica][pages[position / DN_PAGE_TOKENS]]
                        [position % DN_PAGE_TOKENS];
}

/* Writes the row's slots, and gives a hash of all that it sees. */
static uint64_t attend(fake_executor *self, const fake_launch *launch, size_t replica,
                       const dn_span *span, size_t position, int32_t token)
{
    uint64_t context = 0;
    for (size_t table = 0; table < (launch->model == DN_DRAFT ? 1 : self->tables.count); table++) {
        const uint32_t *pages = dn_span_pages(&launch->steps[replica], span, table);
        size_t window = table < self->tables.full ? 0 : self->tables.window;
        *slot_of(self, launch->model, replica, pages, position) =
            dn_mix(dn_mix(dn_mix(position) + (uint32_t)token) + 2 * table + span->rope_table +
                   self->adapters[span->adapter]);
        for (size_t key = dn_max(dn_first_visible(position, window), span->first_key);
             key <= position; key++)
            context += *slot_of(self, launch->model, replica, pages, key);
    }
    return context;
}

static void take_in(fake_slot *slot, int32_t token)
{
    *slot = (fake_slot){dn_mix(slot->state + (uint32_t)token), slot->position + 1};
}

static size_t count_mentions(const dn_step *step, const dn_span *but, uint32_t slot)
{
    size_t count = 0;
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++) {
        count += span != but && span->recurrence.source == slot;
        for (size_t i = 0; i < span->recurrence.save_count; i++)
            count += span->recurrence.saves[i].slot == slot;
    }
    return count;
}

/* Gives the state after each of the span's tokens. */
static void recur(fake_executor *self, const dn_step *step, const dn_span *span, fake_slot *slots,
                  const int32_t *tokens, uint64_t *states)
{
    const dn_recurrence *asked = &span->recurrence;
    fake_slot source = asked->source == DN_ZERO_SLOT ? (fake_slot){0} : slots[asked->source];
    fake_slot now = {source.state, source.position}, *saved = NULL;
    assert_in_range(asked->replayed, 0, source.tail_count);
    for (size_t i = 0; i < asked->replayed; i++, self->replayed++)
        take_in(&now, source.tail[i]);
    assert_int_equal(now.position, span->first_position);
    size_t save = 0;
    for (size_t i = 0;; i++) {
        for (; save < asked->save_count && asked->saves[save].after == i; save++) {
            assert_in_range(asked->saves[save].slot, 0, self->slot_count - 1);
            assert_int_equal(count_mentions(step, span, asked->saves[save].slot), 1);
            *(saved = &slots[asked->saves[save].slot]) = now;
        }
        if (i == span->tokens)
            break;
        take_in(&now, tokens[i]);
        states[i] = now.state;
        if (saved && save == asked->save_count && asked->keeps_tail) {
            assert_in_range(saved->tail_count, 0, self->tail - 1);
            saved->tail[saved->tail_count++] = tokens[i];
        }
    }
    assert_int_equal(save, asked->save_count);
}

static int32_t token_of(fake_executor *self, size_t replica, int32_t token)
{
    if (token <= DN_DRAWN_TOKEN) {
        assert_true(self->base.runs_ahead);
        token = self->drawn[replica][DN_DRAWN_TOKEN - token];
        self->stand_ins++;
    }
    assert_in_range(token, 0, VOCAB - 1);
    return token;
}

static void run_rows(fake_executor *self, fake_launch *launch, size_t replica)
{
    const dn_step *step = &launch->steps[replica];
    size_t wanted = 0;
    for (size_t index = 0; index < step->span_count; index++) {
        const dn_span *span = &step->spans[index];
        int32_t tokens[MOST_ROWS];
        uint64_t states[MOST_ROWS] = {0};
        for (size_t i = 0; i < span->tokens; i++)
            tokens[i] = token_of(self, replica, step->token_T[span->first_token + i]);
        if (self->slot_count && launch->model == DN_TARGET)
            recur(self, step, span, self->slots[replica], tokens, states);
        for (size_t i = 0; i < span->tokens; i++) {
            uint64_t context =
                attend(self, launch, replica, span, span->first_position + i, tokens[i]);
            if (wanted < step->wanted_count && step->wanted[wanted] == span->first_token + i) {
                launch->context[replica][wanted] = context + states[i];
                launch->last_token[replica][wanted++] = tokens[i];
            }
        }
    }
    assert_int_equal(wanted, step->wanted_count);
    memset(self->drawn[replica], 0xff, sizeof self->drawn[replica]);
}

static void run_until(fake_executor *self, dn_ticket ticket)
{
    size_t model = ticket % DN_MODELS;
    for (; self->ran[model] <= ticket / DN_MODELS; self->ran[model]++)
        for (size_t replica = 0; replica < self->replicas; replica++)
            run_rows(self, launch_of(self, self->ran[model] * DN_MODELS + model), replica);
}

static dunlin_status fake_launch_step(dn_executor *executor, dn_which_model model,
                                      const dn_step *steps, const dn_stream *entering,
                                      dn_ticket *ticket, dunlin_error *error)
{
    fake_executor *self = (fake_executor *)executor;
    DN_TRY(count_call(self, error));
    assert_null(entering);
    size_t open = 0;
    for (size_t i = 0; i < MOST_TICKETS; i++)
        open += self->launches[model][i].is_open;
    assert_in_range(open, 0, model == DN_DRAFT ? 0 : self->stages - !executor->runs_ahead);
    *ticket = self->counts[model]++ * DN_MODELS + model;
    *launch_of(self, *ticket) = (fake_launch){steps, model, true};
    return DUNLIN_OK;
}

static dunlin_status fake_start_draws(dn_executor *executor, dn_ticket ticket, size_t replica,
                                      const dn_draw *draws, size_t count, dunlin_error *error)
{
    fake_executor *self = (fake_executor *)executor;
    DN_TRY(count_call(self, error));
    fake_launch *launch = launch_of(self, ticket);
    size_t window = draws->row / executor->window_rows;
    assert_true(launch->is_open && count > 0 && !self->pending[replica].count);
    assert_true(self->stages > 1 || ticket / DN_MODELS + 1 == self->counts[launch->model]);
    assert_true(window >= launch->window[replica]);
    for (size_t i = 0; i < count; i++) {
        assert_true(i == 0 || draws[i].row > draws[i - 1].row);
        assert_int_equal(draws[i].row / executor->window_rows, window);
        assert_in_range(draws[i].row, 0, launch->steps[replica].wanted_count - 1);
    }
    launch->window[replica] = window;
    self->pending[replica] = (fake_draws){ticket, draws, count};
    self->draw_sets += launch->model == DN_TARGET;
    return DUNLIN_OK;
}

static void make_logits(const fake_launch *launch, size_t replica, size_t row, float *logit_V)
{
    for (size_t token = 0; token < VOCAB; token++)
        logit_V[token] =
            (float)(dn_mix(launch->context[replica][row] + token + launch->model) >> 40) * 0x1p-22F;
    logit_V[(launch->last_token[replica][row] + 1) % CYCLE] += 3.5F;
}

static dunlin_status fake_finish_draws(dn_executor *executor, dn_ticket ticket, size_t replica,
                                       dn_drawn *results, dunlin_error *error)
{
    fake_executor *self = (fake_executor *)executor;
    DN_TRY(count_call(self, error));
    fake_draws *set = &self->pending[replica];
    const fake_launch *launch = launch_of(self, ticket);
    assert_true(set->count && set->ticket == ticket);
    run_until(self, ticket);
    for (size_t i = 0; i < set->count; i++) {
        size_t row = set->draws[i].row;
        float logit_V[VOCAB];
        make_logits(launch, replica, row, logit_V);
        dn_sampler_draw(&self->sampler, self->pool, (dn_logit_rows){logit_V, VOCAB, row, VOCAB},
                        &set->draws[i], 1, &results[i]);
        self->drawn[replica][row] = results[i].token < 0 ? 0 : results[i].token;
    }
    set->count = 0;
    return DUNLIN_OK;
}

static dunlin_status fake_retire(dn_executor *executor, dn_ticket ticket, dunlin_error *error)
{
    fake_executor *self = (fake_executor *)executor;
    DN_TRY(count_call(self, error));
    assert_true(launch_of(self, ticket)->is_open);
    for (size_t replica = 0; replica < self->replicas; replica++)
        assert_int_equal(self->pending[replica].count, 0);
    run_until(self, ticket);
    launch_of(self, ticket)->is_open = false;
    return DUNLIN_OK;
}

static void fake_discard_slots(dn_executor *executor, size_t replica, dn_range slots)
{
    fake_executor *self = (fake_executor *)executor;
    memset(&self->slots[replica][slots.first], 0xff, slots.count * sizeof(fake_slot));
}

/* The rank of its first change stands for an adapter. */
static dunlin_status fake_set_adapter(dn_executor *executor, size_t slot, const dn_adapter *adapter,
                                      dunlin_error *error)
{
    fake_executor *self = (fake_executor *)executor;
    DN_TRY(count_call(self, error));
    assert_in_range(slot, 1, MOST_ADAPTER_SLOTS);
    for (size_t i = 0; i < MOST_TICKETS; i++)
        assert_false(self->launches[DN_TARGET][i].is_open || self->launches[DN_DRAFT][i].is_open);
    self->adapters[slot] = dn_mix(adapter->changes->rank);
    self->adapter_moves++;
    return DUNLIN_OK;
}

static const dn_executor_kind FAKE_KIND = {.launch = fake_launch_step,
                                           .start_draws = fake_start_draws,
                                           .finish_draws = fake_finish_draws,
                                           .retire = fake_retire,
                                           .discard_slots = fake_discard_slots,
                                           .set_adapter = fake_set_adapter};

/* Once the first group of its fields is set. */
static void fake_open(fake_executor *self)
{
    self->base.kind = &FAKE_KIND;
    self->kernels = dn_kernels_portable();
    assert_int_equal(dn_pool_create(1, &self->pool, NULL), DUNLIN_OK);
    dn_sampler_lay_out(&self->sampler, &self->kernels, 1, VOCAB, &self->arena);
    assert_int_equal(dn_arena_commit(&self->arena, "sampling", NULL), DUNLIN_OK);
    dn_sampler_lay_out(&self->sampler, &self->kernels, 1, VOCAB, &self->arena);
}

static void fake_close(fake_executor *self)
{
    dn_arena_free(&self->arena);
    dn_pool_free(self->pool);
}

#endif
