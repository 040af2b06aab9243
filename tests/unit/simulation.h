/* Drives the scheduler without a model, and checks its rules at every step.
 *
 * In place of keys and values, a page's slot holds a stamp: a hash of everything that would have
 * shaped them. Each span writes its stamps and must find its own in all that it attends to.
 * A recurrent state is the stamp of its last token. */
#ifndef DUNLIN_TESTS_SIMULATION_H
#define DUNLIN_TESTS_SIMULATION_H

#include "engine/scheduling/planner.h"
#include "unit.h"

enum {
    PAGE = DN_PAGE_TOKENS,
    MAX_PAGES = 10, /* of one sequence in one table */
    MAX_LENGTH = MAX_PAGES * PAGE,
    MAX_TABLES = 3,
    MAX_JOBS = 48,
    MAX_STEP_TOKENS = 512,
    ROOMY_POOL = 2 * MAX_JOBS * MAX_TABLES * MAX_PAGES, /* never has to evict */
    MAX_SLOTS = 24,
    WIDTH = 2
};

typedef struct {
    dn_sequence sequence;
    dn_prompt prompt;
    int32_t tokens[MAX_LENGTH];
    float embeddings[MAX_LENGTH][WIDTH];
    size_t final_length;
    bool gone;
    uint64_t stamps[2][MAX_LENGTH]; /* by RoPE table, made on first use */

    /* What the rules say of it after its latest span. */
    bool running;
    size_t computed, rope_table;
    dn_page tables[MAX_TABLES][MAX_PAGES];
    size_t tokens_in_step;
} job;

static struct {
    dn_scheduler scheduler;
    dn_rope rope;
    job jobs[MAX_JOBS]; /* in order of arrival */
    size_t job_count;
    uint64_t preemptions, queried_tokens, hit_tokens;

    uint64_t memory[ROOMY_POOL][PAGE];
    uint64_t filled[ROOMY_POOL]; /* the last stamp of every page that was ever filled */
    size_t filled_count;
    uint64_t states[MAX_SLOTS];

    dn_step step;
    int32_t step_tokens[MAX_STEP_TOKENS];
    float step_embeddings[MAX_STEP_TOKENS][WIDTH];
    dn_span spans[MAX_JOBS];
    dn_page step_pages[MAX_JOBS * MAX_TABLES * MAX_PAGES];
} world;

#define EACH_JOB(name)                                                                             \
    job *name = world.jobs;                                                                        \
    (name) < world.jobs + world.job_count;                                                         \
    (name)++

static void begin_world(dn_scheduler_limits limits, size_t short_length)
{
    memset(&world, 0, sizeof world);
    world.rope.short_length = short_length;
    world.step = (dn_step){.token_T = world.step_tokens,
                           .embeddings = world.step_embeddings[0],
                           .spans = world.spans,
                           .pages = world.step_pages};
    limits.rope = &world.rope;
    limits.max_length = MAX_LENGTH;
    limits.embedding_width = WIDTH;
    assert_in_range(limits.pages, dn_pages_needed(limits.tables, MAX_LENGTH, limits.max_tokens),
                    ROOMY_POOL);
    assert_int_equal(dn_scheduler_init(&world.scheduler, limits, NULL), DUNLIN_OK);
}

/* Jobs of one `text` have the same tokens, in prompt and output alike. */
static job *arrive(int32_t text, size_t prompt_length, size_t output_length)
{
    assert_true(world.job_count < MAX_JOBS && prompt_length + output_length <= MAX_LENGTH);
    job *self = &world.jobs[world.job_count++];
    for (int32_t i = 0; i < MAX_LENGTH; i++)
        self->tokens[i] = text * MAX_LENGTH + i;
    self->prompt = (dn_prompt){.tokens = self->tokens, .length = prompt_length};
    self->sequence = (dn_sequence){.prompt = &self->prompt,
                                   .output = self->tokens + prompt_length,
                                   .length = prompt_length,
                                   .reusable = SIZE_MAX};
    self->final_length = prompt_length + output_length;
    dn_scheduler_add(&world.scheduler, &self->sequence);
    return self;
}

/* Another choice of the request that arrived last. */
static job *add_choice(size_t output_length)
{
    const job *first = &world.jobs[world.job_count - 1];
    job *self = arrive(0, first->prompt.length, output_length);
    memcpy(self->tokens, first->tokens, sizeof self->tokens);
    memcpy(self->embeddings, first->embeddings, sizeof self->embeddings);
    self->prompt = first->prompt;
    self->sequence.prompt = first->sequence.prompt;
    for (size_t i = self->prompt.length; i < MAX_LENGTH; i++)
        self->tokens[i] += (int32_t)world.job_count;
    return self;
}

