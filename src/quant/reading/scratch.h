/* A buffer that grows to the largest piece that a thread has read. */
#ifndef DUNLIN_QUANT_READING_SCRATCH_H
#define DUNLIN_QUANT_READING_SCRATCH_H

#include "base/numbers.h"

#include <stdlib.h>

typedef struct {
    uint8_t *bytes;
    size_t capacity;
} dn_scratch;

/* Keeps nothing of what it held. NULL when out of memory. */
static inline void *dn_scratch_reserve(dn_scratch *scratch, size_t count, size_t item_bytes)
{
    size_t bytes = dn_max(dn_size_product(count, item_bytes), 1);
    if (bytes > scratch->capacity) {
        free(scratch->bytes);
        scratch->bytes = malloc(bytes);
        scratch->capacity = scratch->bytes ? bytes : 0;
    }
    return scratch->bytes;
}

#endif
