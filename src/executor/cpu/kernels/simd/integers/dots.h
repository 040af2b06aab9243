/* A tier's dot product of bytes. One that has an instruction for it names that in DN_DOT_BYTES
 * first, with DN_DOT_IS_SIGNED if both sides must be. The others sum pairs in 16 bits. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_DOTS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_DOTS_H

#include "executor/cpu/kernels/simd/groups.h"

typedef uint16_t dn_words __attribute__((vector_size(sizeof(ivec))));
typedef int16_t dn_signed_words __attribute__((vector_size(sizeof(ivec))));

enum { BLOCK_UNITS = DN_BLOCK / DN_GROUP_UNIT };

/* Both are assembly for the reason that vec_accumulate gives. */
DN_INLINE dn_dots add_dots(dn_dots sum, ivec more)
{
#if defined(__x86_64__) && !defined(DN_UNTUNED_KERNELS)
    __asm__ volatile("vpaddd %1, %0, %0" : "+v"(sum) : "v"(more));
    return sum;
#else
    return sum + (dn_dots)more;
#endif
}

DN_INLINE dn_dots add_words(dn_dots sum, ivec more)
{
#if defined(__x86_64__) && !defined(DN_UNTUNED_KERNELS)
    __asm__ volatile("vpaddw %1, %0, %0" : "+v"(sum) : "v"(more));
    return sum;
#else
    return (dn_dots)((dn_words)sum + (dn_words)more);
#endif
}

#ifdef DN_DOT_BYTES
enum { DOTS_BYTES = 1 };
#else
enum { DOTS_BYTES = 0 };
/* Half-words wrap around on the way, and are right at the end of a block because they start at
 * minus what the centre adds. */
#define DN_DOT_BYTES(sum, a, b) add_words(sum, ivec_dot_pairs(a, b))
#endif

/* What multiply_bytes takes off each weight. */
#ifdef DN_DOT_IS_SIGNED
enum { BYTE_BIAS = 128 };
#else
enum { BYTE_BIAS = 0 };
#endif

DN_INLINE ivec broadcast_four(const char *bytes)
{
    int32_t four;
    memcpy(&four, bytes, sizeof four);
    return ivec_all(four);
}

/* Four columns of both halves of a panel, into dots[lane][half]. */
DN_INLINE void accumulate_four(dn_dots *dots, ivec low, ivec high, const char *x, size_t lanes)
{
    DN_UNROLL
    for (size_t lane = 0; lane < lanes; lane++) {
        ivec values = broadcast_four(x + lane * DN_LINE_COLUMNS);
        dots[2 * lane] = DN_DOT_BYTES(dots[2 * lane], low, values);
        dots[2 * lane + 1] = DN_DOT_BYTES(dots[2 * lane + 1], high, values);
    }
}

#endif
