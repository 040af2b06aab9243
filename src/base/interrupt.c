#include "base/interrupt.h"

static _Thread_local const atomic_bool *watched;

void dn_interrupt_watch(const atomic_bool *flag)
{
    watched = flag;
}

dunlin_status dn_interrupt_check(dunlin_error *error)
{
    if (watched && atomic_load_explicit(watched, memory_order_relaxed))
        return dn_fail(error, DUNLIN_ERROR_STOPPED, "the request was cancelled");
    return DUNLIN_OK;
}
