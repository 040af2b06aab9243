/* A pool of threads for parallel loops that last microseconds. Workers spin between loops, and
 * sleep once none has come for a few milliseconds. */
#ifndef DUNLIN_BASE_POOL_H
#define DUNLIN_BASE_POOL_H

#include "base/error.h"

#include <pthread.h>

typedef struct dn_pool dn_pool;

/* Handles items [begin, end). `thread` indexes per-thread scratch. */
typedef void dn_task(void *context, size_t thread, size_t begin, size_t end);

/* `threads` counts the caller. */
dunlin_status dn_pool_create(size_t threads, dn_pool **pool, dunlin_error *error);
void dn_pool_free(dn_pool *pool);
size_t dn_pool_threads(const dn_pool *pool);

/* Runs `task` over `count` items, at most `grain` at a time. Each thread walks its own contiguous
 * share and then helps with the others', so a thread that the system delays holds up only the
 * items it has begun. One caller at a time. Without a pool, the caller does all. */
void dn_pool_for(dn_pool *pool, size_t count, size_t grain, dn_task *task, void *context);

/* For each turn of a loop that waits for another thread, counted from 0. */
void dn_relax(size_t spins);

/* While this is on, the calling thread runs its loops by itself, so that it may use a pool that
 * has another caller. */
void dn_pool_work_alone(bool is_on);

/* Starts a thread that receives no signals: those belong to the program's own threads. */
dunlin_status dn_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                              dunlin_error *error);

#endif
