/* Slow work beside running steps. A busy machine can only make these checks easier to pass. */
#include "base/clock.h"
#include "base/interrupt.h"
#include "base/spare_time.h"
#include "unit.h"

enum { THREADS = 3 };
static const double WORK_SECONDS = 0.02;

static void *work(void *unused)
{
    static const atomic_bool never;
    dn_interrupt_watch(&never);
    while (dn_clock_seconds(CLOCK_THREAD_CPUTIME_ID) < WORK_SECONDS)
        dn_interrupt_check(NULL);
    return unused;
}

static void test_all_slow_work_together_gets_a_part_of_one_core_and_ends(void **state)
{
    (void)state;
    pthread_t threads[THREADS];
    double start = dn_now();
    dn_spare_time_limit(0);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, NULL), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    dn_spare_time_lift_limit();
    assert_true(dn_now() - start > 3 * THREADS * WORK_SECONDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_all_slow_work_together_gets_a_part_of_one_core_and_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
