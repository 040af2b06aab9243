#include "executor/cuda/device/device.cuh"

#include "executor/cuda/crossing/arguments.h"

namespace
{

DN_DEVICE float4 operator+(float4 a, float4 b)
{
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

/* All loads start before the first is waited for, since a peer is far away. */
template <typename T> DN_DEVICE void sum_parts(const dn_cuda_summing &a, size_t i)
{
    T parts[DN_CUDA_MOST_PEERS] = {};
    DN_UNROLL
    for (uint32_t part = 0; part < DN_CUDA_MOST_PEERS; part++)
        if (part < a.part_count)
            parts[part] = dn_load<T>(a.parts[part] + i);
    T sum = parts[0];
    DN_UNROLL
    for (uint32_t part = 1; part < DN_CUDA_MOST_PEERS; part++)
        if (part < a.part_count)
            sum = sum + parts[part];
    dn_store(a.to + i, a.add ? dn_load<T>(a.to + i) + sum : sum);
}

} // namespace

DN_KERNEL(dn_sum_parts, dn_cuda_summing, DN_CUDA_SUM_THREADS, 1)
{
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    size_t i = a.first + ((size_t)blockIdx.x * blockDim.x + threadIdx.x) * DN_CUDA_SUM_UNIT;
    if (i + DN_CUDA_SUM_UNIT <= a.end) {
        sum_parts<float4>(a, i);
        return;
    }
    for (; i < a.end; i++)
        sum_parts<float>(a, i);
}
