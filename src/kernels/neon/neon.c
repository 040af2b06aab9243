#include "kernels/neon/vector.h"

#include "kernels/simd/decode.h"
#include "kernels/simd/elementwise.h"
#include "kernels/simd/integers.h"
#include "kernels/simd/multiply.h"
#include "kernels/simd/probe.h"
#include "kernels/simd/small_levels.h"

void dn_kernels_add_neon(dn_kernels *kernels)
{
    kernels->name = "neon";
    add_products(kernels);
    add_elementwise(kernels);
    add_decoding(kernels);
    add_integers(kernels);
    kernels->multiply_small_levels = multiply_small_levels;
    kernels->probe_read = probe_read;
    kernels->probe_arithmetic = probe_multiply_add;
}
