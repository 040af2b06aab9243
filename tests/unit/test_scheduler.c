/* The scheduler in small stories and under random workloads. simulation.h checks every step. */
#include "random.h"
#include "simulation.h"

enum { ANY = MAX_STEP_TOKENS };

static dn_scheduler_limits pool_of(size_t pages)
{
    return (dn_scheduler_limits){.max_sequences = 4,
                                 .max_tokens = MAX_STEP_TOKENS,
                                 .pages = pages,
                                 .idle_pages = pages,
                                 .tables = {.count = 1, .full = 1}};
}

/* Runs a job that has just arrived, and gives the tokens that it took from the cache. */
static size_t hit_of(const job *self)
{
    run_until_idle(ANY);
    assert_true(self->gone);
    return self->sequence.cached;
}

static void test_prompts_share_what_decoding_leaves(void **state)
{
    (void)state;
    dn_scheduler_limits limits = pool_of(ROOMY_POOL);
    limits.max_tokens = 100;
    begin_world(limits, 0);
    job *first = arrive(1, 30, 9), *second = arrive(2, 200, 9), *third = arrive(3, 200, 9);
    static const size_t steps[][4] = {
        {10, 30, 70, 0}, {10, 1, 10, 0}, {ANY, 1, 99, 0}, {ANY, 1, 21, 78}, {ANY, 1, 1, 98}};
    for (size_t i = 0; i < DN_COUNT(steps); i++) {
        run_step(steps[i][0]);
        assert_int_equal(first->tokens_in_step, steps[i][1]);
        assert_int_equal(second->tokens_in_step, steps[i][2]);
        assert_int_equal(third->tokens_in_step, steps[i][3]);
    }
    end_world();
}

static dn_scheduler_limits narrow_steps(size_t seats)
{
    dn_scheduler_limits limits = pool_of(ROOMY_POOL);
    limits.max_tokens = PAGE;
    limits.max_sequences = seats;
    return limits;
}

static size_t steps_until_gone(const job *self)
{
    size_t steps = 0;
    for (; !self->gone; steps++)
        assert_true(run_step(ANY));
    return steps;
}

static void test_a_newcomer_runs_in_the_next_step_behind_long_prompts(void **state)
{
    (void)state;
    begin_world(narrow_steps(4), 0);
    job *longest = arrive(1, MAX_LENGTH, 0), *next = arrive(2, MAX_LENGTH, 0);
    run_step(ANY);
    job *middling = arrive(3, 2 * PAGE, 0);
    assert_int_equal(steps_until_gone(arrive(4, 1, 0)), 1);
    assert_int_equal(middling->tokens_in_step, PAGE / 2 - 1);
    assert_int_equal(steps_until_gone(middling), 4);
    assert_true(longest->running && !next->sequence.started);
    end_world();
}

static void test_a_cached_prompt_counts_as_short(void **state)
{
    (void)state;
    begin_world(narrow_steps(4), 0);
    hit_of(arrive(1, 9 * PAGE, 0));
    arrive(2, 5 * PAGE, 0);
    assert_int_equal(steps_until_gone(arrive(1, 9 * PAGE + 5, 0)), 1);
    end_world();
}

static void test_a_newcomer_waits_for_the_prefix_that_another_is_running(void **state)
{
    (void)state;
    begin_world(narrow_steps(4), 0);
    arrive(1, MAX_LENGTH, 0);
    job *shorter = arrive(1, 3 * PAGE + 1, 0);
    assert_int_equal(steps_until_gone(shorter), 4);
    assert_int_equal(shorter->sequence.cached, 3 * PAGE);
    end_world();
}

static void test_newcomers_never_starve_a_long_prompt(void **state)
{
    (void)state;
    begin_world(narrow_steps(3), 0);
    arrive(1, 5 * PAGE, 0);
    job *second = arrive(2, 5 * PAGE, 0);
    for (int32_t step = 0; step < 20; step++) {
        assert_false(second->gone);
        job *newcomer = arrive(3 + step, PAGE / 2, 0);
        run_step(ANY);
        assert_true(newcomer->gone);
    }
    assert_true(second->gone);
    end_world();
}

