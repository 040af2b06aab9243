/* Seeded random numbers, so that a failure repeats. A generator is any uint64_t. */
#ifndef DUNLIN_TESTS_RANDOM_H
#define DUNLIN_TESTS_RANDOM_H

#include "base/numbers.h"

#include <stdbool.h>

static inline uint64_t random_bits(uint64_t *generator)
{
    return *generator = dn_mix(*generator);
}

/* From `low` to `high`, both included. */
static inline size_t random_size(uint64_t *generator, size_t low, size_t high)
{
    return low + random_bits(generator) % (high - low + 1);
}

static inline bool one_in(uint64_t *generator, size_t odds)
{
    return random_size(generator, 1, odds) == 1;
}

/* Between -limit and limit. */
static inline float random_float(uint64_t *generator, float limit)
{
    return (float)((double)random_bits(generator) * 0x1p-63 - 1) * limit;
}

static inline void random_floats(uint64_t *generator, float *out, size_t count, float limit)
{
    for (size_t i = 0; i < count; i++)
        out[i] = random_float(generator, limit);
}

#endif
