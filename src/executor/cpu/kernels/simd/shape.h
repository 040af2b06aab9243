/* A tier's tile, and what keeps one in registers. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_SHAPE_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_SHAPE_H

enum { PANEL_ROWS = 2 * LANES, TILE_TOKENS = ACCUMULATORS / 2 };

/* Integer sums. As an ivec, whose lanes are 64 bits to GCC, they would be spilled in every loop. */
typedef int32_t dn_dots __attribute__((vector_size(sizeof(ivec))));

/* Expands run(n) for each count, so that every copy of a loop knows its own. */
#define DN_WITH_CONSTANT_TOKENS(tokens, run)                                                       \
    switch (tokens) {                                                                              \
    case 1:                                                                                        \
        run(1);                                                                                    \
        break;                                                                                     \
    case 2:                                                                                        \
        run(2);                                                                                    \
        break;                                                                                     \
    case 3:                                                                                        \
        run(3);                                                                                    \
        break;                                                                                     \
    case 4:                                                                                        \
        run(4);                                                                                    \
        break;                                                                                     \
    case 5:                                                                                        \
        run(5);                                                                                    \
        break;                                                                                     \
    case 6:                                                                                        \
        run(6);                                                                                    \
        break;                                                                                     \
    case 7:                                                                                        \
        run(7);                                                                                    \
        break;                                                                                     \
    case 8:                                                                                        \
        run(8);                                                                                    \
        break;                                                                                     \
    case 9:                                                                                        \
        run(9);                                                                                    \
        break;                                                                                     \
    case 10:                                                                                       \
        run(10);                                                                                   \
        break;                                                                                     \
    case 11:                                                                                       \
        run(11);                                                                                   \
        break;                                                                                     \
    default:                                                                                       \
        run(DN_MAX_TILE_TOKENS);                                                                   \
    }

/* sum + a * b. Given the intrinsic, GCC reorders and copies sums until they no longer fit the
 * registers, which costs up to a quarter of the speed. */
DN_INLINE vec vec_accumulate(vec sum, vec a, vec b)
{
#if defined(__x86_64__) && !defined(DN_UNTUNED_KERNELS)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}

#endif
