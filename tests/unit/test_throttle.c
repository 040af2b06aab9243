/* Readers of bulk input take turns, but only while the model has work. */
#include "server/http/throttle.h"

#include "unit.h"

#include <stdlib.h>

static void count_turn(void *turns)
{
    ++*(int *)turns;
}

static void nobody_rests_beside_an_idle_model(void **state)
{
    (void)state;
    struct event_base *loop = event_base_new();
    atomic_size_t work = 0;
    dn_throttle throttle;
    assert_true(dn_throttle_init(&throttle, loop, &work));
    assert_false(dn_throttle_spend(&throttle, &(dn_throttled_reader){0}, DN_BYTES_PER_BEAT));
    dn_throttle_free(&throttle);
    event_base_free(loop);
}

static void a_beat_resumes_the_reader_that_has_rested_longest(void **state)
{
    (void)state;
    struct event_base *loop = event_base_new();
    atomic_size_t work = 1;
    dn_throttle throttle;
    assert_true(dn_throttle_init(&throttle, loop, &work));
    int turns[3] = {0};
    dn_throttled_reader readers[3];
    for (size_t i = 0; i < 3; i++)
        readers[i] = (dn_throttled_reader){.resume = count_turn, .owner = &turns[i]};

    assert_false(dn_throttle_spend(&throttle, &readers[0], DN_BYTES_PER_BEAT - 1));
    for (size_t i = 0; i < 3; i++)
        assert_true(dn_throttle_spend(&throttle, &readers[i], 1));
    dn_throttle_forget(&throttle, &readers[1]);
    event_base_loop(loop, EVLOOP_ONCE);
    assert_memory_equal(turns, ((int[]){1, 0, 0}), sizeof turns);
    assert_false(dn_throttle_spend(&throttle, &readers[0], 1));

    size_t bytes = (size_t)20 * DN_BYTES_PER_BEAT;
    dn_throttle_discard(&throttle, (dn_buffer){.data = calloc(bytes, 1), .length = bytes});
    assert_non_null(throttle.waste.data);
    event_base_dispatch(loop); /* until the beat stops */
    assert_memory_equal(turns, ((int[]){1, 0, 1}), sizeof turns);
    assert_null(throttle.waste.data);
    dn_throttle_free(&throttle);
    event_base_free(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nobody_rests_beside_an_idle_model),
        cmocka_unit_test(a_beat_resumes_the_reader_that_has_rested_longest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