static job *embed(job *self)
{
    for (size_t i = 0; i < self->prompt.length; i++) {
        self->embeddings[i][WIDTH - 1] = (float)self->tokens[i];
        self->tokens[i] = DN_EMBEDDED_TOKEN;
    }
    self->prompt.embeddings = self->embeddings[0];
    self->prompt.width = WIDTH;
    return self;
}

static void leave(job *self)
{
    dn_scheduler_remove(&world.scheduler, &self->sequence);
    self->gone = true;
    self->running = false;
}

static void hold(job *self)
{
    self->sequence.held = true;
    dn_scheduler_suspend(&world.scheduler, &self->sequence);
    self->running = false;
}

static size_t rope_table_of(const job *self)
{
    return world.rope.short_length && self->sequence.length > world.rope.short_length;
}

static const uint64_t *stamps_of(job *self)
{
    size_t table = rope_table_of(self);
    uint64_t *stamps = self->stamps[table];
    if (stamps[0])
        return stamps;
    uint64_t stamp = dn_mix(dn_mix(self->prompt.salt.words[3]) + table);
    for (size_t i = 0; i < MAX_LENGTH; i++) {
        stamp = dn_mix(stamp + (uint32_t)self->tokens[i]);
        for (size_t d = 0; d < WIDTH; d++)
            stamp = dn_mix(stamp + dn_float_bits(self->embeddings[i][d]));
        stamps[i] = stamp;
    }
    return stamps;
}

static size_t first_seen(size_t table, size_t position)
{
    dn_page_tables tables = world.scheduler.limits.tables;
    return table < tables.full || position < tables.window ? 0 : position + 1 - tables.window;
}

static bool was_filled(uint64_t stamp)
{
    for (size_t i = 0; i < world.filled_count; i++)
        if (world.filled[i] == stamp)
            return true;
    return false;
}

/* A start takes whole pages that somebody filled, and all of them if nothing is ever evicted. */
static void check_start(job *self, size_t hit, bool first_time)
{
    const uint64_t *stamps = stamps_of(self);
    size_t known = 0;
    while (known + PAGE < self->sequence.length && known + PAGE <= self->sequence.reusable &&
           was_filled(stamps[known + PAGE - 1]))
        known += PAGE;
    assert_int_equal(hit % PAGE, 0);
    bool keeps_all = world.scheduler.limits.idle_pages == ROOMY_POOL && !world.scheduler.slots;
    assert_in_range(hit, keeps_all ? known : 0, known);
    if (first_time) {
        assert_int_equal(self->sequence.cached, hit);
        world.queried_tokens += self->sequence.length;
        world.hit_tokens += hit;
    }
}

static bool waits(const job *self)
{
    return !self->gone && !self->sequence.held && !self->sequence.running &&
           !self->sequence.crowded;
}

static size_t seats_of(const job *self)
{
    size_t seats = 0;
    for (EACH_JOB(other))
        seats += other->sequence.running && other->sequence.prompt == self->sequence.prompt;
    return seats;
}

/* Whoever starts out of turn leaves the oldest that waits a seat and its pages. */
static void check_passing(void)
{
    const job *passed = NULL;
    dn_scheduler_limits limits = world.scheduler.limits;
    for (EACH_JOB(self)) {
        bool starts = self->tokens_in_step && !self->running;
        if (starts && !passed)
            return; /* this one had the room */
        if (starts) {
            assert_true(world.scheduler.running < limits.max_sequences);
            assert_true(dn_pages_needed(limits.tables, passed->sequence.length, 1) <=
                        dn_pages_available(world.scheduler.pages));
        }
        if (!passed && waits(self))
            passed = self;
    }
}

/* True if pages ran out. */
static bool note_preemptions(void)
{
    bool out_of_pages = false;
    for (EACH_JOB(self)) {
        bool changes_table = self->running && self->rope_table != rope_table_of(self);
        bool gave_way = self->running && !changes_table && !self->sequence.running;
        world.preemptions += changes_table || gave_way;
        self->running = self->running && !changes_table && !gave_way;
        out_of_pages |= gave_way && !self->sequence.crowded;
        /* Only the youngest give way. */
        assert_false(out_of_pages && self->sequence.running);
    }
    assert_false(out_of_pages && world.scheduler.limits.pages == ROOMY_POOL);
    assert_int_equal(world.scheduler.preemptions, world.preemptions);
    return out_of_pages;
}

