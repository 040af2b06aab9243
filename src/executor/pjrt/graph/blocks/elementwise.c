/* Norms and activations. */
#include "executor/pjrt/graph/blocks/blocks.h"

#include <float.h>
#include <math.h>

dn_hlo_value dn_emit_norm_factor(dn_norm norm, dn_hlo_value squares, size_t count)
{
    dn_hlo_value mean = dn_hlo_with("divide", squares, (double)count);
    return dn_hlo_unary("rsqrt", dn_hlo_with("add", mean, norm.epsilon));
}

dn_hlo_value dn_emit_norm(dn_trace *trace, dn_norm norm, dn_hlo_value x)
{
    if (!norm.weight)
        return x;
    dn_hlo_value weight = dn_emit_vector(trace, norm.weight);
    size_t count = weight.shape.sizes[0];
    if (norm.bias)
        x = dn_hlo_subtract(x, dn_hlo_with("divide", dn_hlo_fold("add", x), (double)count));
    dn_hlo_value squares = dn_hlo_fold("add", dn_hlo_multiply(x, x));
    x = dn_hlo_multiply(dn_hlo_multiply(x, dn_emit_norm_factor(norm, squares, count)), weight);
    return norm.bias ? dn_hlo_add(x, dn_emit_vector(trace, norm.bias)) : x;
}

dn_hlo_value dn_emit_gated(dn_hlo_value x, dn_hlo_value y)
{
    dn_hlo_value decay = dn_hlo_unary("exponential", dn_hlo_unary("negate", y));
    return dn_hlo_divide(x, dn_hlo_with("add", decay, 1));
}

dn_hlo_value dn_emit_silu(dn_hlo_value x)
{
    return dn_emit_gated(x, x);
}

dn_hlo_value dn_emit_activation(dn_activation activation, dn_hlo_value gate, dn_hlo_value up)
{
    if (!up.hlo)
        up = dn_hlo_number(gate, 1);
    switch (activation.kind) {
    case DN_SILU:
        gate = dn_emit_silu(gate);
        break;
    case DN_GELU: {
        dn_hlo_value scaled = dn_hlo_with("multiply", gate, M_SQRT1_2);
        dn_hlo_value twice = dn_hlo_with("add", dn_hlo_unary("chlo.erf", scaled), 1);
        gate = dn_hlo_multiply(dn_hlo_with("multiply", gate, 0.5), twice);
        break;
    }
    case DN_GELU_TANH: {
        dn_hlo_value square = dn_hlo_with("multiply", dn_hlo_multiply(gate, gate), 0.044715);
        dn_hlo_value inner = dn_hlo_multiply(gate, dn_hlo_with("add", square, 1));
        gate = dn_emit_gated(gate, dn_hlo_with("multiply", inner, 2 * sqrt(2 / M_PI)));
        break;
    }
    case DN_RELU:
        gate = dn_hlo_with("maximum", gate, 0);
        break;
    case DN_CLAMPED_SWIGLU:
        gate = dn_hlo_with("minimum", gate, activation.limit);
        up = dn_hlo_with("add", dn_hlo_clamp(up, -activation.limit, activation.limit), 1);
        /* fall through */
    case DN_GELU_QUICK:
        gate = dn_emit_gated(gate, dn_hlo_with("multiply", gate, 1.702));
        break;
    }
    return dn_hlo_multiply(gate, up);
}

dn_hlo_value dn_emit_choosable(dn_hlo_value score)
{
    return dn_hlo_where(dn_hlo_is(score, "GT", -FLT_MAX), score, -FLT_MAX);
}
