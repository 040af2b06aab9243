/* What this machine offers to this process: instructions, cores, caches and memory. */
#ifndef DUNLIN_BASE_MACHINE_H
#define DUNLIN_BASE_MACHINE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    bool avx2; /* with FMA and F16C */
    bool avx_vnni;
    bool avx512, avx512_vnni;
    bool avx512_bf16; /* with VBMI */
    bool amx;         /* BF16 and int8, which the system lets this process use */
    bool zen4;        /* or a later core of AMD's */
    bool neon_dot, neon_i8mm, neon_bf16;
} dn_cpu_features;

typedef struct {
    dn_cpu_features features;
    char cpu_name[64];
    size_t cores; /* physical cores that affinity and the cgroup quota allow */
    size_t l2_bytes, last_cache_bytes;
    size_t memory_bytes, available_bytes; /* both within the cgroup limits */
    const char *limit;                    /* the setting that lowers available_bytes, or NULL */
    /* What this process may still reserve, touched or not, and the setting that says so. */
    size_t address_bytes;
    const char *address_limit;
    size_t stack_bytes; /* of a new thread */
} dn_machine;

dn_machine dn_machine_probe(void);
/* Lowers the available memory to `bytes`, if that is less, because of `limit`. */
void dn_machine_limit(dn_machine *machine, size_t bytes, const char *limit);
/* Binds the calling thread, and those that it starts, to one of `parts` shares of its CPUs, which
 * follow NUMA nodes and caches. Returns the share's cores. */
size_t dn_machine_bind_share(size_t parts, size_t index);

#endif
