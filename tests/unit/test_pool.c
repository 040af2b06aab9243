/* The thread pool. Workers only count, since cmocka's checks belong to the main thread. */
#include "base/pool.h"
#include "random.h"
#include "unit.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

enum { MOST_THREADS = 5, MOST_ITEMS = 300, SECONDS_BEFORE_GIVING_UP = 120 };

typedef struct {
    size_t threads, count, grain;
    unsigned visits[MOST_ITEMS];
    atomic_bool busy[MOST_THREADS];
    atomic_size_t faults, arrived, done;
} tally;

static void visit(void *context, size_t thread, size_t begin, size_t end)
{
    tally *loop = context;
    if (thread >= loop->threads || begin >= end || end > loop->count || end - begin > loop->grain ||
        atomic_exchange(&loop->busy[thread], true)) {
        loop->faults++;
        return;
    }
    for (size_t i = begin; i < end; i++)
        loop->visits[i]++;
    loop->busy[thread] = false;
}

static void run_loop(dn_pool *pool, size_t count, size_t grain, dn_task *task)
{
    tally loop = {.threads = dn_pool_threads(pool), .count = count, .grain = grain};
    dn_pool_for(pool, count, grain, task, &loop);
    assert_int_equal(loop.faults, 0);
    for (size_t i = 0; i < MOST_ITEMS; i++)
        assert_int_equal(loop.visits[i], i < count);
}

static dn_pool *pool_of(size_t threads)
{
    dn_pool *pool;
    assert_int_equal(dn_pool_create(threads, &pool, NULL), DUNLIN_OK);
    assert_int_equal(dn_pool_threads(pool), threads);
    return pool;
}

static void test_every_item_runs_once_in_pieces_within_the_grain(void **state)
{
    (void)state;
    uint64_t random = 1;
    for (size_t threads = 1; threads <= MOST_THREADS; threads++) {
        dn_pool *pool = pool_of(threads);
        for (size_t round = 0; round < 500; round++) {
            size_t count = random_size(&random, 0, round % 2 ? MOST_ITEMS : 2 * threads);
            run_loop(pool, count, random_size(&random, 1, 40), visit);
        }
        dn_pool_free(pool);
    }
}

static void wait_for_all_threads(void *context, size_t thread, size_t begin, size_t end)
{
    tally *loop = context;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    loop->faults += sigismember(&blocked, SIGINT) != (thread > 0);
    for (loop->arrived++; loop->arrived < loop->threads;)
        sched_yield();
    visit(context, thread, begin, end);
}

static void test_sleeping_workers_wake_and_take_no_signals(void **state)
{
    (void)state;
    dn_pool *pool = pool_of(3);
    for (size_t round = 0; round < 3; round++) {
        run_loop(pool, 3, 1, wait_for_all_threads);
        nanosleep(&(struct timespec){.tv_nsec = 30000000}, NULL);
    }
    dn_pool_free(pool);
}

static void stall_on_the_first_item(void *context, size_t thread, size_t begin, size_t end)
{
    tally *loop = context;
    while (begin == 0 && loop->done < loop->count - 1)
        sched_yield();
    visit(context, thread, begin, end);
    loop->done++;
}

static void test_others_finish_the_share_of_a_stalled_thread(void **state)
{
    (void)state;
    dn_pool *pool = pool_of(2);
    run_loop(pool, MOST_ITEMS, 1, stall_on_the_first_item);
    dn_pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_item_runs_once_in_pieces_within_the_grain),
        cmocka_unit_test(test_sleeping_workers_wake_and_take_no_signals),
        cmocka_unit_test(test_others_finish_the_share_of_a_stalled_thread),
    };
    alarm(SECONDS_BEFORE_GIVING_UP); /* a broken pool hangs */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
