/* Sizing steps and the KV pool against an accelerator's memory. */
#include "unit.h"

#include "api/plan/memory.h"

#include <string.h>

static const size_t GB = 1000 * 1000 * 1000, PAGE_BYTES = 1000 * 1000, TOKEN_WORK = 250 * 1000;
static size_t weight_bytes, slot_bytes;

static dunlin_status size_up(const dn_executor_setup *setup, dn_footprint *footprint,
                             dunlin_error *error)
{
    (void)error;
    *footprint =
        (dn_footprint){{weight_bytes}, setup->limits.tokens * TOKEN_WORK, PAGE_BYTES, slot_bytes};
    return DUNLIN_OK;
}

/* On a card of 80 GB, in a host that has next to no memory. */
static dn_plan fit(size_t weights, size_t free_bytes, dn_options options)
{
    static const dn_executor_kind kind = {.plan = size_up};
    static const dn_model decoder = {0};
    static dn_device device;
    device = (dn_device){&kind, "cuda", "Big Card", false, 80 * GB, free_bytes};
    weight_bytes = weights;
    options.prefix_caching = true;
    size_t length = options.max_model_len ? options.max_model_len : 1 << 17;
    dn_plan plan = {.machine = {.memory_bytes = GB, .available_bytes = 1},
                    .kind = &kind,
                    .executor = {&device, .mesh = DN_ONE_RANK, .limits = {4000, 256, length}},
                    .tables = {1, 1},
                    .is_recurrent = slot_bytes > 0};
    plan.executor.models[DN_TARGET].model = &decoder;
    assert_int_equal(dn_plan_fit(&plan, &options, NULL), DUNLIN_OK);
    return plan;
}

static void test_the_pool_takes_what_the_share_leaves(void **state)
{
    (void)state;
    dn_plan plan = fit(16 * GB, 79 * GB, (dn_options){0});
    assert_int_equal(plan.shortage.status, DUNLIN_OK);
    assert_int_equal(plan.executor.pages, (72 - 16 - 1) * 1000);
    assert_int_equal(plan.idle_pages, plan.executor.pages);
    assert_int_equal(fit(16 * GB, 79 * GB, (dn_options){.memory_share = 0.5}).executor.pages,
                     23000);
    dn_options sized = {.memory_share = 0.5, .kv_cache_bytes = 60 * GB};
    plan = fit(16 * GB, 79 * GB, sized);
    assert_int_equal(plan.shortage.status, DUNLIN_OK);
    assert_int_equal(plan.executor.pages, 60000);
}

static void test_the_pool_never_takes_the_last_free_bytes(void **state)
{
    (void)state;
    assert_int_equal(fit(16 * GB, 30 * GB, (dn_options){0}).executor.pages, 13000 - 1600);
    assert_int_equal(fit(16 * GB, 79 * GB, (dn_options){.memory_share = 1}).executor.pages,
                     62000 - 1600);
}

static void test_a_tight_fit_shortens_the_step_and_the_context(void **state)
{
    (void)state;
    dn_plan plan = fit(71 * GB, 79 * GB, (dn_options){0});
    assert_int_equal(plan.shortage.status, DUNLIN_OK);
    assert_int_equal(plan.executor.limits.tokens, 2000);
    assert_int_equal(plan.executor.limits.length, 500 * DN_PAGE_TOKENS);
}

static void test_a_shortage_names_the_device_and_the_limit(void **state)
{
    (void)state;
    assert_string_equal(fit(75 * GB, 79 * GB, (dn_options){0}).shortage.message,
                        "the model needs 76.00 GB of memory (75.00 GB of weights), but 72.00 GB is "
                        "available on the device cuda (Big Card) under gpu_memory_utilization; "
                        "raise that, or set quantization or tensor_parallel_size");
    assert_non_null(strstr(fit(75 * GB, 40 * GB, (dn_options){0}).shortage.message,
                           "(Big Card); stop other programs on it"));
    dunlin_error shortage = fit(16 * GB, 20 * GB, (dn_options){.kv_cache_bytes = 4 * GB}).shortage;
    assert_string_equal(shortage.message,
                        "kv_cache_memory_bytes is 4.00 GB, but 1.40 GB is "
                        "available beside the model on the device cuda (Big Card)");
    shortage = fit(16 * GB, 20 * GB, (dn_options){.max_model_len = 100000}).shortage;
    assert_string_equal(shortage.field, "max_model_len");
    assert_non_null(strstr(shortage.message, "(Big Card), which holds 44800 tokens"));
}

static dn_plan fit_recurrent(size_t weights, dn_options options)
{
    slot_bytes = GB / 10;
    dn_plan plan = fit(weights, 79 * GB, options);
    slot_bytes = 0;
    return plan;
}

static void test_slots_take_at_most_half_of_the_pool_and_cap_the_sequences(void **state)
{
    (void)state;
    static const struct {
        size_t weights_gb, asked_length, slots, sequences, pages, length;
    } cases[] = {
        {1, 0, 350, 256, 35000, 1 << 17}, {51, 0, 100, 75, 10000, 1 << 17},
        {65, 0, 19, 14, 4100, 1 << 17}, /* fewer, for the whole context */
        {69, 0, 10, 7, 1000, 32000},      {69, 60000, 1, 1, 1900, 60000},
    };
    for (size_t i = 0; i < DN_COUNT(cases); i++) {
        dn_options options = {.max_model_len = cases[i].asked_length};
        dn_plan plan = fit_recurrent(cases[i].weights_gb * GB, options);
        assert_int_equal(plan.shortage.status, DUNLIN_OK);
        assert_int_equal(plan.executor.slots, cases[i].slots);
        assert_int_equal(plan.executor.limits.spans, cases[i].sequences);
        assert_int_equal(plan.executor.pages, cases[i].pages);
        assert_int_equal(plan.executor.limits.length, cases[i].length);
    }
}

static void test_a_shortage_counts_the_state(void **state)
{
    (void)state;
    assert_string_equal(fit_recurrent(GB, (dn_options){.kv_cache_bytes = GB / 10}).shortage.message,
                        "a sequence needs 100.0 MB for its recurrent state, beside its pages, but "
                        "kv_cache_memory_bytes is 100.0 MB");
    assert_non_null(
        strstr(fit_recurrent(69 * GB, (dn_options){.max_model_len = 62000}).shortage.message,
               "which holds 60800 tokens"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_pool_takes_what_the_share_leaves),
        cmocka_unit_test(test_the_pool_never_takes_the_last_free_bytes),
        cmocka_unit_test(test_a_tight_fit_shortens_the_step_and_the_context),
        cmocka_unit_test(test_a_shortage_names_the_device_and_the_limit),
        cmocka_unit_test(test_slots_take_at_most_half_of_the_pool_and_cap_the_sequences),
        cmocka_unit_test(test_a_shortage_counts_the_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
