#include "quant/rounding.h"

#include "quant/rounding_steps.h"

bool dn_rounding_equal(const dn_rounding *a, const dn_rounding *b)
{
    return a->type == b->type && a->scale == b->scale && a->zero == b->zero &&
           a->group == b->group && a->asymmetric == b->asymmetric &&
           a->power_of_two == b->power_of_two && a->least_peak == b->least_peak &&
           a->most_peak == b->most_peak && a->global_scale == b->global_scale;
}

/* The largest magnitude among the values with these bits under `mask`. Magnitudes order as their
 * bits do, and compilers vectorise a maximum of integers. */
static float largest(const float *x, size_t count, uint32_t mask, uint32_t bits)
{
    int32_t most = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t value = dn_float_bits(x[i]);
        int32_t magnitude = (int32_t)(value & INT32_MAX) & -(int32_t)((value & mask) == bits);
        most = magnitude > most ? magnitude : most;
    }
    return dn_float_from_bits((uint32_t)most);
}

dn_int8_grid dn_int8_grid_for(const dn_rounding *rounding, const float *x, size_t count)
{
    const uint32_t sign = 1U << 31;
    if (rounding->scale != 0)
        return dn_grid_between(rounding, 0, 0);
    if (!rounding->asymmetric)
        return dn_grid_between(rounding, 0, largest(x, count, 0, 0));
    return dn_grid_between(rounding, largest(x, count, sign, sign), largest(x, count, sign, 0));
}

/* `type` is a constant at each call, so that the loop is vectorised. */
static inline void round_onto(dn_round_to type, dn_int8_grid grid, float *x, size_t count)
{
    for (size_t i = 0; i < count; i++)
        x[i] = dn_round_value(type, grid, x[i]);
}

static void round_group(const dn_rounding *rounding, float *x, size_t count)
{
    dn_int8_grid grid = dn_int8_grid_for(rounding, x, count);
    if (rounding->type == DN_ROUND_INT8)
        round_onto(DN_ROUND_INT8, grid, x, count);
    else if (rounding->type == DN_ROUND_FP8)
        round_onto(DN_ROUND_FP8, grid, x, count);
    else
        round_onto(DN_ROUND_FP4, grid, x, count);
}

void dn_round_values(const dn_rounding *rounding, float *x, size_t count)
{
    size_t group = rounding->group ? rounding->group : count;
    for (size_t first = 0; rounding->type != DN_ROUND_NONE && first < count; first += group)
        round_group(rounding, x + first, dn_min(group, count - first));
}
