/* Adds to the NEON tier integer products by i8mm's `usdot`, which takes the codes as they are. */
#include "executor/cpu/kernels/neon/vector.h"

#define DN_DOT_BYTES(sum, a, b)                                                                    \
    (dn_dots) vusdotq_s32((int32x4_t)(sum), (uint8x16_t)(a), (int8x16_t)(b))
#include "executor/cpu/kernels/simd/integers.h"

void dn_kernels_add_neoni8mm(dn_kernels *kernels)
{
    kernels->name = "neoni8mm";
    add_integers(kernels);
}