static void check_span(job *self, const dn_span *span)
{
    assert_false(self->gone || self->sequence.held);
    assert_in_range(dn_span_end(span), span->first_position + 1, self->sequence.length);
    assert_int_equal(span->rope_table, rope_table_of(self));
    if (self->running)
        assert_int_equal(span->first_position, self->computed);
    else
        check_start(self, span->first_position, self->computed == 0);
    for (size_t i = 0; i < span->tokens; i++) {
        size_t row = span->first_token + i, position = span->first_position + i;
        assert_int_equal(world.step_tokens[row], self->tokens[position]);
        if (self->tokens[position] == DN_EMBEDDED_TOKEN)
            assert_memory_equal(world.step_embeddings[row], self->embeddings[position],
                                sizeof *self->embeddings);
    }
    self->tokens_in_step = span->tokens;
}

static bool is_decoding(const job *self)
{
    return self->running && self->computed + 1 == self->sequence.length;
}

static size_t count_decoding(void)
{
    size_t count = 0;
    for (EACH_JOB(self))
        count += is_decoding(self) && self->rope_table == rope_table_of(self);
    return count;
}

/* `decoding` jobs were due a token before the step was planned. */
static void check_budgets(size_t decoding, size_t mixed_tokens, bool gave_way)
{
    dn_scheduler_limits limits = world.scheduler.limits;
    size_t left = decoding ? dn_min(limits.max_tokens - decoding, mixed_tokens) : limits.max_tokens;
    size_t turn = left - left / 2;
    bool any_ready = false, any_short = false;
    for (EACH_JOB(self)) {
        any_ready |= !self->gone && !self->sequence.held;
        if (is_decoding(self)) {
            assert_int_equal(self->tokens_in_step, 1);
        } else if (self->sequence.running) {
            size_t due = self->sequence.length - self->sequence.computed;
            /* Half goes by order of arrival. */
            assert_in_range(self->tokens_in_step, dn_min(due, turn), dn_min(due, left));
            turn -= dn_min(due, turn);
            left -= self->tokens_in_step;
            any_short |= self->tokens_in_step < due;
        } else if (waits(self) && limits.pages == ROOMY_POOL &&
                   (!limits.slots || limits.slots >= 2 * limits.max_sequences)) {
            any_short |= world.scheduler.running < limits.max_sequences;
        }
    }
    /* No token is wasted, except by one that then has to give way. */
    assert_true(left == 0 || !any_short || gave_way);
    assert_in_range(world.step.token_count, any_ready, limits.max_tokens);
}

static void write_span(job *self, const dn_span *span)
{
    const uint64_t *stamps = stamps_of(self);
    self->running = true;
    self->computed = dn_span_end(span);
    self->rope_table = span->rope_table;
    for (size_t table = 0; table < world.scheduler.limits.tables.count; table++) {
        const dn_page *pages = dn_span_pages(&world.step, span, table);
        memcpy(self->tables[table], pages, dn_pages_for(self->computed) * sizeof *pages);
        for (size_t i = span->first_position; i < self->computed; i++) {
            assert_in_range(pages[i / PAGE], 0, world.scheduler.limits.pages - 1);
            world.memory[pages[i / PAGE]][i % PAGE] = stamps[i] + table;
        }
    }
    for (size_t i = span->first_position; i < self->computed; i++)
        if (i % PAGE == PAGE - 1 && !was_filled(stamps[i]))
            world.filled[world.filled_count++] = stamps[i];
}

static void check_source(job *self, const dn_span *span)
{
    const dn_recurrence *asked = &span->recurrence;
    assert_int_equal(asked->replayed, 0);
    assert_int_equal(asked->source == DN_ZERO_SLOT, span->first_position == 0);
    assert_true(asked->source == DN_ZERO_SLOT ||
                world.states[asked->source] == stamps_of(self)[span->first_position - 1]);
}

static void save_states(job *self, const dn_span *span)
{
    const dn_recurrence *asked = &span->recurrence;
    for (size_t i = 0; i < asked->save_count; i++) {
        assert_in_range(asked->saves[i].after, i ? asked->saves[i - 1].after : 1, span->tokens);
        assert_in_range(asked->saves[i].slot, 0, world.scheduler.limits.slots - 1);
        world.states[asked->saves[i].slot] =
            stamps_of(self)[span->first_position + asked->saves[i].after - 1];
    }
}

