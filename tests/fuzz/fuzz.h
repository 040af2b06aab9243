/* What every libFuzzer target needs. */
#ifndef DUNLIN_TESTS_FUZZ_FUZZ_H
#define DUNLIN_TESTS_FUZZ_FUZZ_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool condition)
{
    if (!condition)
        abort();
}

#endif