static job *arrive_with_choices(int32_t text, size_t choices)
{
    job *first = arrive(text, 1, 60);
    while (--choices)
        add_choice(60);
    return first;
}

static void test_a_request_has_every_seat_only_until_another_comes(void **state)
{
    (void)state;
    begin_world(narrow_steps(PAGE / 2), 0);
    job *many = arrive_with_choices(1, 20);
    run_step(ANY);
    assert_int_equal(seats_of(many), PAGE / 2);
    assert_int_equal(steps_until_gone(arrive(2, 1, 0)), 1);
    run_step(ANY);
    assert_int_equal(seats_of(many), PAGE / 2);

    job *rival = arrive_with_choices(3, 20);
    run_step(ANY);
    assert_true(seats_of(many) == PAGE / 4 && seats_of(rival) == PAGE / 4);
    assert_int_equal(steps_until_gone(arrive(4, 1, 0)), 1);
    end_world();
    assert_int_equal(world.preemptions, 1 + PAGE / 4 + 1);
}

static void test_a_single_choice_finds_a_seat_behind_a_queue_of_larger_requests(void **state)
{
    (void)state;
    begin_world(narrow_steps(PAGE / 2), 0);
    job *first = arrive_with_choices(1, 4), *last = NULL;
    for (int32_t text = 2; text <= 6; text++)
        last = arrive_with_choices(text, 4);
    run_step(ANY);
    assert_true(seats_of(first) == 4 && seats_of(last) == 0);
    assert_int_equal(steps_until_gone(arrive(7, 1, 0)), 1);

    /* Beyond a quarter of the seats, they queue. */
    for (int32_t text = 8; text < 16; text++)
        last = arrive(text, 1, 9);
    for (size_t i = 0; i < 3; i++)
        run_step(ANY);
    assert_true(last[-4].running && !last[-3].running);
    end_world();
}

static void test_the_prompts_of_a_parent_count_as_one_request(void **state)
{
    (void)state;
    begin_world(narrow_steps(PAGE / 2), 0);
    for (int32_t text = 1; text <= 40; text++)
        arrive(text, 1, 60)->prompt.parent = &world;
    run_step(ANY);
    assert_int_equal(world.scheduler.running, PAGE / 2);
    assert_int_equal(steps_until_gone(arrive(41, 1, 0)), 1);
    job *rival = arrive_with_choices(42, 4);
    run_step(ANY);
    assert_int_equal(seats_of(rival), 4);
    end_world();
}

static void test_a_late_prompt_joins_its_parent(void **state)
{
    (void)state;
    dn_scheduler scheduler = {0};
    dn_prompt ours = {.parent = &scheduler}, other = {0};
    dn_sequence first = {&ours}, between = {&other}, late = {&ours};
    dn_scheduler_add(&scheduler, &first);
    dn_scheduler_add(&scheduler, &between);
    dn_scheduler_add(&scheduler, &late);
    assert_true(first.younger == &late && late.younger == &between && !between.younger);
    assert_true(scheduler.youngest == &between && between.older == &late && late.older == &first);
}

static void test_a_short_prompt_passes_one_that_lacks_pages_only_while_that_is_held(void **state)
{
    (void)state;
    begin_world(pool_of(MAX_PAGES), 0);
    job *first = arrive(1, 5 * PAGE, 9), *large = arrive(2, 8 * PAGE, 0), *small = arrive(3, 1, 20);
    run_step(ANY);
    assert_true(first->running && !large->running && !small->running);
    hold(large);
    run_step(ANY);
    assert_true(small->running);

    large->sequence.held = false;
    job *late = arrive(4, 1, 0);
    while (!first->gone) {
        run_step(ANY);
        assert_false(large->sequence.started || late->sequence.started);
    }
    run_step(ANY);
    assert_true(large->gone && late->gone);
    end_world();
}

