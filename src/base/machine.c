#include "base/machine.h"

#include "base/file.h"
#include "base/numbers.h"

#include <hwloc.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#endif

enum { SYSTEM_FILE_LIMIT = 1 << 20 };

/* The `index`th number after `label` in a system file, or SIZE_MAX where there is none, as with
 * a limit of "max" or -1. */
static size_t read_number(const char *folder, const char *file, const char *label, int index)
{
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    dn_buffer text = {0};
    char *at = dn_read_text(path, SYSTEM_FILE_LIMIT, &text, NULL) == DUNLIN_OK
                   ? strstr(text.data, label)
                   : NULL;
    long long number = -1;
    if (at)
        at += strlen(label);
    for (int i = 0; at && i <= index; i++) {
        const char *start = at;
        number = strtoll(start, &at, 10);
        if (at == start)
            number = -1;
    }
    dn_buffer_free(&text);
    return number < 0 ? SIZE_MAX : (size_t)number;
}

static void limit_cores(dn_machine *machine, size_t quota, size_t period)
{
    if (quota != SIZE_MAX && period != SIZE_MAX && period > 0)
        machine->cores = dn_min(machine->cores, dn_max(1, quota / period));
}

void dn_machine_limit(dn_machine *machine, size_t bytes, const char *limit)
{
    if (bytes >= machine->available_bytes)
        return;
    machine->available_bytes = bytes;
    machine->limit = limit;
}

/* File pages count as used in a cgroup but give way, so only anonymous memory is subtracted. */
static void limit_memory(dn_machine *machine, const char *folder, const char *file,
                         const char *anonymous_label)
{
    size_t limit = read_number(folder, file, "", 0);
    size_t anonymous = read_number(folder, "memory.stat", anonymous_label, 0);
    machine->memory_bytes = dn_min(machine->memory_bytes, limit);
    dn_machine_limit(machine, limit - (anonymous == SIZE_MAX ? 0 : dn_min(anonymous, limit)), file);
}

static void limit_by_group(dn_machine *machine, const char *folder)
{
    limit_cores(machine, read_number(folder, "cpu.max", "", 0),
                read_number(folder, "cpu.max", "", 1));
    limit_memory(machine, folder, "memory.max", "anon ");
    /* Past this one a process is not killed, but slowed to a crawl. */
    limit_memory(machine, folder, "memory.high", "anon ");
    /* The same limits under cgroup version 1. */
    limit_cores(machine, read_number(folder, "cpu.cfs_quota_us", "", 0),
                read_number(folder, "cpu.cfs_period_us", "", 0));
    limit_memory(machine, folder, "memory.limit_in_bytes", "total_rss ");
}

/* Each line is "id:controllers:path". The limits of a group's ancestors bind it too. */
static void limit_by_cgroups(dn_machine *machine)
{
    static const char root[] = "/sys/fs/cgroup";
    dn_buffer text = {0};
    char *rest = dn_read_text("/proc/self/cgroup", SYSTEM_FILE_LIMIT, &text, NULL) == DUNLIN_OK
                     ? text.data
                     : NULL;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (!line)
            continue;
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, line);
        for (; strlen(folder) >= sizeof root; *strrchr(folder, '/') = '\0')
            limit_by_group(machine, folder);
    }
    dn_buffer_free(&text);
}

static void limit_addresses(dn_machine *machine, int resource, const char *used_label,
                            const char *name)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return;
    size_t used_kib = read_number("/proc/self", "status", used_label, 0);
    size_t left =
        limit.rlim_cur - (used_kib == SIZE_MAX ? 0 : dn_min(used_kib << 10, limit.rlim_cur));
    if (left >= machine->address_bytes)
        return;
    machine->address_bytes = left;
    machine->address_limit = name;
}

static size_t stack_bytes(void)
{
    size_t bytes = 0;
    pthread_attr_t defaults;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &bytes);
    pthread_attr_destroy(&defaults);
    return bytes;
}

static size_t cache_bytes(hwloc_topology_t topology, hwloc_obj_type_t type, size_t fallback)
{
    hwloc_obj_t cache = hwloc_get_obj_by_type(topology, type, 0);
    return cache && cache->attr->cache.size ? cache->attr->cache.size : fallback;
}

/* What the calling thread may run on, or NULL. */
static hwloc_topology_t load_topology(void)
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return NULL;
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM);
    if (hwloc_topology_load(topology) != 0) {
        hwloc_topology_destroy(topology);
        return NULL;
    }
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    if (allowed && hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) == 0)
        hwloc_topology_restrict(topology, allowed, HWLOC_RESTRICT_FLAG_REMOVE_CPULESS);
    hwloc_bitmap_free(allowed);
    return topology;
}

