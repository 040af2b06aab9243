/* Adds to the AVX-512 tier a product that takes BF16 on both sides, two values of k at a time. */
#include "executor/cpu/kernels/avx512/vector.h"

DN_INLINE vec dot_pairs(vec a, vec b, vec sum)
{
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

#include "executor/cpu/kernels/simd/pairs.h"

void dn_kernels_add_avx512bf16(dn_kernels *kernels)
{
    kernels->name = "avx512bf16";
    add_pairs(kernels);
}