static void test_the_youngest_gives_way_and_resumes_from_the_cache(void **state)
{
    (void)state;
    begin_world(pool_of(MAX_PAGES), 0);
    job *older = arrive(1, 5 * PAGE, 3), *younger = arrive(2, 5 * PAGE, 3);
    run_step(ANY);
    run_step(ANY);
    assert_true(older->running && !younger->running);
    assert_int_equal(world.preemptions, 1);
    while (!younger->running)
        run_step(ANY);
    assert_true(older->gone);
    assert_int_equal(younger->tokens_in_step, PAGE + 1);
    assert_int_equal(younger->sequence.cached, 0);
    end_world();
}

static void test_a_prompt_waits_for_pages_that_running_ones_are_owed(void **state)
{
    (void)state;
    dn_scheduler_limits limits = pool_of(MAX_PAGES);
    begin_world(limits, 0);
    job *older = arrive(1, 2 * PAGE, 0);
    hold(older);
    arrive(2, 1, 20);
    job *chunked = arrive(3, 8 * PAGE, 0);
    hold(chunked);
    run_step(ANY);
    chunked->sequence.held = false;
    run_step(PAGE);
    older->sequence.held = false;
    run_step(PAGE);
    assert_true(chunked->running && !older->sequence.started);
    end_world();
    assert_int_equal(world.preemptions, 0);
}

static void test_hits_are_whole_pages_and_leave_the_last_token(void **state)
{
    (void)state;
    begin_world(pool_of(ROOMY_POOL), 0);
    assert_int_equal(hit_of(arrive(1, 2 * PAGE + 5, 2 * PAGE - 6)), 0);
    assert_int_equal(hit_of(arrive(1, 2 * PAGE, 0)), PAGE);
    assert_int_equal(hit_of(arrive(1, 2 * PAGE + 1, 0)), 2 * PAGE);
    assert_int_equal(hit_of(arrive(1, 5 * PAGE, 0)), 3 * PAGE);
    job *edited = arrive(1, 5 * PAGE, 0);
    edited->tokens[2 * PAGE - 1]++;
    assert_int_equal(hit_of(edited), PAGE);
    job *scored = arrive(1, 5 * PAGE, 0);
    scored->sequence.reusable = 2 * PAGE - 1;
    assert_int_equal(hit_of(scored), PAGE);
    end_world();
}

static void test_salts_and_embeddings_keep_prefixes_apart(void **state)
{
    (void)state;
    begin_world(pool_of(ROOMY_POOL), 0);
    for (size_t round = 0; round < 2; round++) {
        size_t expected = round * 3 * PAGE;
        for (uint64_t salt = 0; salt < 2; salt++) {
            job *salted = arrive(1, 100, 0);
            salted->prompt.salt.words[3] = salt;
            assert_int_equal(hit_of(salted), expected);
        }
        assert_int_equal(hit_of(embed(arrive(1, 100, 0))), expected);
        assert_int_equal(hit_of(embed(arrive(2, 100, 0))), expected);
    }
    job *edited = embed(arrive(1, 100, 0));
    edited->embeddings[2 * PAGE - 1][WIDTH - 1]++;
    assert_int_equal(hit_of(edited), PAGE);
    end_world();
}

static void test_the_least_recently_used_prefix_goes_first_from_its_end(void **state)
{
    (void)state;
    begin_world(pool_of(MAX_PAGES), 0);
    hit_of(arrive(1, 4 * PAGE, 0));
    hit_of(arrive(2, 4 * PAGE, 0));
    assert_int_equal(hit_of(arrive(1, 4 * PAGE + 1, 0)), 4 * PAGE);
    hit_of(arrive(3, 4 * PAGE + 1, 0));
    assert_int_equal(hit_of(arrive(1, 4 * PAGE + 1, 0)), 4 * PAGE);
    assert_int_equal(hit_of(arrive(2, 4 * PAGE + 1, 0)), PAGE);
    end_world();
}

