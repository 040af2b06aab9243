#ifndef DUNLIN_BASE_CLOCK_H
#define DUNLIN_BASE_CLOCK_H

#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <time.h>

static inline double dn_clock_seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Seconds from an arbitrary start; never goes back. */
static inline double dn_now(void)
{
    return dn_clock_seconds(CLOCK_MONOTONIC);
}

static inline struct timespec dn_timespec(double seconds)
{
    time_t whole = (time_t)seconds;
    return (struct timespec){whole, (long)((seconds - (double)whole) * 1e9)};
}

/* A signal may end it early. */
static inline void dn_sleep_until(double deadline)
{
    struct timespec until = dn_timespec(deadline);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

/* A condition whose deadlines are on dn_now's clock. */
static inline void dn_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* False once the deadline, which may be infinite, has passed. */
static inline bool dn_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                                           double deadline)
{
    if (isinf(deadline))
        return pthread_cond_wait(condition, lock) == 0;
    struct timespec until = dn_timespec(deadline);
    return pthread_cond_timedwait(condition, lock, &until) == 0;
}

#endif
