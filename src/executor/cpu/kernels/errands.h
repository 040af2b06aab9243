/* Memory that a tile product fetches on the side for what follows it. A few lines with each block
 * arrive while it multiplies, where a burst would stall it. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_ERRANDS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_ERRANDS_H

#include <stdbool.h>
#include <stddef.h>

/* A tile with fewer tokens waits for memory anyway. */
enum { DN_ERRAND_TOKENS = 3, DN_MOST_ERRANDS = 192 };

typedef struct {
    const char *at, *end;
} dn_errand;

typedef struct {
    dn_errand *next, *end;
    size_t block_bytes; /* beside each block of a panel; whole lines */
    bool begun;         /* some kernels run none */
    dn_errand list[DN_MOST_ERRANDS];
} dn_errands;

/* `errands` may be NULL. */
static inline __attribute__((always_inline)) void dn_run_errands(dn_errands *errands, size_t panels)
{
    if (!errands || errands->next == errands->end)
        return;
    dn_errand *errand = errands->next;
    const char *at = errand->at;
    size_t left = (size_t)(errand->end - at), bytes = panels * errands->block_bytes;
    if (left <= bytes) {
        bytes = left;
        errands->next++;
    }
    errand->at = at + bytes;
    errands->begun = true;
    for (size_t done = 0; done < bytes; done += 64)
        __builtin_prefetch(at + done, 0, 2);
}

#endif
