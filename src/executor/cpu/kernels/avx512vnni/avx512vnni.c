/* Adds to the AVX-512 tier integer products with one instruction for four multiply-adds a lane. */
#include "executor/cpu/kernels/avx512/vector.h"

#include "executor/cpu/kernels/simd/shape.h"

/* Assembly for the reason that vec_accumulate gives. */
DN_INLINE dn_dots dot_bytes(dn_dots sum, ivec unsigned_bytes, ivec signed_bytes)
{
#ifdef DN_UNTUNED_KERNELS
    return (dn_dots)_mm512_dpbusd_epi32((ivec)sum, unsigned_bytes, signed_bytes);
#else
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sum;
#endif
}

#define DN_DOT_BYTES dot_bytes
#include "executor/cpu/kernels/simd/attention/bytes.h"
#include "executor/cpu/kernels/simd/integers.h"

void dn_kernels_add_avx512vnni(dn_kernels *kernels)
{
    kernels->name = "avx512vnni";
    add_integers(kernels);
    kernels->integers.split_byte_lanes = 8;
    add_integer_keys(kernels);
}
