#include "cli/flags/binding.h"

#include "base/environment.h"
#include "cli/flags/flags.h"

#include <ctype.h>
#include <sched.h>
#include <stdlib.h>

static const char name[] = "VLLM_CPU_OMP_THREADS_BIND";

/* Reads a list such as 0-3,8, up to a bar. */
static bool read_cpu_list(const char *text, cpu_set_t *cpus)
{
    CPU_ZERO(cpus);
    for (char *end; isdigit((unsigned char)*text); text = end + 1) {
        unsigned long first = strtoul(text, &end, 10), last = first;
        if (end[0] == '-' && isdigit((unsigned char)end[1]))
            last = strtoul(end + 1, &end, 10);
        if (first > last || last >= CPU_SETSIZE)
            return false;
        for (unsigned long cpu = first; cpu <= last; cpu++)
            CPU_SET(cpu, cpus);
        if (*end != ',')
            return *end == '\0' || *end == '|';
    }
    return false;
}

static dunlin_status bind_to_list(const char *lists, size_t index, dunlin_error *error)
{
    const char *list = lists;
    cpu_set_t cpus;
    for (; index > 0; index--)
        list += strcspn(list, "|") + 1;
    if (!read_cpu_list(list, &cpus))
        return dn_fail_usage(error,
                             "%s must be a list of CPUs for each rank, such as 0-3,8|4-7,9, "
                             "not '%s'",
                             name, lists);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        return dn_fail_usage(error, "%s has %.*s, but this process may use none of those CPUs",
                             name, (int)strcspn(list, "|"), list);
    return DUNLIN_OK;
}

dunlin_status dn_bind_rank_to_cpus(size_t rank, dunlin_error *error)
{
    const char *lists = dn_variable(name);
    if (!lists || dn_among("auto|all|nobind", lists))
        return DUNLIN_OK;
    size_t count = 1;
    for (const char *letter = lists; *letter; letter++)
        count += *letter == '|';
    for (size_t i = 1; i <= count; i++)
        DN_TRY(bind_to_list(lists, (rank + i) % count, error));
    return DUNLIN_OK;
}
