#include "base/pool.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

/* The pool's state is one word: the loop's number, whether workers may still join it, and how many
 * are inside. */
#define INSIDE_MASK UINT64_C(0x7fffffff)
#define OPEN UINT64_C(0x80000000)
#define NEXT_LOOP UINT64_C(0x100000000)

enum { SPINS_BEFORE_YIELD = 512, APART = 128 };
static const double SPIN_SECONDS = 0.004;

typedef struct {
    alignas(APART) atomic_size_t next;
    size_t end;
    dn_pool *pool;
    pthread_t thread;
} member;

struct dn_pool {
    alignas(APART) _Atomic uint64_t state;
    dn_task *task;
    void *context;
    size_t grain;
    alignas(APART) size_t threads;
    size_t started;
    atomic_size_t sleepers;
    atomic_bool stopping;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    member members[];
};

/* Yielding keeps a waiting thread from starving the one it waits for when cores are shared. */
void dn_relax(size_t spins)
{
    if (spins >= SPINS_BEFORE_YIELD) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void work(dn_pool *pool, size_t thread)
{
    for (size_t i = 0; i < pool->threads; i++) {
        member *share = &pool->members[(thread + i) % pool->threads];
        size_t begin = atomic_load_explicit(&share->next, memory_order_relaxed);
        while (begin < share->end) {
            /* An owner cuts its share evenly; a helper leaves half of what remains. */
            size_t left = share->end - begin;
            size_t pieces = dn_max(dn_divide_up(left, pool->grain), i == 0 ? 1 : 2);
            size_t end = begin + dn_divide_up(left, pieces);
            if (atomic_compare_exchange_weak_explicit(&share->next, &begin, end,
                                                      memory_order_relaxed, memory_order_relaxed)) {
                pool->task(pool->context, thread, begin, end);
                begin = end;
            }
        }
    }
}

static bool has_news(dn_pool *pool, uint64_t last_loop)
{
    return atomic_load(&pool->state) / NEXT_LOOP != last_loop || atomic_load(&pool->stopping);
}

static void await_news(dn_pool *pool, uint64_t last_loop)
{
    double deadline = 0;
    for (size_t spins = 0; !has_news(pool, last_loop); spins++) {
        dn_relax(spins);
        if (spins == SPINS_BEFORE_YIELD)
            deadline = dn_now() + SPIN_SECONDS;
        if (spins > SPINS_BEFORE_YIELD && dn_now() > deadline) {
            pthread_mutex_lock(&pool->lock);
            atomic_fetch_add(&pool->sleepers, 1);
            while (!has_news(pool, last_loop))
                pthread_cond_wait(&pool->wake, &pool->lock);
            atomic_fetch_sub(&pool->sleepers, 1);
            pthread_mutex_unlock(&pool->lock);
        }
    }
}

static void *run_worker(void *argument)
{
    member *self = argument;
    dn_pool *pool = self->pool;
    for (uint64_t last_loop = 0; await_news(pool, last_loop), !atomic_load(&pool->stopping);) {
        uint64_t state = atomic_fetch_add(&pool->state, 1);
        if (state & OPEN)
            work(pool, (size_t)(self - pool->members));
        atomic_fetch_sub(&pool->state, 1);
        last_loop = state / NEXT_LOOP;
    }
    return NULL;
}

static void wake_sleepers(dn_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static _Thread_local bool works_alone;

void dn_pool_work_alone(bool is_on)
{
    works_alone = is_on;
}

void dn_pool_for(dn_pool *pool, size_t count, size_t grain, dn_task *task, void *context)
{
    if (count <= 1 || !pool || works_alone) {
        for (size_t begin = 0; begin < count; begin += grain)
            task(context, 0, begin, dn_min(begin + grain, count));
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->grain = grain;
    for (size_t i = 0; i < pool->threads; i++) {
        atomic_store_explicit(&pool->members[i].next, count * i / pool->threads,
                              memory_order_relaxed);
        pool->members[i].end = count * (i + 1) / pool->threads;
    }
    atomic_fetch_add(&pool->state, NEXT_LOOP | OPEN);
    if (atomic_load(&pool->sleepers))
        wake_sleepers(pool);
    work(pool, 0);
    atomic_fetch_sub(&pool->state, OPEN);
    for (size_t spins = 0; atomic_load(&pool->state) & INSIDE_MASK; spins++)
        dn_relax(spins);
}

dunlin_status dn_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                              dunlin_error *error)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause)
        return dn_fail(error, DUNLIN_ERROR_MEMORY, "cannot start a thread: %s", strerror(cause));
    return DUNLIN_OK;
}

dunlin_status dn_pool_create(size_t threads, dn_pool **pool, dunlin_error *error)
{
    size_t bytes = sizeof(dn_pool) + threads * sizeof(member);
    dn_pool *created = aligned_alloc(APART, bytes);
    if (!created)
        return dn_fail_memory(error);
    memset(created, 0, bytes);
    created->threads = threads;
    pthread_mutex_init(&created->lock, NULL);
    pthread_cond_init(&created->wake, NULL);
    for (created->started = 1; created->started < threads; created->started++) {
        member *worker = &created->members[created->started];
        worker->pool = created;
        dunlin_status status = dn_thread_start(&worker->thread, run_worker, worker, error);
        if (status != DUNLIN_OK) {
            dn_pool_free(created);
            return status;
        }
    }
    *pool = created;
    return DUNLIN_OK;
}

void dn_pool_free(dn_pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->stopping, true);
    wake_sleepers(pool);
    for (size_t i = 1; i < pool->started; i++)
        pthread_join(pool->members[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

size_t dn_pool_threads(const dn_pool *pool)
{
    return pool->threads;
}
