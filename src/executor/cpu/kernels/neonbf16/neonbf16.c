/* Adds to the NEON tier a product that takes BF16 on both sides. */
#include "executor/cpu/kernels/neon/vector.h"

/* Two widening multiply-adds round as floats do, where `bfdot` would round to odd. */
DN_INLINE vec dot_pairs(vec a, vec b, vec sum)
{
    bfloat16x8_t left = vreinterpretq_bf16_f32(a), right = vreinterpretq_bf16_f32(b);
    return vbfmlaltq_f32(vbfmlalbq_f32(sum, left, right), left, right);
}

#include "executor/cpu/kernels/simd/attention/pairs.h"
#include "executor/cpu/kernels/simd/pairs.h"

DN_INLINE vec weight_of(vec x)
{
    return vec_exp2(x);
}

DN_INLINE vec round_to_pairs(vec first, vec second)
{
    return vreinterpretq_f32_bf16(vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(first), second));
}

void dn_kernels_add_neonbf16(dn_kernels *kernels)
{
    kernels->name = "neonbf16";
    add_pairs(kernels);
    add_attention_in_pairs(kernels);
}
