/* The arithmetic of quant/rounding.h for one value, which CUDA kernels share. Each step is the
 * format's own, in its order and in float32: a quotient that differs in its last bit can land on
 * another code. */
#ifndef DUNLIN_QUANT_ROUNDING_STEPS_H
#define DUNLIN_QUANT_ROUNDING_STEPS_H

#include "base/numbers.h"
#include "quant/rounding_rule.h"

#include <float.h>
#include <math.h>

DN_PORTABLE float dn_clamp(float x, float least, float most)
{
    x = x < least ? least : x;
    return x > most ? most : x;
}

/* The power of two at or below `x`, or the next one if adding `carry` overflows the mantissa. */
DN_PORTABLE float dn_power_of_two(float x, uint32_t carry)
{
    return dn_float_from_bits((dn_float_bits(x) + carry) & 0x7f800000);
}

/* Saturates, then adds a number so large that the sum keeps only the format's bits. `shift` is 2 to
 * the number of mantissa bits that float32 has more. */
DN_PORTABLE float dn_nearest_float(float x, float largest, float least_normal, float shift)
{
    float magnitude = fabsf(x) > largest ? largest : fabsf(x);
    float binade = dn_power_of_two(magnitude, 0);
    float large = (binade < least_normal ? least_normal : binade) * shift;
    return copysignf((magnitude + large) - large, x);
}

DN_PORTABLE float dn_nearest_e4m3(float x)
{
    return dn_nearest_float(x, 448, 0x1p-6F, 0x1p20F);
}

DN_PORTABLE float dn_nearest_int8(float x)
{
    return (dn_clamp(x, -128, 127) + 0x1.8p23F) - 0x1.8p23F;
}

DN_PORTABLE float dn_dynamic_scale(const dn_rounding *rounding, float peak)
{
    if (rounding->type == DN_ROUND_INT8)
        return peak / 127.5F;
    if (rounding->type == DN_ROUND_FP8)
        return rounding->power_of_two ? dn_power_of_two(peak / 448, 0x007fffff) : peak / 448;
    /* A peak from 1.75 times a power of two on would round beyond E2M1's 6. */
    if (rounding->power_of_two)
        return dn_power_of_two(peak, 1U << 21) / 4;
    float scale = peak / 6, global = rounding->global_scale;
    if (global == 0)
        return scale;
    /* compressed-tensors puts E4M3's epsilon in place of a scale that vanishes. */
    scale = dn_nearest_e4m3(global * scale);
    return (scale == 0 ? 0.125F : scale) / global;
}

/* For a group whose values lie between -`below` and `above`. Only int8 has a zero. */
DN_PORTABLE dn_int8_grid dn_grid_between(const dn_rounding *rounding, float below, float above)
{
    dn_int8_grid grid = {rounding->scale, rounding->zero};
    if (rounding->scale != 0)
        return grid;
    bool asymmetric = rounding->type == DN_ROUND_INT8 && rounding->asymmetric;
    float peak =
        dn_clamp(dn_float_bits(below) > dn_float_bits(above) ? below : above, rounding->least_peak,
                 rounding->most_peak > 0 ? rounding->most_peak : INFINITY);
    float scale = asymmetric ? (above + below) / 255 : dn_dynamic_scale(rounding, peak);
    grid.scale = scale == 0 ? FLT_EPSILON : scale;
    grid.zero = asymmetric ? dn_nearest_int8(below / grid.scale - 128) : 0;
    return grid;
}

DN_PORTABLE float dn_round_value(dn_round_to type, dn_int8_grid grid, float x)
{
    if (type == DN_ROUND_INT8)
        return (dn_nearest_int8(x / grid.scale + grid.zero) - grid.zero) * grid.scale;
    if (type == DN_ROUND_FP8)
        return dn_nearest_e4m3(x / grid.scale) * grid.scale;
    return dn_nearest_float(x / grid.scale, 6, 1, 0x1p22F) * grid.scale;
}

#endif
