#include "base/interrupt.h"

#include "base/spare_time.h"

static _Thread_local const atomic_bool *watched;

void dn_interrupt_watch(const atomic_bool *flag)
{
    watched = flag;
    dn_spare_time_use(flag != NULL);
}

dunlin_status dn_interrupt_check(dunlin_error *error)
{
    if (!watched)
        return DUNLIN_OK;
    if (atomic_load_explicit(watched, memory_order_relaxed))
        return dn_fail(error, DUNLIN_ERROR_STOPPED, "the request was cancelled");
    dn_give_way();
    return DUNLIN_OK;
}
