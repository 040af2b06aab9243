#include "base/interrupt.h"

#include "base/clock.h"

#include <sched.h>

enum { CHECKS_PER_LOOK = 64 };
static const double LONGEST_RUN_SECONDS = 0.0005;

static _Thread_local struct {
    const atomic_bool *flag;
    size_t checks;
    double yield_at;
} watch;

void dn_interrupt_watch(const atomic_bool *flag)
{
    watch.flag = flag;
    watch.yield_at = dn_now() + LONGEST_RUN_SECONDS;
}

/* However low its priority, a thread keeps a core until the system's next tick, milliseconds later,
 * and a step that lacks one of its threads stands still. */
static void give_way(void)
{
    if (dn_now() < watch.yield_at)
        return;
    sched_yield();
    watch.yield_at = dn_now() + LONGEST_RUN_SECONDS;
}

dunlin_status dn_interrupt_check(dunlin_error *error)
{
    if (!watch.flag)
        return DUNLIN_OK;
    if (++watch.checks % CHECKS_PER_LOOK == 0)
        give_way();
    if (atomic_load_explicit(watch.flag, memory_order_relaxed))
        return dn_fail(error, DUNLIN_ERROR_STOPPED, "the request was cancelled");
    return DUNLIN_OK;
}
