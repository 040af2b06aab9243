/* A sum over the threads of a block, in a fixed order. */
#ifndef DUNLIN_EXECUTOR_CUDA_DEVICE_BLOCK_SUM_CUH
#define DUNLIN_EXECUTOR_CUDA_DEVICE_BLOCK_SUM_CUH

#include "executor/cuda/device/device.cuh"

/* All threads call this, and get the same bits. `words` is shared memory, one for each warp, which
 * is in use until the next barrier. */
DN_DEVICE float dn_block_sum(float value, float *words)
{
    value = dn_warp_sum(value);
    if (dn_lane() == 0)
        words[dn_warp()] = value;
    __syncthreads();
    float sum = 0;
    for (uint32_t warp = 0; warp < blockDim.x / DN_WARP; warp++)
        sum += words[warp];
    return sum;
}

#endif
