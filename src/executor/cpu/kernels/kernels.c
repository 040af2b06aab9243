#include "executor/cpu/kernels/kernels.h"

const char *const dn_tier_names[] = {"portable",   "avx2",       "avxvnni",  "avx512",
                                     "avx512vnni", "avx512bf16", "amx",      "neon",
                                     "neondot",    "neoni8mm",   "neonbf16", NULL};

dunlin_status dn_kernels_for(dn_cpu_features cpu, const char *cap, dn_kernels *kernels,
                             dunlin_error *error)
{
    /* Each adds to those before it. */
    const struct {
        const char *name;
        bool runs;
        void (*add)(dn_kernels *kernels);
    } tiers[] = {
        {"portable", false, NULL},
#if defined(__x86_64__)
        {"avx2", cpu.avx2, dn_kernels_add_avx2},
        {"avxvnni", cpu.avx_vnni, dn_kernels_add_avxvnni},
        {"avx512", cpu.avx512, dn_kernels_add_avx512},
        {"avx512vnni", cpu.avx512_vnni, dn_kernels_add_avx512vnni},
        {"avx512bf16", cpu.avx512_bf16, dn_kernels_add_avx512bf16},
        {"amx", cpu.amx, dn_kernels_add_amx},
#elif defined(__aarch64__)
        {"neon", true, dn_kernels_add_neon},
        {"neondot", cpu.neon_dot, dn_kernels_add_neondot},
        {"neoni8mm", cpu.neon_i8mm, dn_kernels_add_neoni8mm},
        {"neonbf16", cpu.neon_bf16, dn_kernels_add_neonbf16},
#endif
    };
    bool capped = cap && *cap, known = !capped;
    for (size_t i = 0; capped && dn_tier_names[i]; i++)
        known |= strcmp(cap, dn_tier_names[i]) == 0;
    if (!known)
        return dn_fail_field(
            error, "DUNLIN_ISA",
            "DUNLIN_ISA must be portable, avx2, avxvnni, avx512, avx512vnni, avx512bf16, amx, "
            "neon, neondot, neoni8mm or neonbf16, not \"%.40s\"",
            cap);

    /* Another architecture's tier leaves the portable one. */
    size_t highest = DN_COUNT(tiers) - 1;
    while (capped && highest > 0 && strcmp(cap, tiers[highest].name) != 0)
        highest--;
    *kernels = dn_kernels_portable();
    for (size_t i = 0; i <= highest; i++)
        if (tiers[i].runs)
            tiers[i].add(kernels);
    kernels->integers.prefetches_near = cpu.zen4;
    return DUNLIN_OK;
}