static void test_idle_prefixes_are_capped(void **state)
{
    (void)state;
    for (size_t cap = 0; cap < 4; cap++) {
        dn_scheduler_limits limits = pool_of(ROOMY_POOL);
        limits.idle_pages = cap;
        begin_world(limits, 0);
        hit_of(arrive(1, 6 * PAGE, 0));
        assert_int_equal(hit_of(arrive(1, 6 * PAGE, 0)), cap * PAGE);
        end_world();
    }
}

static void test_a_window_fits_a_pool_shorter_than_its_sequence(void **state)
{
    (void)state;
    dn_scheduler_limits limits = pool_of(4);
    limits.max_tokens = 20;
    limits.tables = (dn_page_tables){.count = 1, .window = 50};
    begin_world(limits, 0);
    hit_of(arrive(1, 7 * PAGE, PAGE));
    assert_int_equal(hit_of(arrive(1, 9 * PAGE, PAGE)), 8 * PAGE);
    assert_int_equal(hit_of(arrive(1, 4 * PAGE, 0)), 0);
    end_world();
    assert_int_equal(world.preemptions, 0);
}

static void test_crossing_the_short_length_recomputes_under_the_long_table(void **state)
{
    (void)state;
    begin_world(pool_of(ROOMY_POOL), 100);
    job *crossing = arrive(1, 99, 5);
    static const size_t tokens[] = {99, 1, 101, 1};
    for (size_t i = 0; i < DN_COUNT(tokens); i++) {
        run_step(ANY);
        assert_int_equal(crossing->tokens_in_step, tokens[i]);
    }
    hit_of(arrive(2, 100, 0));
    assert_int_equal(hit_of(arrive(2, 101, 0)), 0);
    assert_int_equal(hit_of(arrive(2, 100, 0)), 3 * PAGE);
    assert_int_equal(hit_of(arrive(1, 101, 0)), 3 * PAGE);
    end_world();
}

static dn_scheduler_limits random_limits(uint64_t *random)
{
    dn_scheduler_limits limits = {.max_sequences = random_size(random, 1, 8)};
    limits.max_tokens = random_size(random, limits.max_sequences, one_in(random, 3) ? 40 : 300);
    limits.tables.count = random_size(random, 1, MAX_TABLES);
    limits.tables.full = random_size(random, 0, limits.tables.count);
    if (limits.tables.full < limits.tables.count)
        limits.tables.window = random_size(random, 1, 4 * PAGE);
    size_t least = dn_pages_needed(limits.tables, MAX_LENGTH, limits.max_tokens);
    limits.pages = one_in(random, 4) ? ROOMY_POOL : least;
    if (limits.pages == least && one_in(random, 2))
        limits.pages += random_size(random, 1, 2 * least);
    limits.idle_pages = one_in(random, 3) ? random_size(random, 0, least) : limits.pages;
    if (one_in(random, 3)) {
        limits.slots =
            random_size(random, limits.max_sequences, one_in(random, 2) ? 10 : MAX_SLOTS);
        limits.snapshots = random_size(random, 1, limits.slots);
    }
    return limits;
}

/* Lengths crowd around the ends of pages. */
static size_t random_length(uint64_t *random, size_t most)
{
    size_t length = random_size(random, 1, most);
    if (one_in(random, 2))
        length = dn_round_up(length, PAGE) + random_size(random, 0, 2) - 1;
    return dn_min(length, most);
}

