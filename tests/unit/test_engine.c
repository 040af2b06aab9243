/* The engine, however its steps are planned, launched and drawn from. */
#include "engine/engine.h"
#include "engine_world.h"

#include <assert.h>

static layout random_layout(uint64_t *random, bool runs_ahead, drafting drafts)
{
    layout made = {runs_ahead, .drafts = drafts};
    made.draws_on_host = one_in(random, 3);
    made.window_rows = one_in(random, 2) ? MOST_ROWS : random_size(random, 1, 7);
    made.step_tokens = random_size(random, 16, MOST_ROWS);
    made.sequences = random_size(random, 2, 16);
    made.replicas = random_size(random, 1, MOST_REPLICAS);
    made.stages = runs_ahead ? 1 : random_size(random, 1, 3);
    made.scarce_pages = one_in(random, 2);
    made.window = one_in(random, 2) ? 40 : 0;
    made.short_length = one_in(random, 3) ? 100 : 0;
    made.is_uncached = one_in(random, 8);
    if (one_in(random, 2)) {
        made.slots = made.sequences + random_size(random, 0, one_in(random, 2) ? 3 : 40);
        made.snapshots = random_size(random, 1, made.slots);
    }
    return made;
}

typedef struct {
    dunlin_stats stats;
    size_t stand_ins, replayed, snapshot_hits;
} tally;

static tally run_crowds(bool runs_ahead, drafting drafts, size_t count)
{
    tally sum = {0};
    for (uint64_t seed = 1; seed <= count; seed++) {
        uint64_t random = seed * 8 + drafts;
        layout asked = random_layout(&random, runs_ahead, drafts);
        world *self = start(prepare(asked));
        run_crowd(self, random);
        sum.stand_ins += self->executor.stand_ins;
        sum.replayed += self->executor.replayed;
        dunlin_stats stats = end(self);
        sum.snapshot_hits += asked.slots ? stats.prefix_cache_hits : 0;
        sum.stats.preemptions += stats.preemptions;
        sum.stats.prefix_cache_hits += stats.prefix_cache_hits;
        sum.stats.draft_tokens += stats.draft_tokens;
        sum.stats.accepted_tokens += stats.accepted_tokens;
    }
    assert_true(sum.stats.preemptions > 0 && sum.stats.prefix_cache_hits > 0);
    assert_true(sum.snapshot_hits > 0 && (sum.replayed > 0) == (runs_ahead || drafts));
    return sum;
}

static void test_planning_ahead_changes_no_output(void **state)
{
    (void)state;
    assert_true(run_crowds(true, NO_DRAFTS, 40).stand_ins > 0);
    assert_true(run_crowds(true, ADAPTIVE_NGRAMS, 15).stand_ins > 0);
}

static void test_stages_and_replicas_change_no_output(void **state)
{
    (void)state;
    run_crowds(false, NO_DRAFTS, 10);
}

static void test_adapters_in_few_slots_change_no_output(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        uint64_t random = seed;
        layout asked = random_layout(&random, seed % 2, (drafting)(seed % 5));
        asked.adapter_slots = random_size(&random, 1, MOST_ADAPTER_SLOTS);
        world *self = start(prepare(asked));
        run_crowd(self, random);
        assert_true(self->executor.adapter_moves > 0);
        end(self);
    }
}

/* Requests for the one slot's adapter never cease, and always overlap. */
static void test_a_popular_adapter_starves_no_other(void **state)
{
    (void)state;
    enum { TOKENS = 20, GAP = 5, MOST_STEPS = DN_ADAPTER_PATIENCE + 3 * TOKENS };
    layout asked = PLAIN;
    asked.adapter_slots = 1;
    world *self = start(prepare(asked));
    job popular = make_job(1, 5, TOKENS, OPTIONS[1]), rare = popular;
    popular.adapter = 1;
    rare.adapter = 2;
    dunlin_request *waiting = create(&rare), *others[MOST_STEPS / GAP + 1];
    size_t count = 0;
    for (size_t step = 0; step < MOST_STEPS; step++) {
        if (step % GAP == 0)
            dn_runner_add(&self->runner, others[count++] = create(&popular));
        if (step == GAP)
            dn_runner_add(&self->runner, waiting);
        dn_runner_step(&self->runner);
    }
    assert_true(is_over(waiting));
    while (dn_runner_step(&self->runner))
        continue;
    assert_int_equal(self->executor.adapter_moves, 3);
    end(self);
    dn_request_free(waiting);
    while (count)
        dn_request_free(others[--count]);
}