static void read_topology(dn_machine *machine)
{
    hwloc_topology_t topology = load_topology();
    if (!topology)
        return;
    int cores = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE);
    if (cores > 0)
        machine->cores = (size_t)cores;
    machine->l2_bytes = cache_bytes(topology, HWLOC_OBJ_L2CACHE, machine->l2_bytes);
    machine->last_cache_bytes =
        cache_bytes(topology, HWLOC_OBJ_L3CACHE, machine->l2_bytes) *
        dn_max(1, (size_t)hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_L3CACHE));
    hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
    const char *name = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    if (name)
        snprintf(machine->cpu_name, sizeof machine->cpu_name, "%s", name);
    hwloc_topology_destroy(topology);
}

#if defined(__x86_64__)
/* Linux saves the tiles only for a process that has asked. It refuses before 5.16, and where a
 * thread's signal stack has no room for them. */
static bool obtain_amx(void)
{
    enum {
        BF16_TILE_AND_INT8 = 1 << 22 | 1 << 24 | 1 << 25,
        REQUEST_PERMISSION = 0x1023,
        TILE_DATA = 18
    };
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
           (d & BF16_TILE_AND_INT8) == BF16_TILE_AND_INT8 &&
           syscall(SYS_arch_prctl, (long)REQUEST_PERMISSION, (long)TILE_DATA) == 0;
}
#endif

static dn_cpu_features read_features(void)
{
    dn_cpu_features cpu = {0};
#if defined(__x86_64__)
    /* Every CPU with AVX2 and FMA has F16C. */
    cpu.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    /* Clang's builtin does not know this one. */
    unsigned more, unused;
    cpu.avx_vnni =
        cpu.avx2 && __get_cpuid_count(7, 1, &more, &unused, &unused, &unused) && more & 1 << 4;
    cpu.avx512 = cpu.avx2 && __builtin_cpu_supports("avx512f") &&
                 __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                 __builtin_cpu_supports("avx512vl");
    cpu.avx512_vnni = cpu.avx512 && __builtin_cpu_supports("avx512vnni");
    cpu.avx512_bf16 = cpu.avx512_vnni && __builtin_cpu_supports("avx512bf16") &&
                      __builtin_cpu_supports("avx512vbmi");
    cpu.amx = cpu.avx512_bf16 && obtain_amx();
    cpu.zen4 = cpu.avx512 && __builtin_cpu_is("amd");
#elif defined(__aarch64__)
    cpu.neon_dot = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    cpu.neon_i8mm = getauxval(AT_HWCAP2) & HWCAP2_I8MM;
    cpu.neon_bf16 = getauxval(AT_HWCAP2) & HWCAP2_BF16;
#endif
    return cpu;
}

dn_machine dn_machine_probe(void)
{
    long processors = sysconf(_SC_NPROCESSORS_ONLN);
    dn_machine machine = {
        .features = read_features(),
        .cpu_name = "unknown CPU",
        .cores = processors > 0 ? (size_t)processors : 1,
        .l2_bytes = 512 << 10,
        .last_cache_bytes = 32 << 20,
        .memory_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE),
        .address_bytes = SIZE_MAX,
        .stack_bytes = stack_bytes(),
    };
    size_t available_kib = read_number("/proc", "meminfo", "MemAvailable:", 0);
    machine.available_bytes = dn_min(machine.memory_bytes, dn_size_product(available_kib, 1024));
    read_topology(&machine);
    limit_by_cgroups(&machine);
    limit_addresses(&machine, RLIMIT_AS, "VmSize:", "ulimit -v");
    limit_addresses(&machine, RLIMIT_DATA, "VmData:", "ulimit -d");
    return machine;
}

size_t dn_machine_bind_share(size_t parts, size_t index)
{
    size_t cores = dn_machine_probe().cores;
    hwloc_topology_t topology = cores >= parts ? load_topology() : NULL;
    hwloc_cpuset_t *shares = topology ? calloc(parts, sizeof *shares) : NULL;
    if (shares) {
        hwloc_obj_t root = hwloc_get_root_obj(topology);
        int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
        if (hwloc_distrib(topology, &root, 1, shares, (unsigned)parts, depth, 0) == 0)
            hwloc_set_cpubind(topology, shares[index], HWLOC_CPUBIND_THREAD);
        for (size_t i = 0; i < parts; i++)
            hwloc_bitmap_free(shares[i]);
    }
    free(shares);
    if (topology)
        hwloc_topology_destroy(topology);
    return dn_max(cores / parts, 1);
}
