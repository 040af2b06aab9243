/* Exponentials and activations of one vector. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_FUNCTIONS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_FUNCTIONS_H

/* exp(x) for x up to 80. It is exactly 0 below -60, which keeps denormals, slow on many CPUs, out
 * of later products. */
DN_INLINE vec vec_exp(vec x)
{
    /* Adding this leaves round(x / ln 2) + 127 in the lowest bits. */
    const vec rounder = vec_all(0x1.8p23F + 127);
    vec biased = vec_fma(x, vec_all(1.44269504F), rounder);
    vec n = vec_sub(biased, rounder);
    vec r = vec_fma(n, vec_all(-0x1.62e4p-1F), x);
    r = vec_fma(n, vec_all(-0x1.7f7d1cp-20F), r);
    vec series = vec_fma(r, vec_all(1.0F / 720), vec_all(1.0F / 120));
    series = vec_fma(series, r, vec_all(1.0F / 24));
    series = vec_fma(series, r, vec_all(1.0F / 6));
    series = vec_fma(series, r, vec_all(0.5F));
    series = vec_fma(series, r, vec_all(1));
    series = vec_fma(series, r, vec_all(1));
    return vec_if_less(x, vec_all(-60), vec_all(0), vec_mul(series, vec_bits_to_exponent(biased)));
}

/* To F32's precision. It is 0 below -87, for vec_exp's reason. */
DN_INLINE vec vec_exp2(vec x)
{
    const vec rounder = vec_all(0x1.8p23F + 127);
    vec biased = vec_add(x, rounder), r = vec_sub(x, vec_sub(biased, rounder));
    vec series = vec_fma(r, vec_all(0.00132647352F), vec_all(0.00967151753F));
    series = vec_fma(series, r, vec_all(0.0555073377F));
    series = vec_fma(series, r, vec_all(0.24022242F));
    series = vec_fma(series, r, vec_all(0.693146978F));
    series = vec_fma(series, r, vec_all(1));
    return vec_if_less(x, vec_all(-87), vec_all(0), vec_mul(series, vec_bits_to_exponent(biased)));
}

DN_INLINE vec times_sigmoid(vec x, vec gate)
{
    vec exponent = vec_min(vec_all(60), vec_sub(vec_all(0), gate));
    return vec_div(x, vec_add(vec_all(1), vec_exp(exponent)));
}

DN_INLINE vec swish(vec x, vec slope)
{
    return times_sigmoid(x, vec_mul(x, slope));
}

/* max(x, 0) - |x| P(Z > |x|). The polynomial, which falls for ever, is a minimax fit of that
 * probability's logarithm, and misses the product by under 2e-8. Its halves are independent. */
DN_INLINE vec gelu(vec x)
{
    vec size = ivec_as_floats(ivec_and((ivec)x, ivec_all(INT32_MAX))), square = vec_mul(x, x);
    vec low = vec_fma(size, vec_all(0.00712686731F), vec_all(-0.0525336154F));
    vec high = vec_fma(size, vec_all(-2.33493734e-6F), vec_all(3.37376696e-5F));
    low = vec_fma(low, size, vec_all(-0.459198266F));
    high = vec_fma(high, size, vec_all(-0.000161293108F));
    low = vec_fma(low, size, vec_all(-1.151106F));
    high = vec_fma(high, size, vec_all(-0.000191705331F));
    vec power = vec_fma(vec_fma(high, vec_mul(square, square), low), size, vec_all(-1));
    /* Only a huge size makes infinities of both signs. */
    vec tail = vec_exp2(vec_if_less(size, vec_all(16), power, vec_all(-128)));
    return vec_sub(vec_max(vec_all(0), x), vec_mul(size, tail));
}

DN_INLINE vec activate_vector(vec gate, vec up, dn_activation activation)
{
    switch (activation.kind) {
    case DN_SILU:
        return vec_mul(swish(gate, vec_all(1)), up);
    case DN_GELU:
        return vec_mul(gelu(gate), up);
    case DN_GELU_TANH: {
        vec slope =
            vec_fma(vec_mul(gate, gate), vec_all(1.59576912F * 0.044715F), vec_all(1.59576912F));
        return vec_mul(swish(gate, slope), up);
    }
    case DN_GELU_QUICK:
        return vec_mul(swish(gate, vec_all(1.702F)), up);
    case DN_RELU:
        return vec_mul(vec_max(vec_all(0), gate), up);
    case DN_CLAMPED_SWIGLU:
        break;
    }
    vec limit = vec_all(activation.limit);
    up = vec_max(vec_all(-activation.limit), vec_min(limit, up));
    return vec_mul(swish(vec_min(limit, gate), vec_all(1.702F)), vec_add(up, vec_all(1)));
}

#endif