static void test_guesses_change_no_output(void **state)
{
    (void)state;
    static const drafting kinds[] = {NGRAMS, DRAFT_MODEL, BLOCK_DRAFT};
    for (size_t i = 0; i < 2 * DN_COUNT(kinds); i++) {
        dunlin_stats stats = run_crowds(i % 2, kinds[i / 2], 8).stats;
        assert_in_range(stats.accepted_tokens, 1, stats.draft_tokens - 1);
    }
}

static void test_every_step_after_the_first_is_launched_ahead(void **state)
{
    (void)state;
    for (size_t window_rows = 4; window_rows <= MOST_ROWS; window_rows *= 32) {
        layout asked = PLAIN;
        asked.runs_ahead = true;
        asked.window_rows = window_rows;
        world *self = start(prepare(asked));
        dunlin_request *requests[6];
        for (size_t i = 0; i < DN_COUNT(requests); i++) {
            job each = make_job(i + 1, 5, 50, OPTIONS[1]);
            dn_runner_add(&self->runner, requests[i] = create(&each));
        }
        while (dn_runner_step(&self->runner))
            continue;
        /* The tokens of all but the last window are known by then. */
        assert_int_equal(self->executor.stand_ins, 49 * (DN_COUNT(requests) % window_rows));
        assert_int_equal(end(self).steps, 50);
        for (size_t i = 0; i < DN_COUNT(requests); i++)
            dn_request_free(requests[i]);
    }
}

/* The page that a stand-in filled is found by a request that goes on from the answer. */
static void test_an_answer_that_ran_ahead_is_cached(void **state)
{
    (void)state;
    layout asked = PLAIN;
    asked.runs_ahead = true;
    world *self = start(prepare(asked));
    job first = make_job(1, 10, 60, OPTIONS[1]), second = first;
    dunlin_request *request = run_alone(self, &first);
    memcpy(second.prompt + 10, request->choices[0].output, 60 * sizeof(int32_t));
    second.length = 70;
    dn_request_free(request);
    request = run_alone(self, &second);
    assert_as_alone(request, &second, asked);
    dn_request_free(request);
    assert_int_equal(end(self).prefix_cache_hits, 2 * DN_PAGE_TOKENS);
}

static void test_a_slow_mask_only_delays_a_token_that_was_drawn_in_an_early_window(void **state)
{
    (void)state;
    layout asked = PLAIN;
    asked.runs_ahead = true;
    asked.window_rows = 1;
    world *self = start(prepare(asked));
    job jobs[] = {make_job(1, 5, 20, "\"structured_outputs\":{\"regex\":\"[0-7]{99}\"}"),
                  make_job(2, 5, 20, OPTIONS[1])};
    dunlin_request *requests[] = {create(&jobs[0]), create(&jobs[1])};
    assert(requests[0]);
    for (size_t i = 0; i < DN_COUNT(jobs); i++)
        dn_runner_add(&self->runner, requests[i]);
    for (size_t step = 0; step < 40; step++) {
        requests[0]->mask_job.busy = step == 5 || step == 6;
        dn_replica_find_masks(self->runner.replicas, requests[0], &self->masker);
        dn_runner_step(&self->runner);
    }
    for (size_t i = 0; i < DN_COUNT(jobs); i++) {
        assert_true(is_over(requests[i]));
        assert_as_alone(requests[i], &jobs[i], asked);
        dn_request_free(requests[i]);
    }
    end(self);
}

