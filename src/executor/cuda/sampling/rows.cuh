/* A draw's logits, and their order. */
#ifndef DUNLIN_EXECUTOR_CUDA_SAMPLING_ROWS_CUH
#define DUNLIN_EXECUTOR_CUDA_SAMPLING_ROWS_CUH

#include "executor/cuda/device/device.cuh"
#include "executor/cuda/sampling/arguments.h"

/* Rises as the value falls. Adding zero makes -0 equal to 0. */
DN_DEVICE uint32_t key_of(float value)
{
    uint32_t bits = __float_as_uint(value + 0.0F);
    return bits >> 31 ? bits : bits ^ INT32_MAX;
}

DN_DEVICE float value_of(uint32_t key)
{
    return __uint_as_float(key >> 31 ? key : key ^ INT32_MAX);
}

/* The lowest place is the largest value's, and of equals the first's. */
DN_DEVICE uint64_t place_of(float value, uint32_t index)
{
    return (uint64_t)key_of(value) << 32 | index;
}

DN_DEVICE const float *raw_row(const dn_cuda_draw_arguments &a, const dn_cuda_draw &draw)
{
    return a.logits + (draw.row - a.first_row) * a.stride;
}

DN_DEVICE const float *adjusted_row(const dn_cuda_draw_arguments &a, const dn_cuda_draw &draw,
                                    size_t number)
{
    return draw.mask || draw.edits ? a.adjusted + number * a.vocabulary : raw_row(a, draw);
}

DN_DEVICE float scaled(float logit, float peak, float scale)
{
    return logit == peak ? 0 : (logit - peak) * scale;
}

#endif