static void arrive_at_random(uint64_t *random)
{
    size_t length = random_length(random, MAX_LENGTH);
    size_t output = length - random_length(random, length);
    job *self = arrive((int32_t)random_size(random, 1, 3), length - output, output);
    if (one_in(random, 2))
        self->tokens[random_size(random, 0, length - 1)]++;
    if (one_in(random, 4))
        embed(self);
    self->prompt.salt.words[3] = one_in(random, 5);
    if (one_in(random, 8))
        self->sequence.reusable = random_size(random, 0, length);
    self->sequence.held = one_in(random, 8);
    for (size_t more = one_in(random, 4) ? random_size(random, 1, 6) : 0;
         more && world.job_count < MAX_JOBS; more--)
        add_choice(output);
}

static void spoil_pages(void *context, dn_page first, size_t count)
{
    (void)context;
    memset(world.memory[first], 0, count * sizeof *world.memory);
}

static void meddle(uint64_t *random)
{
    job *self = &world.jobs[random_size(random, 0, world.job_count - 1)];
    if (self->gone)
        dn_pages_trim(world.scheduler.pages, spoil_pages, NULL);
    else if (self->sequence.held)
        self->sequence.held = false;
    else if (one_in(random, 4))
        hold(self);
    else if (one_in(random, 8))
        leave(self);
}

static void test_random_workloads_keep_every_rule(void **state)
{
    (void)state;
    size_t with_preemptions = 0, with_hits = 0, workloads = 160;
    for (uint64_t seed = 0; seed < workloads; seed++) {
        uint64_t random = seed;
        dn_scheduler_limits limits = random_limits(&random);
        begin_world(limits, one_in(&random, 3) ? random_length(&random, MAX_LENGTH) : 0);
        size_t steps_between_arrivals = random_size(&random, 1, 30);
        while (world.job_count < MAX_JOBS) {
            if (world.job_count == 0 || one_in(&random, steps_between_arrivals))
                arrive_at_random(&random);
            if (one_in(&random, 2))
                meddle(&random);
            run_step(random_size(&random, 1, limits.max_tokens));
        }
        run_until_idle(PAGE);
        for (EACH_JOB(self)) {
            assert_true(self->gone || self->sequence.held);
            self->sequence.held = false;
        }
        end_world();
        with_preemptions += world.preemptions > 0;
        with_hits += world.hit_tokens > 0;
    }
    assert_true(with_preemptions > workloads / 2 && with_hits > workloads / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_prompts_share_what_decoding_leaves),
        cmocka_unit_test(test_a_newcomer_runs_in_the_next_step_behind_long_prompts),
        cmocka_unit_test(test_a_cached_prompt_counts_as_short),
        cmocka_unit_test(test_a_newcomer_waits_for_the_prefix_that_another_is_running),
        cmocka_unit_test(test_newcomers_never_starve_a_long_prompt),
        cmocka_unit_test(test_a_request_has_every_seat_only_until_another_comes),
        cmocka_unit_test(test_a_single_choice_finds_a_seat_behind_a_queue_of_larger_requests),
        cmocka_unit_test(test_the_prompts_of_a_parent_count_as_one_request),
        cmocka_unit_test(test_a_late_prompt_joins_its_parent),
        cmocka_unit_test(test_a_short_prompt_passes_one_that_lacks_pages_only_while_that_is_held),
        cmocka_unit_test(test_the_youngest_gives_way_and_resumes_from_the_cache),
        cmocka_unit_test(test_a_prompt_waits_for_pages_that_running_ones_are_owed),
        cmocka_unit_test(test_hits_are_whole_pages_and_leave_the_last_token),
        cmocka_unit_test(test_salts_and_embeddings_keep_prefixes_apart),
        cmocka_unit_test(test_the_least_recently_used_prefix_goes_first_from_its_end),
        cmocka_unit_test(test_idle_prefixes_are_capped),
        cmocka_unit_test(test_a_window_fits_a_pool_shorter_than_its_sequence),
        cmocka_unit_test(test_crossing_the_short_length_recomputes_under_the_long_table),
        cmocka_unit_test(test_random_workloads_keep_every_rule),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
