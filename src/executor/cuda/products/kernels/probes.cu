/* The limits that products are held against: a plain read, and mma.sync from registers. */
#include "executor/cuda/device/device.cuh"
#include "executor/cuda/products/arguments.h"

/* The result is stored only in a case that does not matter, which keeps the work alive. */
DN_DEVICE void keep(const dn_probe_arguments &a, uint32_t bits)
{
    if (bits == 0x9e3779b9)
        atomicAdd(a.result, 1U);
}

DN_KERNEL(dn_probe_read, dn_probe_arguments, DN_PROBE_THREADS, 4)
{
    constexpr int LOADS = 8;
    const uint4 *memory = static_cast<const uint4 *>(a.memory);
    size_t first = static_cast<size_t>(blockIdx.x) * LOADS * DN_PROBE_THREADS + threadIdx.x;
    uint32_t bits = 0;
    for (; first < a.count; first += static_cast<size_t>(gridDim.x) * LOADS * DN_PROBE_THREADS) {
        uint4 x[LOADS];
        DN_UNROLL
        for (int i = 0; i < LOADS; i++)
            x[i] = dn_load_weights(memory + dn_min(first + i * DN_PROBE_THREADS, a.count - 1));
        DN_UNROLL
        for (const uint4 &one : x)
            bits ^= one.x ^ one.y ^ one.z ^ one.w;
    }
    keep(a, bits);
}

/* On varied values, since zeros take less power and so run at a higher clock. */
DN_KERNEL(dn_probe_multiply, dn_probe_arguments, DN_PROBE_THREADS, 2)
{
    uint32_t x[4], bits = 0;
    DN_UNROLL
    for (int i = 0; i < 4; i++)
        x[i] = (static_cast<uint32_t>(dn_mix(threadIdx.x * 4 + i)) & 0x80ff80ff) | 0x3f003f00;
    float sums[DN_PROBE_MMAS][4] = {};
    for (uint32_t round = 0; round < static_cast<uint32_t>(a.count); round++) {
        DN_UNROLL
        for (int i = 0; i < DN_PROBE_MMAS; i++)
            dn_mma_bf16(sums[i], x, x[i % 4], x[i / 4]);
    }
    DN_UNROLL
    for (const float(&c)[4] : sums)
        bits ^= __float_as_uint(c[0] + c[1] + c[2] + c[3]);
    keep(a, bits);
}
