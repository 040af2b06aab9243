/* Adds to the NEON tier integer products by `sdot`, for which both sides are signed. */
#include "executor/cpu/kernels/neon/vector.h"

#define DN_DOT_BYTES(sum, a, b)                                                                    \
    (dn_dots) vdotq_s32((int32x4_t)(sum), (int8x16_t)(a), (int8x16_t)(b))
#define DN_DOT_IS_SIGNED
#include "executor/cpu/kernels/simd/attention/bytes.h"
#include "executor/cpu/kernels/simd/integers.h"

void dn_kernels_add_neondot(dn_kernels *kernels)
{
    kernels->name = "neondot";
    add_integers(kernels);
    add_integer_keys(kernels);
}
