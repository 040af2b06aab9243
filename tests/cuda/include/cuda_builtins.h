/* The part of CUDA C that kernels may use, for the host's C++ compiler. */
#ifndef DUNLIN_TESTS_CUDA_CUDA_BUILTINS_H
#define DUNLIN_TESTS_CUDA_CUDA_BUILTINS_H

#include <math.h>

#include "base/numbers.h"
extern "C" {
#include "kernel_runtime.h"
}

#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define EMU_BUILTIN static __forceinline__
#define EMU_LINE int line = __builtin_LINE()

#define EMU_VECTORS(name, T)                                                                       \
    struct alignas(2 * sizeof(T)) name##2                                                          \
    {                                                                                              \
        T x, y;                                                                                    \
    };                                                                                             \
    struct alignas(4 * sizeof(T)) name##4                                                          \
    {                                                                                              \
        T x, y, z, w;                                                                              \
    };                                                                                             \
    EMU_BUILTIN name##2 make_##name##2(T x, T y)                                                   \
    {                                                                                              \
        return {x, y};                                                                             \
    }                                                                                              \
    EMU_BUILTIN name##4 make_##name##4(T x, T y, T z, T w)                                         \
    {                                                                                              \
        return {x, y, z, w};                                                                       \
    }
EMU_VECTORS(uint, unsigned)
EMU_VECTORS(int, int)
EMU_VECTORS(float, float)

struct emu_one_axis {
    unsigned x;
};

struct emu_three_axes {
    unsigned x, y, z;
};

#define EMU_AXES(first)                                                                            \
    (emu_three_axes{emu_coordinate_of(first), emu_coordinate_of((first) + 1),                      \
                    emu_coordinate_of((first) + 2)})
#define threadIdx (emu_one_axis{emu_coordinate_of(EMU_THREAD)})
#define blockDim (emu_one_axis{emu_coordinate_of(EMU_THREADS)})
#define blockIdx EMU_AXES(EMU_BLOCK)
#define gridDim EMU_AXES(EMU_BLOCKS)

#define __syncthreads() ((void)emu_sync_block(false, __LINE__))
#define __syncthreads_or(vote) emu_sync_block(vote, __LINE__)
#define __syncwarp() emu_sync_warp(__LINE__)
#define __threadfence() ((void)0)
#define __threadfence_system() ((void)0)

#define __float_as_uint dn_float_bits
#define __uint_as_float dn_float_from_bits
#define __float_as_int(x) ((int)dn_float_bits(x))
#define __int_as_float(x) dn_float_from_bits((unsigned)(x))
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
#define __ldcg(pointer) (*(pointer))
#define rsqrtf(x) (1 / sqrtf(x))

EMU_BUILTIN int __clz(unsigned x)
{
    return x ? __builtin_clz(x) : 32;
}

EMU_BUILTIN unsigned __umulhi(unsigned a, unsigned b)
{
    return (uint64_t)a * b >> 32;
}

EMU_BUILTIN int __float2int_rn(float x)
{
    return isnan(x) ? 0 : (int)fmin(fmax(rint(x), INT32_MIN), INT32_MAX);
}

/* As on the device, they pass over NaN. */
template <typename A, typename B> EMU_BUILTIN auto min(A a, B b)
{
    decltype(a + b) x = a, y = b;
    return y < x || x != x ? y : x;
}

template <typename A, typename B> EMU_BUILTIN auto max(A a, B b)
{
    decltype(a + b) x = a, y = b;
    return y > x || x != x ? y : x;
}

/* None takes floats, whose sum would depend on the order. */
#define EMU_ATOMIC(name, result)                                                                   \
    template <typename T, typename V>                                                              \
    static __attribute__((noinline, no_sanitize("thread"))) T name(T *place, V operand)            \
    {                                                                                              \
        static_assert(T(1) / 2 == 0 && sizeof(T) >= 4);                                            \
        emu_check_atomic(place, sizeof(T));                                                        \
        T old = *place, value = operand;                                                           \
        *place = (result);                                                                         \
        return old;                                                                                \
    }
EMU_ATOMIC(atomicAdd, old + value)
EMU_ATOMIC(atomicOr, old | value)
EMU_ATOMIC(atomicMax, old > value ? old : value)
EMU_ATOMIC(atomicMin, old < value ? old : value)
EMU_ATOMIC(atomicExch, value)
EMU_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

#endif
