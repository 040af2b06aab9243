/* Stops long work on a request, such as tokenising or compiling a schema, that nobody waits for any
 * more. The work fails with DUNLIN_ERROR_STOPPED. */
#ifndef DUNLIN_BASE_INTERRUPT_H
#define DUNLIN_BASE_INTERRUPT_H

#include "base/error.h"

#include <stdatomic.h>

/* The calling thread's work stops soon after any thread sets *flag. NULL ends the watch. */
void dn_interrupt_watch(const atomic_bool *flag);
/* Call it every few microseconds: a watched thread also gives way here (base/spare_time.h). */
dunlin_status dn_interrupt_check(dunlin_error *error);

#endif
