/* The GPU instructions that kernels use beyond plain CUDA C. tests/cuda/ has a twin of this file
 * for the emulator. Kernels include device.cuh. */
#ifndef DUNLIN_EXECUTOR_CUDA_DEVICE_INSTRUCTIONS_CUH
#define DUNLIN_EXECUTOR_CUDA_DEVICE_INSTRUCTIONS_CUH

#include <stdint.h>

#define DN_DEVICE static __device__ __forceinline__
#define DN_METHOD __device__ __forceinline__
#define DN_UNROLL _Pragma("unroll")
#define DN_NO_UNROLL _Pragma("unroll 1")

/* Starts a kernel's definition, in which `a` is its one struct of arguments. A block has at most
 * `threads`, and registers are limited so that `blocks` of them fit a multiprocessor. */
#define DN_KERNEL(name, arguments, threads, blocks)                                                \
    extern "C" __global__ void __launch_bounds__(threads, blocks)                                  \
        name(const __grid_constant__ arguments a)

/* The block's shared memory, whose size the launch gives. Kernels have no other. */
template <typename T> DN_DEVICE T *dn_shared()
{
    extern __shared__ __align__(128) unsigned char dn_shared_bytes[];
    return reinterpret_cast<T *>(dn_shared_bytes);
}

/* Programmatic dependent launch. Until this returns, earlier kernels may still run: a thread must
 * write no global memory, and read none that they write. */
DN_DEVICE void dn_wait_for_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* The next kernel may start once every block has called this or ended. */
DN_DEVICE void dn_let_next_kernel_start()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* No instruction, but the compiler keeps the value in a register and does not derive it again. */
DN_DEVICE uint32_t dn_pin(uint32_t value)
{
    asm volatile("" : "+r"(value));
    return value;
}

/* atomicInc in global memory that also releases and acquires, which costs less than two fences. */
DN_DEVICE uint32_t dn_count_in_order(uint32_t *counter, uint32_t most)
{
    uint32_t old;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(old)
                 : "l"(__cvta_generic_to_global(counter)), "r"(most)
                 : "memory");
    return old;
}

/* One access of sizeof(T) bytes, aligned to that, in global or shared memory. */
template <typename T> DN_DEVICE T dn_load(const void *from)
{
    return *static_cast<const T *>(from);
}

template <typename T> DN_DEVICE void dn_store(void *to, T value)
{
    *static_cast<T *>(to) = value;
}

/* 16 bytes of global memory that are read once, and that no running kernel writes. */
DN_DEVICE uint4 dn_load_weights(const void *from)
{
    uint4 v;
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(__cvta_generic_to_global(from)));
    return v;
}

DN_DEVICE void dn_prefetch_l2(const void *from)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from)));
}

DN_DEVICE uint32_t dn_shared_address(const void *pointer)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* cp.async of 4, 8 or 16 aligned bytes, of which only the first `read` are read and the rest are 0.
 */
template <int bytes>
DN_DEVICE void dn_copy_async_part(void *shared, const void *from, uint32_t read)
{
    uint32_t to = dn_shared_address(shared);
    if constexpr (bytes == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                     "l"(__cvta_generic_to_global(from)), "r"(read)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to),
                     "l"(__cvta_generic_to_global(from)), "n"(bytes), "r"(read)
                     : "memory");
}

DN_DEVICE void dn_commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for this thread's commits but the last `pending`. Other threads need a barrier after it. */
template <int pending> DN_DEVICE void dn_wait_for_copies()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

/* The rest of the warp's instructions need all 32 lanes. Below, g is lane / 4 and t is lane % 4. */

/* ldmatrix of 2 or 4 matrices of 8 x 8 16-bit values. Lane 8m + r gives row r of matrix m, which is
 * 16 aligned bytes. out[m] gets [g][2t, 2t + 1], or [2t, 2t + 1][g] if `transposed`. */