static void read_span(job *self, const dn_span *span)
{
    const uint64_t *stamps = stamps_of(self);
    for (size_t table = 0; table < world.scheduler.limits.tables.count; table++)
        for (size_t i = first_seen(table, span->first_position); i < self->computed; i++) {
            dn_page page = self->tables[table][i / PAGE];
            if (page >= ROOMY_POOL || world.memory[page][i % PAGE] != stamps[i] + table)
                fail_msg("job %td, table %zu: position %zu in page %u is not its own",
                         self - world.jobs, table, i, page);
        }
}

/* The pages in use are exactly those that running jobs will read again. */
static void check_holdings(void)
{
    bool needed[ROOMY_POOL] = {0};
    size_t in_use = 0, running = 0, present = 0;
    for (EACH_JOB(self)) {
        present += !self->gone;
        running += self->running;
        assert_int_equal(self->sequence.running, self->running);
        for (size_t table = 0; self->running && table < world.scheduler.limits.tables.count;
             table++)
            for (size_t i = first_seen(table, self->computed) / PAGE;
                 i < dn_pages_for(self->computed); i++) {
                dn_page page = self->tables[table][i];
                assert_true(dn_pages_is_held(world.scheduler.pages, page));
                in_use += !needed[page];
                needed[page] = true;
            }
    }
    assert_int_equal(dn_pages_in_use(world.scheduler.pages), in_use);
    assert_in_range(dn_pages_idle(world.scheduler.pages), 0, world.scheduler.limits.idle_pages);
    assert_in_range(running, 0, world.scheduler.limits.max_sequences);
    assert_int_equal(world.scheduler.running, running);
    if (world.scheduler.slots) {
        assert_int_equal(dn_slots_owned(world.scheduler.slots), running);
        assert_in_range(dn_slots_snapshots(world.scheduler.slots), 0,
                        world.scheduler.limits.snapshots);
    }
    assert_int_equal(world.scheduler.sequences, present);
    assert_int_equal(world.scheduler.queried_tokens, world.queried_tokens);
    assert_int_equal(world.scheduler.hit_tokens, world.hit_tokens);
}

static job *job_of_span(size_t index)
{
    return (job *)world.scheduler.planned[index];
}

static void plan_step(size_t mixed_tokens)
{
    size_t decoding = count_decoding(), rows = 0;
    for (EACH_JOB(self))
        self->tokens_in_step = 0;
    dn_planner_fill(&world.scheduler, mixed_tokens, &world.step);
    for (EACH_JOB(self))
        decoding -=
            self->sequence.crowded && is_decoding(self) && self->rope_table == rope_table_of(self);
    bool gave_way = note_preemptions();
    for (size_t i = 0; i < world.step.span_count; i++) {
        assert_true(i == 0 || job_of_span(i - 1) < job_of_span(i));
        assert_int_equal(world.spans[i].first_token, rows);
        rows += world.spans[i].tokens;
        check_span(job_of_span(i), &world.spans[i]);
    }
    assert_int_equal(world.step.token_count, rows);
    check_passing();
    check_budgets(decoding, mixed_tokens, gave_way);
}

/* False if there was nothing to run. */
static bool run_step(size_t mixed_tokens)
{
    plan_step(mixed_tokens);
    for (size_t i = 0; i < world.step.span_count; i++)
        write_span(job_of_span(i), &world.spans[i]);
    for (size_t i = 0; i < world.step.span_count; i++)
        read_span(job_of_span(i), &world.spans[i]);
    for (size_t i = 0; world.scheduler.slots && i < world.step.span_count; i++) {
        check_source(job_of_span(i), &world.spans[i]);
        save_states(job_of_span(i), &world.spans[i]);
    }
    dn_scheduler_commit(&world.scheduler, &world.step);
    for (size_t i = 0; i < world.step.span_count; i++) {
        job *self = job_of_span(i);
        if (self->computed == self->final_length)
            leave(self);
        else if (self->computed == self->sequence.length)
            self->sequence.length++;
    }
    check_holdings();
    return world.step.span_count > 0;
}

/* The limit is far above what recomputation can cost, and stands for a livelock. */
static void run_until_idle(size_t mixed_tokens)
{
    for (size_t steps = 0; run_step(mixed_tokens); steps++)
        assert_in_range(steps, 0, 4 * MAX_JOBS * MAX_LENGTH);
}

static void end_world(void)
{
    run_until_idle(MAX_STEP_TOKENS);
    assert_int_equal(world.scheduler.sequences, 0);
    assert_int_equal(dn_pages_available(world.scheduler.pages), world.scheduler.limits.pages);
    dn_scheduler_free(&world.scheduler);
}

#endif
