#include "kernels/kernels.h"

enum { PORTABLE, AVX2, AVX512, AVX512_VNNI, AVX512_BF16, HIGHEST = AVX512_BF16 };

dunlin_status dn_kernels_for(dn_cpu_features cpu, const char *cap, dn_kernels *kernels,
                             dunlin_error *error)
{
    static const struct {
        const char *name;
        int level;
    } caps[] = {{"portable", PORTABLE},      {"avx2", AVX2},
                {"avx512", AVX512},          {"avx512vnni", AVX512_VNNI},
                {"avx512bf16", AVX512_BF16}, {"neon", PORTABLE}};
    int level = cap && *cap ? -1 : HIGHEST;
    for (size_t i = 0; cap && i < DN_COUNT(caps); i++)
        if (strcmp(cap, caps[i].name) == 0)
            level = caps[i].level;
    if (level < 0)
        return dn_fail_field(error, "DUNLIN_ISA",
                             "DUNLIN_ISA must be portable, avx2, avx512, avx512vnni, avx512bf16 or "
                             "neon, not \"%.40s\"",
                             cap);

    *kernels = dn_kernels_portable();
#if defined(__x86_64__)
    if (cpu.avx2 && level >= AVX2)
        dn_kernels_add_avx2(kernels);
    if (cpu.avx512 && level >= AVX512)
        dn_kernels_add_avx512(kernels);
    if (cpu.avx512_vnni && level >= AVX512_VNNI)
        dn_kernels_add_avx512vnni(kernels);
    if (cpu.avx512_bf16 && level >= AVX512_BF16)
        dn_kernels_add_avx512bf16(kernels);
#else
    (void)cpu;
#endif
    return DUNLIN_OK;
}
