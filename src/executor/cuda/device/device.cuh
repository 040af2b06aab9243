/* What a kernel is written against, so that it also runs under the emulator.
 *
 * Of CUDA C, that is: threadIdx.x, blockIdx, blockDim.x and gridDim; __syncthreads,
 * __syncthreads_or,
 * __syncwarp and __threadfence; atomics on integers; the vector structs; math.h, min, max, and a
 * few intrinsics for bits. Blocks have one dimension and whole warps, and never wait for each
 * other. Nothing is contracted, so write fmaf. Leave out __restrict__, which lets a load move above
 * dn_wait_for_earlier_kernels. */
#ifndef DUNLIN_EXECUTOR_CUDA_DEVICE_DEVICE_CUH
#define DUNLIN_EXECUTOR_CUDA_DEVICE_DEVICE_CUH

#include "executor/cuda/device/instructions.cuh"

#include "base/numbers.h"

enum { DN_WARP = 32 };

DN_DEVICE unsigned dn_lane()
{
    return threadIdx.x % DN_WARP;
}

DN_DEVICE unsigned dn_warp()
{
    return threadIdx.x / DN_WARP;
}

DN_DEVICE float dn_low_bf16(uint32_t pair)
{
    return __uint_as_float(pair << 16);
}

DN_DEVICE float dn_high_bf16(uint32_t pair)
{
    return __uint_as_float(pair & 0xffff0000);
}

/* Unless `reads`, it writes zeros and reads nothing. */
template <int bytes> DN_DEVICE void dn_copy_async(void *shared, const void *from, bool reads = true)
{
    dn_copy_async_part<bytes>(shared, from, reads ? bytes : 0);
}

/* Over each `lanes` neighbouring lanes, which all get the same bits. */
template <int lanes = DN_WARP, typename T> DN_DEVICE T dn_warp_sum(T value)
{
    DN_UNROLL
    for (int distance = lanes / 2; distance; distance /= 2)
        value += dn_shuffle_xor(value, distance);
    return value;
}

/* Passes over NaN. */
template <int lanes = DN_WARP, typename T> DN_DEVICE T dn_warp_max(T value)
{
    DN_UNROLL
    for (int distance = lanes / 2; distance; distance /= 2)
        value = max(value, dn_shuffle_xor(value, distance));
    return value;
}

/* All threads of `blocks` blocks call this. It is true in the block that comes last, which then
 * sees what they all wrote. The counter starts at 0, and is left so. */
DN_DEVICE bool dn_is_last_block(uint32_t *counter, uint32_t blocks)
{
    bool is_last = false;
    __syncthreads();
    if (threadIdx.x == 0)
        is_last = dn_count_in_order(counter, blocks - 1) == blocks - 1;
    return __syncthreads_or(is_last);
}

#endif
