/* Gaps between tokens under load, with the planner on a model of a CPU's time: a 1.7B model's
 * weights take 50 ms to read, a row 3 ms of arithmetic, and a stream's attention 1.25 ms and a
 * new page 3 ms. */
#include "unit.h"

#include "engine/scheduling/mixing.h"
#include "engine/scheduling/planner.h"

#include <math.h>

enum { CLIENTS = 64, LENGTH = 8192, STEP_TOKENS = 512 };
static const double READ_S = 0.05, ROW_S = 0.003, ATTENTION_S = 0.00125, PAGE_S = 0.003;

typedef struct {
    dn_sequence sequence;
    dn_prompt prompt;
    double came_at, first_at, last_at;
} client;

static struct {
    dn_scheduler scheduler;
    dn_mixing mixing;
    dn_step step;
    dn_arena arena;
    client clients[CLIENTS];
    size_t count;
    double now, longest_gap;
} load;

static double step_s(dn_step_rows rows)
{
    return fmax(READ_S, ROW_S * (double)(rows.streams + rows.prompts)) +
           ATTENTION_S * (double)rows.streams;
}

static void begin(size_t seats)
{
    static const dn_rope rope;
    memset(&load, 0, sizeof load);
    load.mixing.is_host = true;
    dn_step_limits limits = {STEP_TOKENS, seats, LENGTH};
    dn_step_lay_out(&load.step, limits, 1, 0, &load.arena);
    assert_int_equal(dn_arena_commit(&load.arena, "steps", NULL), DUNLIN_OK);
    dn_step_lay_out(&load.step, limits, 1, 0, &load.arena);
    dn_scheduler_limits own = {seats, STEP_TOKENS, LENGTH, 4096, .tables = {1, 1}, .rope = &rope};
    assert_int_equal(dn_scheduler_init(&load.scheduler, own, NULL), DUNLIN_OK);
}

static int end(void **state)
{
    (void)state;
    dn_scheduler_free(&load.scheduler);
    dn_arena_free(&load.arena);
    return 0;
}

static const client *come(size_t prompt, size_t output)
{
    static const int32_t tokens[LENGTH];
    client *self = &load.clients[load.count++];
    *self = (client){{&self->prompt, tokens, prompt, .most_output = output},
                     {tokens, prompt, .salt = {{load.count}}},
                     load.now};
    dn_scheduler_add(&load.scheduler, &self->sequence);
    return self;
}

static void give_token(client *self)
{
    if (self->first_at > 0)
        load.longest_gap = fmax(load.longest_gap, load.now - self->last_at);
    else
        self->first_at = load.now;
    self->last_at = load.now;
    if (++self->sequence.length == self->prompt.length + self->sequence.most_output)
        dn_scheduler_remove(&load.scheduler, &self->sequence);
}

static void run_step(void)
{
    dn_scheduler *scheduler = &load.scheduler;
    dn_planner_ration(scheduler, 1);
    dn_planner_fill(scheduler, dn_mixing_take_tokens(&load.mixing), &load.step);
    assert_true(load.step.token_count > 0);
    dn_step_rows rows = {0};
    double seconds = 0;
    for (size_t i = 0; i < load.step.span_count; i++) {
        const dn_span *span = &load.step.spans[i];
        rows.streams += dn_is_decoding(scheduler->planned[i]);
        seconds +=
            PAGE_S * (double)(dn_pages_for(dn_span_end(span)) - dn_pages_for(span->first_position));
    }
    rows.prompts = load.step.token_count - rows.streams;
    seconds += step_s(rows);
    dn_scheduler_commit(scheduler, &load.step);
    dn_mixing_record(&load.mixing, rows, seconds);
    load.now += seconds;
    for (size_t i = 0; i < load.step.span_count; i++)
        if (scheduler->planned[i]->computed == scheduler->planned[i]->length)
            give_token((client *)scheduler->planned[i]);
}

static void run_all(void)
{
    while (load.scheduler.sequences)
        run_step();
}

