#include "executor/cpu/kernels/neon/vector.h"

#include "executor/cpu/kernels/simd/attention/floats.h"
#include "executor/cpu/kernels/simd/decode.h"
#include "executor/cpu/kernels/simd/delta_rule.h"
#include "executor/cpu/kernels/simd/elementwise.h"
#include "executor/cpu/kernels/simd/integers.h"
#include "executor/cpu/kernels/simd/low_rank.h"
#include "executor/cpu/kernels/simd/multiply.h"
#include "executor/cpu/kernels/simd/probe.h"

void dn_kernels_add_neon(dn_kernels *kernels)
{
    kernels->name = "neon";
    add_products(kernels);
    add_elementwise(kernels);
    add_attention(kernels);
    add_delta_rule(kernels);
    add_decoding(kernels);
    add_integers(kernels);
    add_low_rank(kernels);
    kernels->probe_read = probe_read;
    kernels->probe_arithmetic = probe_multiply_add;
}
