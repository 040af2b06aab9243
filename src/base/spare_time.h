/* Keeps slow work on a request, such as tokenising or finding a mask, from holding up the steps of
 * all. A low priority is not enough: whatever takes a core from a step keeps it until the system's
 * next tick, and the step stands still. So while steps run, such work goes in short turns, which
 * together fill the spare cores and a small part of one more. */
#ifndef DUNLIN_BASE_SPARE_TIME_H
#define DUNLIN_BASE_SPARE_TIME_H

#include <stdbool.h>
#include <stddef.h>

/* For the whole process: steps are running and leave this many cores, or have stopped. */
void dn_spare_time_limit(size_t spare_cores);
void dn_spare_time_lift_limit(void);

/* Whether the calling thread's work, from here on, is such work. */
void dn_spare_time_use(bool uses);
/* If it is, and its turn is over, waits for the next. Call it every few microseconds. */
void dn_give_way(void);

/* For loops whose rounds take nanoseconds. */
static inline void dn_give_way_at(size_t round)
{
    enum { PERIOD = 256 };
    if (round % PERIOD == PERIOD - 1)
        dn_give_way();
}

#endif