/* Running all prompts before any answer is the quickest way through a burst. */
static void test_a_burst_has_short_gaps_and_takes_hardly_longer_than_prompts_first(void **state)
{
    for (size_t early = 0; early <= 3; early++) {
        begin(CLIENTS);
        for (size_t i = 0; i < 16; i++) {
            come(256, 128);
            if (i + 1 == early)
                run_step();
        }
        run_all();
        assert_true(load.longest_gap < 1.5 * step_s((dn_step_rows){16}));
        assert_true(load.now <
                    1.1 * (16 * (256 * ROW_S + 12 * PAGE_S) + 127 * step_s((dn_step_rows){16})));
        end(state);
    }
}

static void test_steady_arrivals_at_most_double_a_gap_and_wait_little(void **state)
{
    begin(CLIENTS);
    while (load.count < CLIENTS) {
        const client *last = come(256, 128);
        while (load.now < last->came_at + 1.5)
            run_step();
    }
    run_all();
    assert_true(load.longest_gap < 2 * step_s((dn_step_rows){16}));
    for (const client *self = load.clients; self < load.clients + CLIENTS; self++)
        assert_true(self->first_at - self->came_at < 2 * 256 * ROW_S);
    end(state);
}

static void test_prompts_get_more_beside_more_streams_though_they_never_cease(void **state)
{
    begin(CLIENTS);
    const client *stream = come(1, 4000);
    while (stream->sequence.length < 5)
        run_step();
    come(8000, 1);
    for (size_t i = 0; i < 5; i++)
        run_step();
    assert_in_range(load.step.token_count - 1, 24, 32);
    while (load.count < 61)
        come(1, 4000);
    for (size_t i = 0; i < 30; i++)
        run_step();
    assert_in_range(load.step.token_count - 60, 0.9 * 0.2 / ROW_S, 1.1 * 0.2 / ROW_S);
    end(state);
}

static void test_a_large_batch_that_is_over_does_not_lengthen_steps(void **state)
{
    begin(CLIENTS);
    while (load.count < 60)
        come(1, 5);
    run_all();
    load.longest_gap = 0;
    come(20, 100);
    come(2000, 1);
    run_all();
    assert_true(load.longest_gap < 2 * step_s((dn_step_rows){1}));
    end(state);
}

static void test_only_like_prompts_with_long_answers_wait_for_each_other(void **state)
{
    static const struct {
        size_t prompt, output, others, other_prompt, seats;
        bool waits;
    } cases[] = {
        {256, 128, 4, 256, 8, true},  {256, 128, 4, 256, 2, false},   {256, 16, 4, 256, 8, false},
        {60, 128, 1, 2000, 8, false}, {500, 4000, 4, 1500, 8, false}, {200, 128, 1, 3000, 8, false},
    };
    for (size_t i = 0; i < DN_COUNT(cases); i++) {
        begin(cases[i].seats);
        const client *first = come(cases[i].prompt, cases[i].output);
        while (load.count <= cases[i].others)
            come(cases[i].other_prompt, 128);
        run_all();
        assert_int_equal(first->first_at > 1.1 * STEP_TOKENS * ROW_S, cases[i].waits);
        end(state);
    }
}

static void test_waiting_for_a_like_prompt_is_never_waiting_for_an_older_long_one(void **state)
{
    begin(2);
    come(8000, 128);
    run_step();
    const client *first = come(256, 128);
    come(256, 128); /* finds no seat */
    run_all();
    assert_true(first->first_at - first->came_at < 3 * STEP_TOKENS * ROW_S);
    end(state);
}

/* Touching a page for the first time takes a virtual machine up to 2.4 ms a megabyte. */
static void test_a_bursts_streams_take_new_pages_in_different_steps(void **state)
{
    begin(CLIENTS);
    while (load.count < 16)
        come(256, 128);
    run_all();
    assert_true(load.longest_gap < step_s((dn_step_rows){16, 2}) + 1.5 * PAGE_S);
    end(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_burst_has_short_gaps_and_takes_hardly_longer_than_prompts_first),
        cmocka_unit_test(test_steady_arrivals_at_most_double_a_gap_and_wait_little),
        cmocka_unit_test(test_prompts_get_more_beside_more_streams_though_they_never_cease),
        cmocka_unit_test(test_a_large_batch_that_is_over_does_not_lengthen_steps),
        cmocka_unit_test(test_only_like_prompts_with_long_answers_wait_for_each_other),
        cmocka_unit_test(test_waiting_for_a_like_prompt_is_never_waiting_for_an_older_long_one),
        cmocka_unit_test(test_a_bursts_streams_take_new_pages_in_different_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
