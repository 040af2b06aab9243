/* Where the step thread's time goes. Each lap gives the time since the last one, and the work that
 * was counted meanwhile, to an operation. It costs a clock reading, so it is always on. */
#ifndef DUNLIN_EXECUTOR_PROFILE_H
#define DUNLIN_EXECUTOR_PROFILE_H

#include "base/clock.h"

typedef enum {
    DN_OP_SCHEDULING,
    DN_OP_DRAFTING,
    DN_OP_EMBEDDING,
    DN_OP_NORMS,
    DN_OP_QKV,
    DN_OP_ROPE,
    DN_OP_ATTENTION,
    DN_OP_RECURRENCE,
    DN_OP_OUTPUT,
    DN_OP_ROUTING,
    DN_OP_GATE_UP,
    DN_OP_DOWN,
    DN_OP_HEAD,
    DN_OP_SAMPLING,
    DN_OP_EXCHANGE,
    DN_OP_DEVICE, /* starting work on an accelerator, and waiting for it */
    DN_OP_IDLE,
    DN_OPERATIONS
} dn_operation;

typedef struct {
    double seconds, bytes, flops; /* bytes of weights, keys and values that were read */
} dn_effort;

typedef struct {
    dn_effort totals[DN_OPERATIONS], counted;
    double last_lap;
} dn_profile;

/* A draft has no profile: all its time is one operation of its target's. */
static inline void dn_count_work(dn_profile *profile, size_t bytes, size_t multiply_adds)
{
    if (!profile)
        return;
    profile->counted.bytes += (double)bytes;
    profile->counted.flops += 2 * (double)multiply_adds;
}

static inline void dn_lap(dn_profile *profile, dn_operation operation)
{
    if (!profile)
        return;
    double now = dn_now();
    dn_effort *total = &profile->totals[operation];
    total->seconds += now - profile->last_lap;
    total->bytes += profile->counted.bytes;
    total->flops += profile->counted.flops;
    profile->counted = (dn_effort){0};
    profile->last_lap = now;
}

#endif
