#include "base/spare_time.h"

#include "base/clock.h"

#include <stdatomic.h>

enum { CALLS_PER_LOOK = 16 };
static const double TURN_SECONDS = 0.00025;
/* A turn that overran, for want of a call, must not keep all others waiting for long. */
static const double LONGEST_CHARGE_SECONDS = 0.002;
/* A thread that wakes may wait for the next tick, and then makes up for it. */
static const double LATENESS_SECONDS = 0.004;
/* Work that has just begun has turns of its own, so that a crowd of slow work does not delay it. */
static const double YOUNG_SECONDS = 0.004;
/* Of a busy core, for young work and again for old. */
static const double TAKEN_SHARE = 0.125;

static _Atomic double allowed_cores; /* for each age; 0: no limit */
static _Atomic double booked_until[2];

static _Thread_local struct {
    bool uses;
    size_t calls;
    double began, turn_began; /* on the thread's own clock */
    double turn_ends;
} self;

void dn_spare_time_limit(size_t spare_cores)
{
    allowed_cores = (double)spare_cores / 2 + TAKEN_SHARE;
}

void dn_spare_time_lift_limit(void)
{
    allowed_cores = 0;
}

static double thread_seconds(void)
{
    return dn_clock_seconds(CLOCK_THREAD_CPUTIME_ID);
}

static void begin_turn(void)
{
    self.turn_began = thread_seconds();
    self.turn_ends = dn_now() + TURN_SECONDS;
}

void dn_spare_time_use(bool uses)
{
    self.uses = uses;
    begin_turn();
    self.began = self.turn_began;
}

/* Returns when the turn that has just ended is paid for. */
static double book(_Atomic double *until, double seconds, double cores)
{
    double earliest = dn_now() - seconds - LATENESS_SECONDS, before = *until, after;
    do
        after = fmax(before, earliest) + seconds / cores;
    while (!atomic_compare_exchange_weak(until, &before, after));
    return after;
}

void dn_give_way(void)
{
    if (!self.uses || ++self.calls % CALLS_PER_LOOK != 0 || dn_now() < self.turn_ends)
        return;
    double cores = allowed_cores, used = thread_seconds();
    if (cores > 0) {
        bool is_young = self.turn_began - self.began < YOUNG_SECONDS;
        dn_sleep_until(book(&booked_until[is_young],
                            fmin(used - self.turn_began, LONGEST_CHARGE_SECONDS), cores));
    }
    begin_turn();
}
