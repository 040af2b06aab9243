/* With FAKE_amx set to `sound` or `faulty`, any x86 CPU runs the amx tier on the model of its
 * instructions. The linker's --wrap puts this in place of the choice of kernels. */
#include "../simde/amx.h"
#include "executor/cpu/kernels/kernels.h"

#include <stdlib.h>

#define EMULATED_TIER(name) void emulated_add_##name(dn_kernels *kernels);
VECTOR_TIERS
#undef EMULATED_TIER
#define EMULATED_TIER(name) emulated_add_##name(kernels);

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
__typeof__(dn_kernels_for) __real_dn_kernels_for, __wrap_dn_kernels_for;

dunlin_status __wrap_dn_kernels_for(dn_cpu_features cpu, const char *cap, dn_kernels *kernels,
                                    dunlin_error *error)
{
    const char *word = getenv("FAKE_amx");
    if (!word)
        return __real_dn_kernels_for(cpu, cap, kernels, error);
    amx_is_faulty = strcmp(word, "faulty") == 0;
    *kernels = dn_kernels_portable();
    VECTOR_TIERS
    return DUNLIN_OK;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
