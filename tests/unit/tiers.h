/* Runs a program's tests on every kernel tier, native and emulated. A test's state is the tier's
 * dn_kernels. The build defines VECTOR_TIERS, and gives each tier of each test_kernels_*.c a line
 * of its own in CTest, so that the summary names the tiers that this CPU lacks. */
#ifndef DUNLIN_TESTS_TIERS_H
#define DUNLIN_TESTS_TIERS_H

#include "executor/cpu/kernels/kernels.h"
#include "unit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define TIER(name)
#define EMULATED_TIER(name) void emulated_add_##name(dn_kernels *kernels);
VECTOR_TIERS
#undef TIER
#undef EMULATED_TIER

enum { EXIT_SKIPPED = 77, MOST_TESTS = 64 };

/* Each tier adds to the ones before it. */
static const struct {
    const char *name;
    void (*add_emulated)(dn_kernels *kernels);
} TIERS[] = {{"portable", NULL},
#define TIER(name) {#name, NULL},
#define EMULATED_TIER(name) {#name, emulated_add_##name},
             VECTOR_TIERS
#undef TIER
#undef EMULATED_TIER
};

/* False if this CPU lacks the tier. */
static inline bool native_tier(const char *name, dn_kernels *kernels)
{
    return dn_kernels_for(dn_machine_probe().features, name, kernels, NULL) == DUNLIN_OK &&
           strcmp(kernels->name, name) == 0;
}

static inline dn_kernels emulated_tier(size_t tier)
{
    dn_kernels kernels = dn_kernels_portable();
    for (size_t i = 1; i <= tier; i++)
        TIERS[i].add_emulated(&kernels);
    return kernels;
}

static inline int run_on_tier(const char *label, dn_kernels kernels, const struct CMUnitTest *tests,
                              size_t count)
{
    struct CMUnitTest bound[MOST_TESTS];
    assert_in_range(count, 1, MOST_TESTS);
    for (size_t i = 0; i < count; i++) {
        bound[i] = tests[i];
        bound[i].initial_state = &kernels;
    }
    print_message("tier %s\n", label);
    return _cmocka_run_group_tests(label, bound, count, NULL, NULL);
}

/* `only` is NULL, or a label such as "avx2" or "emulated_avx2". Returns an exit status. */
static inline int run_on_tiers(const char *only, const struct CMUnitTest *tests, size_t count)
{
    int failures = 0, ran = 0;
    for (size_t tier = 0; tier < DN_COUNT(TIERS); tier++) {
        const char *name = TIERS[tier].name;
        if (!only || strcmp(only, name) == 0) {
            dn_kernels kernels;
            if (native_tier(name, &kernels)) {
                failures += run_on_tier(name, kernels, tests, count);
                ran++;
            } else {
                print_message("tier %s is skipped: this CPU lacks it\n", name);
            }
        }
        char label[64];
        snprintf(label, sizeof label, "emulated_%s", name);
        if (TIERS[tier].add_emulated && (!only || strcmp(only, label) == 0)) {
            failures += run_on_tier(label, emulated_tier(tier), tests, count);
            ran++;
        }
    }
    return failures ? EXIT_FAILURE : ran ? EXIT_SUCCESS : EXIT_SKIPPED;
}

/* A NaN agrees only with a NaN, and an infinity with itself. */
static inline bool is_close(double found, double expected, double tolerance)
{
    return isfinite(expected) ? fabs(found - expected) <= tolerance
                              : found == expected || (isnan(found) && isnan(expected));
}

/* All NaNs count as one. */
static inline bool same_bits(float a, float b)
{
    return dn_float_bits(a) == dn_float_bits(b) || (isnan(a) && isnan(b));
}

/* A copy of exactly this size, so that AddressSanitizer sees a kernel read past its end. */
static inline void *exact_copy(const void *memory, size_t bytes)
{
    void *copy = malloc(dn_max(bytes, 1));
    if (!copy)
        abort();
    return memcpy(copy, memory, bytes);
}

#endif
