/* The search runs in 16-bit fixed point, in loops that compilers vectorise. */
#include "quant/reading/nibbles.h"

#include "base/error.h"

#include <math.h>

enum {
    GROUP = DN_SPAN_GROUP,
    MOST_MULTIPLE = 11,
    /* DN_INT4_AT_LOAD's levels are every whole number as far as INNER, and then every other. */
    ONE = 256,
    LOWEST = -11 * ONE,
    INNER = 5 * ONE,
    HIGHEST = 9 * ONE,
    CODE_OF_ZERO = 8,
    EXTREME = 1 << 14 /* a group's, in fixed point */
};

/* A level is the sum of the two. */
typedef struct {
    int16_t inner, outer;
} level;

static inline int16_t clamp(int16_t x, int16_t low, int16_t high)
{
    int16_t above = x < low ? low : x;
    return above > high ? high : above;
}

static inline level nearest_level(int16_t x)
{
    int16_t inner = clamp(x, -INNER, INNER), outer = (int16_t)(clamp(x, LOWEST, HIGHEST) - inner);
    return (level){(int16_t)((inner + ONE / 2) & -ONE), (int16_t)((outer + ONE) & -2 * ONE)};
}

static inline int16_t times(int16_t x, int16_t fraction)
{
    return (int16_t)(x * fraction >> 16);
}

/* Not inlined: unrolled in its caller's loop, it would not be vectorised. */
static __attribute__((noinline)) int32_t squared_error(const int16_t *x, int16_t fraction)
{
    int32_t total = 0;
    for (size_t i = 0; i < GROUP; i++) {
        int16_t scaled = times(x[i], fraction);
        level nearest = nearest_level(scaled);
        int16_t error = (int16_t)(scaled - nearest.inner - nearest.outer);
        total += error * error;
    }
    return total;
}

/* `reach` is the multiple, not yet whole, that would put the extreme on the lowest level. */
static inline int16_t fraction_for(float reach, int multiple)
{
    return (int16_t)(reach / (float)multiple * (LOWEST * (65536.0F / EXTREME)));
}

/* Returns the multiple, as if the extreme were negative. */
static int quantize_group(const float *restrict x, float extreme, float reach,
                          uint8_t *restrict codes)
{
    static const struct {
        int more, sign;
    } tries[] = {{0, 1}, {1, 1}, {1, -1}, {2, -1}};
    int16_t fixed[GROUP];
    float to_fixed = EXTREME / extreme, least = INFINITY;
    for (size_t i = 0; i < GROUP; i++)
        fixed[i] = (int16_t)(int32_t)(x[i] * to_fixed);
    int best = 1;
    for (size_t i = 0; i < DN_COUNT(tries); i++) {
        int size = clamp((int16_t)((int)reach + tries[i].more), 1, MOST_MULTIPLE);
        int multiple = size * tries[i].sign;
        float error =
            (float)squared_error(fixed, fraction_for(reach, multiple)) * (float)(size * size);
        best = error < least ? multiple : best;
        least = error < least ? error : least;
    }
    int16_t fraction = fraction_for(reach, best);
    for (size_t i = 0; i < GROUP; i++) {
        level nearest = nearest_level(times(fixed[i], fraction));
        codes[i] = (uint8_t)(CODE_OF_ZERO + ((int16_t)(nearest.inner + (nearest.outer >> 1)) >> 8));
    }
    return best;
}

/* Of four significant bits, so that its multiples are exact in BF16. The largest group reaches
 * just under the largest multiple, which leaves its search some room. */
static float find_span_scale(const float *extremes, size_t groups)
{
    float peak = 0;
    for (size_t group = 0; group < groups; group++)
        peak = fabsf(extremes[group]) > peak ? fabsf(extremes[group]) : peak;
    float scale = peak / (-(float)LOWEST / ONE * (MOST_MULTIPLE - 0.7F));
    return dn_float_from_bits((dn_float_bits(scale) + 0x80000) & 0xfff00000);
}

void dn_quantize_nibbles(const float *x, size_t count, const float *extremes, uint8_t *codes,
                         uint16_t *scales, int8_t *multiples)
{
    size_t groups = dn_divide_up(count, GROUP);
    float scale = find_span_scale(extremes, groups), to_reach = ONE / (float)-LOWEST / scale;
    for (size_t group = 0; group < groups; group++, x += GROUP, codes += GROUP, count -= GROUP) {
        float extreme = extremes[group], reach = fabsf(extreme) * to_reach;
        int multiple;
        if (count >= GROUP) {
            multiple = quantize_group(x, extreme, reach, codes);
        } else {
            float padded[GROUP] = {0};
            uint8_t all_codes[GROUP];
            multiple =
                quantize_group(memcpy(padded, x, count * sizeof *x), extreme, reach, all_codes);
            memcpy(codes, all_codes, count);
        }
        multiples[group] = (int8_t)(extreme < 0 ? multiple : -multiple);
        scales[group] = dn_to_bf16(scale * (float)multiples[group]);
    }
}
