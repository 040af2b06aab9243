/* What every layer computes with: kernels, threads, and the number formats fixed at load. */
#ifndef DUNLIN_EXECUTOR_CPU_COMPUTE_H
#define DUNLIN_EXECUTOR_CPU_COMPUTE_H

#include "base/pool.h"
#include "executor/cpu/kernels/kernels.h"
#include "executor/profile.h"

typedef struct {
    dn_kernels kernels;
    dn_pool *pool;
    dn_profile *profile;
    size_t threads, l2_bytes;
    bool rounds;  /* whether activations may be rounded, which --dtype float32 forbids */
    dn_feed feed; /* of the operands that blocks make */
    bool mostly_integers;
    dn_codes codes;        /* of those weights, if so */
    dn_float_type kv_type; /* any but F16 */
} dn_compute;

static inline dn_float_type dn_adapter_type(const dn_compute *compute)
{
    return compute->rounds ? DN_BF16 : DN_F32;
}

/* Measures the machine: streaming reads of a region well beyond the caches, and multiply-adds. */
dunlin_status dn_compute_limits(const dn_compute *compute, size_t cache_bytes, double *bytes_per_s,
                                double *flops_per_s, dunlin_error *error);

#endif
