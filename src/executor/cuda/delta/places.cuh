/* Where the delta net's kernels find rows and slots. */
#ifndef DUNLIN_EXECUTOR_CUDA_DELTA_PLACES_CUH
#define DUNLIN_EXECUTOR_CUDA_DELTA_PLACES_CUH

#include "executor/cuda/device/device.cuh"

#include "executor/cuda/delta/arguments.h"

DN_DEVICE float *dn_delta_row(const dn_cuda_delta &a, uint32_t token)
{
    return a.rows + (size_t)token * a.stride;
}

DN_DEVICE float *dn_prepared_row(const dn_cuda_delta &a, uint32_t token)
{
    return dn_delta_row(a, token) + a.shape.prepared_at;
}

DN_DEVICE float *dn_slot(const dn_cuda_delta &a, uint32_t slot)
{
    return a.in_first_slot + slot * a.slot_stride;
}

/* The channels of the `taps` - 1 tokens before the span. NULL: zeros. */
DN_DEVICE const float *dn_inputs_before(const dn_cuda_delta &a, const dn_cuda_recurrence &span)
{
    if (span.source == DN_CUDA_ZERO_SLOT)
        return nullptr;
    return dn_slot(a, span.source) + a.shape.inputs_at + span.replayed * a.shape.channels;
}

DN_DEVICE float dn_silu(float x)
{
    return x / (1 + expf(-x));
}

#endif
