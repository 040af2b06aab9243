/* Adds to the AVX2 tier integer products with one instruction for four multiply-adds a lane. */
#include "executor/cpu/kernels/avx2/vector.h"

#include "executor/cpu/kernels/simd/shape.h"

/* Assembly for the reason that vec_accumulate gives. Without the prefix it would be AVX-512's. */
DN_INLINE dn_dots dot_bytes(dn_dots sum, ivec unsigned_bytes, ivec signed_bytes)
{
#ifdef DN_UNTUNED_KERNELS
    return (dn_dots)_mm256_dpbusd_avx_epi32((ivec)sum, unsigned_bytes, signed_bytes);
#else
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0"
                     : "+x"(sum)
                     : "x"(unsigned_bytes), "x"(signed_bytes));
    return sum;
#endif
}

#define DN_DOT_BYTES dot_bytes
#define DN_PAIRS_PANELS
#include "executor/cpu/kernels/simd/attention/bytes.h"
#include "executor/cpu/kernels/simd/integers.h"

void dn_kernels_add_avxvnni(dn_kernels *kernels)
{
    kernels->name = "avxvnni";
    add_integers(kernels);
    add_integer_keys(kernels);
}