static world *start_recurrent(size_t step_tokens, bool is_uncached)
{
    layout asked = PLAIN;
    asked.step_tokens = step_tokens;
    asked.snapshots = 16;
    asked.slots = asked.sequences + asked.snapshots;
    asked.is_uncached = is_uncached;
    return start(prepare(asked));
}

/* Texts agree in their first `shared` tokens. Messages end before `first_end` and `last_end`. */
static job make_chat(size_t text, size_t shared, size_t first_end, size_t last_end, size_t length)
{
    job made = {.length = length, .max_tokens = 1, .options = OPTIONS[1]};
    for (size_t i = 0; i < length; i++)
        made.prompt[i] = i + 1 == first_end || i + 1 == last_end
                             ? END_TOKEN
                             : (int32_t)((i + (i < shared ? 0 : text)) % END_TOKEN);
    return made;
}

static size_t hit_of(world *self, job asked)
{
    dunlin_request *request = run_alone(self, &asked);
    assert_as_alone(request, &asked, self->asked);
    size_t hit = request->choices[request->sampling.choices - 1].sequence.cached;
    dn_request_free(request);
    return hit;
}

static void test_snapshots_lie_where_chats_part(void **state)
{
    (void)state;
    for (size_t step_tokens = 17; step_tokens <= MOST_ROWS; step_tokens += 37) {
        world *self = start_recurrent(step_tokens, false);
        job first = make_chat(0, 0, 70, 150, 200);
        assert_int_equal(hit_of(self, first), 0);
        assert_int_equal(hit_of(self, first), 192);
        assert_int_equal(hit_of(self, make_chat(1, 180, 70, 150, 250)), 128);
        assert_int_equal(hit_of(self, make_chat(2, 75, 70, 0, 200)), 64);
        end(self);
    }
}

static void test_prompts_without_messages_leave_snapshots_too(void **state)
{
    (void)state;
    world *self = start_recurrent(MOST_ROWS, false);
    job first = make_chat(0, 0, 0, 0, 163), longer = first;
    first.max_tokens = 70;
    dunlin_request *request = run_alone(self, &first);
    memcpy(longer.prompt + longer.length, request->choices[0].output, 70 * sizeof(int32_t));
    longer.length += 70;
    dn_request_free(request);
    assert_int_equal(hit_of(self, longer), 224);
    assert_int_equal(hit_of(self, make_chat(1, 159, 0, 0, 200)), 128);
    assert_int_equal(hit_of(self, make_chat(2, 70, 0, 0, 200)), 0);
    assert_int_equal(hit_of(self, make_chat(3, 70, 0, 0, 200)), 64);
    end(self);
}

static void test_choices_share_a_state_even_without_a_prefix_cache(void **state)
{
    (void)state;
    world *self = start_recurrent(MOST_ROWS, true);
    job asked = make_chat(0, 0, 70, 150, 200);
    hit_of(self, asked);
    assert_int_equal(dn_slots_snapshots(self->runner.replicas->scheduler.slots), 0);
    asked.options = "\"temperature\":1,\"ignore_eos\":true,\"n\":3";
    asked.max_tokens = 9;
    assert_int_equal(hit_of(self, asked), 192);
    end(self);
}

static void test_a_draft_is_drawn_at_once_unless_masks_or_costs_forbid(void **state)
{
    (void)state;
    static const struct {
        const char *options;
        bool draws_on_host, at_once;
    } cases[] = {
        {"\"temperature\":0,\"ignore_eos\":true,\"frequency_penalty\":0.05", false, true},
        {"\"temperature\":0,\"ignore_eos\":true", true, false},
        {"\"temperature\":0,\"structured_outputs\":{\"regex\":\"[0-7]{99}\"}", false, false},
    };
    for (size_t i = 0; i < DN_COUNT(cases); i++) {
        layout asked = PLAIN;
        asked.draws_on_host = cases[i].draws_on_host;
        asked.drafts = NGRAMS;
        world *self = start(prepare(asked));
        job each = make_job(1, 40, 60, cases[i].options);
        dn_request_free(run_alone(self, &each));
        size_t sets = self->executor.draw_sets;
        dunlin_stats stats = end(self);
        assert_true(stats.accepted_tokens > 0);
        assert_int_equal(sets, cases[i].at_once ? stats.steps : 60);
    }
}