template <bool transposed = false, int count>
DN_DEVICE void dn_load_matrices(uint32_t (&out)[count], const void *shared_row)
{
    static_assert(count == 2 || count == 4);
    uint32_t row = dn_shared_address(shared_row);
    if constexpr (count == 4 && transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(row)
                     : "memory");
    else if constexpr (count == 4)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(row)
                     : "memory");
    else if constexpr (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                     : "=r"(out[0]), "=r"(out[1])
                     : "r"(row)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                     : "=r"(out[0]), "=r"(out[1])
                     : "r"(row)
                     : "memory");
}

/* movmatrix: from [g][2t, 2t + 1] of an 8 x 8 matrix to [2t, 2t + 1][g]. */
DN_DEVICE uint32_t dn_transpose_matrix(uint32_t pair)
{
    uint32_t out;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(out) : "r"(pair));
    return out;
}

/* mma.sync m16n8k16: C[16][8] += A[16][16] B[16][8]. A pair has its first value in the low bits.
 *   a[0] = A[g][2t, 2t + 1]          a[2] = A[g][2t + 8, 2t + 9]
 *   a[1] = A[g + 8][2t, 2t + 1]      a[3] = A[g + 8][2t + 8, 2t + 9]
 *   b0 = B[2t, 2t + 1][g]            b1 = B[2t + 8, 2t + 9][g]
 *   c[0, 1] = C[g][2t, 2t + 1]       c[2, 3] = C[g + 8][2t, 2t + 1] */
DN_DEVICE void dn_mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

DN_DEVICE void dn_mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* m16n8k32 of signed bytes: as above, with depths 4t to 4t + 3 and 4t + 16 to 4t + 19. */
DN_DEVICE void dn_mma_int8(int32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* T has 4 or 8 bytes. */
template <typename T> DN_DEVICE T dn_shuffle(T value, unsigned from_lane)
{
    return __shfl_sync(~0U, value, from_lane);
}

DN_DEVICE uint32_t dn_ballot(bool vote)
{
    return __ballot_sync(~0U, vote);
}

template <typename T> DN_DEVICE T dn_shuffle_xor(T value, unsigned lane_mask)
{
    return __shfl_xor_sync(~0U, value, lane_mask);
}

/* prmt: each of the selector's four nibbles picks one of the 8 bytes, or with bit 3 its sign. */
DN_DEVICE uint32_t dn_permute_bytes(uint32_t low, uint32_t high, uint32_t selector)
{
    uint32_t out;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(out) : "r"(low), "r"(high), "r"(selector));
    return out;
}

/* (value & mask) | bits, in one lop3. */
DN_DEVICE uint32_t dn_and_or(uint32_t value, uint32_t mask, uint32_t bits)
{
    uint32_t out;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(out) : "r"(value), "r"(mask), "r"(bits));
    return out;
}

/* One half of a pair in both, which an fma of pairs reads at no cost. */
DN_DEVICE uint32_t dn_low_twice(uint32_t pair)
{
    asm("{.reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low};}" : "+r"(pair));
    return pair;
}

DN_DEVICE uint32_t dn_high_twice(uint32_t pair)
{
    asm("{.reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high};}" : "+r"(pair));
    return pair;
}

/* These four round once, to nearest even. */
DN_DEVICE uint32_t dn_pack_bf16(float low, float high)
{
    uint32_t out;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(out) : "f"(high), "f"(low));
    return out;
}

DN_DEVICE uint32_t dn_pack_f16(float low, float high)
{
    uint32_t out;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(out) : "f"(high), "f"(low));
    return out;
}

DN_DEVICE uint32_t dn_fma_bf16x2(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t out;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(out) : "r"(a), "r"(b), "r"(c));
    return out;
}

DN_DEVICE uint32_t dn_fma_f16x2(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t out;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(out) : "r"(a), "r"(b), "r"(c));
    return out;
}

DN_DEVICE float dn_widen_f16(uint16_t value)
{
    float out;
    asm("cvt.f32.f16 %0, %1;" : "=f"(out) : "h"(value));
    return out;
}

/* Within a unit in the last place, for normal numbers. */
DN_DEVICE float dn_fast_reciprocal(float x)
{
    float out;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(out) : "f"(x));
    return out;
}

/* Within 2 units in the last place. Results under 2^-126 are 0. */
DN_DEVICE float dn_fast_exp2(float x)
{
    float out;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(out) : "f"(x));
    return out;
}

#endif
