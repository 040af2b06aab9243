/* The bodies in this folder are written once over a tier's `vec` type. A tier includes its
 * vector.h first, then the bodies that it wants. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INLINE_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INLINE_H

#include "executor/cpu/kernels/kernels.h"

/* Inlining with constant sizes and unrolling is what puts a tile in registers. Emulated and
 * sanitized builds skip both, which saves minutes of compiling. */
#ifdef DN_UNTUNED_KERNELS
#define DN_INLINE static __attribute__((unused))
#define DN_UNROLL
#else
#define DN_INLINE static inline __attribute__((always_inline, unused))
#ifdef __clang__
/* Given a count, Clang unrolls before it inlines, when it cannot yet know the sizes. */
#pragma clang diagnostic ignored "-Wpass-failed"
#define DN_UNROLL _Pragma("clang loop unroll(full)")
#else
#define DN_UNROLL _Pragma("GCC unroll 24")
#endif
#endif

#endif