static void read_to_the_end(dunlin_request *request, dunlin_status expected)
{
    const dunlin_output *output;
    dunlin_error error;
    dunlin_status status;
    while ((status = dunlin_next(request, -1, &output, &error)) == DUNLIN_OK && output)
        continue;
    assert_int_equal(status, expected);
    assert_true(dunlin_done(request));
    assert_true(status == DUNLIN_OK || strstr(error.message, "the card fell out"));
    dunlin_release(request);
}

static dunlin_status never_run(void *context, dunlin_error *error)
{
    (void)context;
    return dn_fail(error, DUNLIN_ERROR_INVALID, "a job ran on a failed executor");
}

static void fail_in_call(layout asked)
{
    world *self = prepare(asked);
    dn_engine *engine;
    assert_int_equal(dn_engine_start(self->setup, &engine, NULL), DUNLIN_OK);
    assert_int_equal(dn_engine_health(engine, NULL), DUNLIN_OK);
    job endless = make_job(1, 50, 200, "\"temperature\":1,\"ignore_eos\":true,\"n\":2");
    dunlin_request *requests[4];
    for (size_t i = 0; i < DN_COUNT(requests); i++)
        dn_engine_submit(engine, requests[i] = create(&endless));
    for (size_t i = 0; i < DN_COUNT(requests); i++)
        read_to_the_end(requests[i], DUNLIN_ERROR_DEVICE);

    dunlin_error error;
    assert_int_equal(dn_engine_health(engine, &error), DUNLIN_ERROR_DEVICE);
    assert_non_null(strstr(error.message, "the card fell out"));
    assert_int_equal(dn_engine_call(engine, never_run, NULL, NULL), DUNLIN_ERROR_DEVICE);
    dn_engine_submit(engine, requests[0] = create(&endless));
    read_to_the_end(requests[0], DUNLIN_ERROR_DEVICE);
    dunlin_stats stats = dn_engine_stats(engine);
    assert_int_equal(stats.kv_pages_in_use + stats.running + stats.waiting, 0);
    dn_engine_stop(engine);
    end(self);
}

static void test_a_failure_in_any_call_fails_every_request(void **state)
{
    (void)state;
    static const layout layouts[] = {
        {true, false, 2, 40, 4, 2, 1},
        {false, false, 4, 40, 4, 1, 3},
        {true, false, 4, 40, 4, 1, 1, .drafts = DRAFT_MODEL},
    };
    for (size_t i = 0; i < DN_COUNT(layouts); i++)
        for (layout asked = layouts[i]; ++asked.failing_call <= 40;)
            fail_in_call(asked);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_planning_ahead_changes_no_output),
        cmocka_unit_test(test_stages_and_replicas_change_no_output),
        cmocka_unit_test(test_adapters_in_few_slots_change_no_output),
        cmocka_unit_test(test_a_popular_adapter_starves_no_other),
        cmocka_unit_test(test_guesses_change_no_output),
        cmocka_unit_test(test_every_step_after_the_first_is_launched_ahead),
        cmocka_unit_test(test_an_answer_that_ran_ahead_is_cached),
        cmocka_unit_test(test_a_slow_mask_only_delays_a_token_that_was_drawn_in_an_early_window),
        cmocka_unit_test(test_snapshots_lie_where_chats_part),
        cmocka_unit_test(test_prompts_without_messages_leave_snapshots_too),
        cmocka_unit_test(test_choices_share_a_state_even_without_a_prefix_cache),
        cmocka_unit_test(test_a_draft_is_drawn_at_once_unless_masks_or_costs_forbid),
        cmocka_unit_test(test_a_failure_in_any_call_fails_every_request),
    };
    return cmocka_run_group_tests(tests, load_tokenizer, free_tokenizer);
}
