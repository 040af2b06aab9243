/* Rounds activations as a checkpoint says, in the steps of quant/rounding.c. */
#include "executor/pjrt/graph/blocks/blocks.h"

#include <float.h>

enum { EXPONENT_BITS = 0x7f800000, MANTISSA_BITS = 0x007fffff };

typedef struct {
    double largest, least_normal, step; /* the last is between 1 and the next value */
} small_float;

static const small_float E4M3 = {448, 0x1p-6, 0x1p-3}, E2M1 = {6, 1, 0x1p-1};

/* The power of two at or below `x`, or the next one if adding `carry` overflows the mantissa. */
static dn_hlo_value power_of_two(dn_hlo_value x, double carry)
{
    dn_hlo_value bits = dn_hlo_with("add", dn_hlo_bitcast(x, DN_HLO_I32), carry);
    return dn_hlo_bitcast(dn_hlo_with("and", bits, EXPONENT_BITS), DN_HLO_F32);
}

static dn_hlo_value nearest(dn_hlo_value x, small_float format)
{
    x = dn_hlo_clamp(x, -format.largest, format.largest);
    dn_hlo_value binade = dn_hlo_with("maximum", power_of_two(x, 0), format.least_normal);
    dn_hlo_value step = dn_hlo_with("multiply", binade, format.step);
    return dn_hlo_multiply(dn_hlo_unary("round_nearest_even", dn_hlo_divide(x, step)), step);
}

dn_hlo_value dn_emit_nearest_fp8(dn_hlo_value x)
{
    return nearest(x, E4M3);
}

static dn_hlo_value nearest_int8(dn_hlo_value x)
{
    return dn_hlo_unary("round_nearest_even", dn_hlo_clamp(x, -128, 127));
}

static dn_hlo_value unless_zero(dn_hlo_value x, dn_hlo_value otherwise)
{
    return dn_hlo_select(dn_hlo_is(x, "EQ", 0), otherwise, x);
}

static dn_hlo_value nonzero(dn_hlo_value scale)
{
    return unless_zero(scale, dn_hlo_number(scale, FLT_EPSILON));
}

static dn_hlo_value peak_of(const dn_rounding *rounding, dn_hlo_value x)
{
    dn_hlo_value peak = dn_hlo_fold("maximum", dn_hlo_unary("abs", x));
    peak = dn_hlo_with("maximum", peak, rounding->least_peak);
    return rounding->most_peak > 0 ? dn_hlo_with("minimum", peak, rounding->most_peak) : peak;
}

static dn_hlo_value round_to_int8(const dn_rounding *rounding, const dn_hlo_value *terms,
                                  dn_hlo_value x)
{
    dn_hlo_value scale, zero;
    if (rounding->asymmetric) {
        dn_hlo_value above = dn_hlo_with("maximum", dn_hlo_fold("maximum", x), 0);
        dn_hlo_value below =
            dn_hlo_unary("abs", dn_hlo_with("minimum", dn_hlo_fold("minimum", x), 0));
        scale = nonzero(dn_hlo_divide(dn_hlo_add(above, below), terms[DN_ROUNDING_DIVISOR]));
        zero = nearest_int8(dn_hlo_with("subtract", dn_hlo_divide(below, scale), 128));
    } else {
        scale = nonzero(dn_hlo_divide(peak_of(rounding, x), terms[DN_ROUNDING_DIVISOR]));
        zero = dn_hlo_number(x, 0);
    }
    dn_hlo_value is_static = dn_hlo_is(terms[DN_ROUNDING_SCALE], "NE", 0);
    zero = dn_hlo_select(is_static, terms[DN_ROUNDING_ZERO], zero);
    scale = dn_hlo_select(is_static, terms[DN_ROUNDING_SCALE], scale);
    dn_hlo_value codes = nearest_int8(dn_hlo_add(dn_hlo_divide(x, scale), zero));
    return dn_hlo_multiply(dn_hlo_subtract(codes, zero), scale);
}

static dn_hlo_value dynamic_scale(const dn_rounding *rounding, const dn_hlo_value *terms,
                                  dn_hlo_value peak)
{
    dn_hlo_value scale = dn_hlo_divide(peak, terms[DN_ROUNDING_DIVISOR]);
    if (rounding->type == DN_ROUND_FP8)
        return rounding->power_of_two ? power_of_two(scale, MANTISSA_BITS) : scale;
    if (rounding->power_of_two)
        return dn_hlo_with("multiply", power_of_two(peak, 1 << 21), 0.25);
    dn_hlo_value global = terms[DN_ROUNDING_GLOBAL_SCALE];
    dn_hlo_value stored = nearest(dn_hlo_multiply(global, scale), E4M3);
    stored = unless_zero(stored, dn_hlo_number(stored, E4M3.step));
    dn_hlo_value restored = dn_hlo_divide(stored, global);
    return dn_hlo_select(dn_hlo_is(global, "EQ", 0), scale, restored);
}

static dn_hlo_value round_to_float(const dn_rounding *rounding, const dn_hlo_value *terms,
                                   dn_hlo_value x)
{
    dn_hlo_value dynamic = nonzero(dynamic_scale(rounding, terms, peak_of(rounding, x)));
    dn_hlo_value scale = unless_zero(terms[DN_ROUNDING_SCALE], dynamic);
    small_float format = rounding->type == DN_ROUND_FP8 ? E4M3 : E2M1;
    return dn_hlo_multiply(nearest(dn_hlo_divide(x, scale), format), scale);
}

dn_hlo_value dn_emit_rounding(const dn_rounding *rounding, dn_hlo_value terms, dn_hlo_value x_TC)
{
    dn_hlo_value term[DN_ROUNDING_TERMS];
    for (size_t i = 0; i < DN_ROUNDING_TERMS; i++)
        term[i] = dn_hlo_at(terms, 0, i);
    size_t T = x_TC.shape.sizes[0], C = x_TC.shape.sizes[1];
    size_t group = rounding->group ? dn_min(rounding->group, C) : C;
    size_t padded = dn_round_up(C, group);
    dn_hlo_value x =
        dn_hlo_reshape(dn_hlo_pad(x_TC, 1, padded, 0), DN_SIZES(T, padded / group, group));
    x = rounding->type == DN_ROUND_INT8 ? round_to_int8(rounding, term, x)
                                        : round_to_float(rounding, term, x);
    x = dn_hlo_slice(dn_hlo_reshape(x, DN_SIZES(T, padded)), 1, 0, C);
    return dn_hlo_select(dn_hlo_is(term[DN_ROUNDING_DIVISOR], "NE", 0), x, x_TC);
}
