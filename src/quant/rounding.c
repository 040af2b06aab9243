/* Each step is the format's own, in its order and in float32: a quotient that differs in its last
 * bit can land on another code. */
#include "quant/rounding.h"

#include "base/numbers.h"

#include <float.h>
#include <math.h>

enum { EXPONENT_BITS = 0x7f800000, MANTISSA_BITS = 0x007fffff, MAGNITUDE_BITS = 0x7fffffff };

typedef struct {
    float largest, least_normal;
    float shift; /* 2 to the number of mantissa bits that float32 has more */
} small_float;

static const small_float E4M3 = {448, 0x1p-6F, 0x1p20F}, E2M1 = {6, 1, 0x1p22F};

bool dn_rounding_equal(const dn_rounding *a, const dn_rounding *b)
{
    return a->type == b->type && a->scale == b->scale && a->zero == b->zero &&
           a->group == b->group && a->asymmetric == b->asymmetric &&
           a->power_of_two == b->power_of_two && a->least_peak == b->least_peak &&
           a->most_peak == b->most_peak && a->global_scale == b->global_scale;
}

static inline float clamp(float x, float least, float most)
{
    x = x < least ? least : x;
    return x > most ? most : x;
}

/* Saturates, then adds a number so large that the sum keeps only the format's bits. */
static inline float nearest(float x, small_float format)
{
    float magnitude = fabsf(x) > format.largest ? format.largest : fabsf(x);
    float binade = dn_float_from_bits(dn_float_bits(magnitude) & EXPONENT_BITS);
    float large = (binade < format.least_normal ? format.least_normal : binade) * format.shift;
    return copysignf((magnitude + large) - large, x);
}

static inline float nearest_int8(float x)
{
    return (clamp(x, -128, 127) + 0x1.8p23F) - 0x1.8p23F;
}

/* The largest magnitude among the values with these bits under `mask`. Magnitudes order as their
 * bits do, and compilers vectorise a maximum of integers. */
static float largest(const float *x, size_t count, uint32_t mask, uint32_t bits)
{
    int32_t most = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t value = dn_float_bits(x[i]);
        int32_t magnitude = (int32_t)(value & MAGNITUDE_BITS) & -(int32_t)((value & mask) == bits);
        most = magnitude > most ? magnitude : most;
    }
    return dn_float_from_bits((uint32_t)most);
}

static float peak_of(const dn_rounding *rounding, const float *x, size_t count)
{
    return clamp(largest(x, count, 0, 0), rounding->least_peak,
                 rounding->most_peak > 0 ? rounding->most_peak : INFINITY);
}

static float nonzero(float scale)
{
    return scale == 0 ? FLT_EPSILON : scale;
}

dn_int8_grid dn_int8_grid_for(const dn_rounding *rounding, const float *x, size_t count)
{
    if (rounding->scale != 0)
        return (dn_int8_grid){rounding->scale, rounding->zero};
    if (!rounding->asymmetric)
        return (dn_int8_grid){nonzero(peak_of(rounding, x, count) / 127.5F), 0};
    const uint32_t sign = 1U << 31;
    float above = largest(x, count, sign, 0), below = largest(x, count, sign, sign);
    float scale = nonzero((above + below) / 255);
    return (dn_int8_grid){scale, nearest_int8(below / scale - 128)};
}

/* Writes the codes, as floats, over the values. */
static void round_to_codes(dn_int8_grid grid, float *x, size_t count)
{
    for (size_t i = 0; i < count; i++)
        x[i] = nearest_int8(x[i] / grid.scale + grid.zero);
}

/* The power of two at or below `x`, or the next one if adding `carry` overflows the mantissa. */
static float power_of_two(float x, uint32_t carry)
{
    return dn_float_from_bits((dn_float_bits(x) + carry) & EXPONENT_BITS);
}

static float dynamic_scale(const dn_rounding *rounding, float peak)
{
    if (rounding->type == DN_ROUND_FP8)
        return rounding->power_of_two ? power_of_two(peak / E4M3.largest, MANTISSA_BITS)
                                      : peak / E4M3.largest;
    /* A peak from 1.75 times a power of two on would round beyond E2M1's 6. */
    if (rounding->power_of_two)
        return power_of_two(peak, 1U << 21) / 4;
    float scale = peak / E2M1.largest, global = rounding->global_scale;
    if (global == 0)
        return scale;
    /* compressed-tensors puts E4M3's epsilon in place of a scale that vanishes. */
    scale = nearest(global * scale, E4M3);
    return (scale == 0 ? 0.125F : scale) / global;
}

static void round_group(const dn_rounding *rounding, float *x, size_t count)
{
    if (rounding->type == DN_ROUND_INT8) {
        dn_int8_grid grid = dn_int8_grid_for(rounding, x, count);
        round_to_codes(grid, x, count);
        for (size_t i = 0; i < count; i++)
            x[i] = (x[i] - grid.zero) * grid.scale;
        return;
    }
    small_float format = rounding->type == DN_ROUND_FP8 ? E4M3 : E2M1;
    float scale = rounding->scale != 0
                      ? rounding->scale
                      : nonzero(dynamic_scale(rounding, peak_of(rounding, x, count)));
    for (size_t i = 0; i < count; i++)
        x[i] = nearest(x[i] / scale, format) * scale;
}

void dn_round_values(const dn_rounding *rounding, float *x, size_t count)
{
    size_t group = rounding->group ? rounding->group : count;
    for (size_t first = 0; rounding->type != DN_ROUND_NONE && first < count; first += group)
        round_group(rounding, x + first, dn_min(group, count - first));
}
