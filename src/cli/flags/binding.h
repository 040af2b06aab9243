/* VLLM_CPU_OMP_THREADS_BIND: a list of CPUs for each rank on a host, as in 0-3,8|4-7,9. */
#ifndef DUNLIN_CLI_FLAGS_BINDING_H
#define DUNLIN_CLI_FLAGS_BINDING_H

#include "base/error.h"

/* Checks every list, and binds this thread to the rank's. Where ranks outnumber the lists, those
 * are dealt round again. The library sizes its thread pool from the affinity that it inherits. */
dunlin_status dn_bind_rank_to_cpus(size_t rank, dunlin_error *error);

#endif
