#include "quant/reading/quantize.h"

#include "quant/reading/nibbles.h"
#include "quant/rotation.h"

#include <math.h>

dn_coding dn_quantize_coding(dn_quantize_to target, dn_weight_use use)
{
    if (target == DN_TO_INT8 || use == DN_USE_END || (target == DN_TO_INT4 && use == DN_USE_VALUES))
        return (dn_coding){DN_CODES_BYTE, DN_SCALES_BF16, .group = 128, .centre = 128};
    if (target == DN_TO_FP8)
        return (dn_coding){DN_CODES_FP8, DN_SCALES_BF16, .group = 128};
    return (dn_coding)DN_INT4_AT_LOAD;
}

/* Rotation also spreads the weights' errors onto the outliers' columns, whose small weights the
 * nibbles' levels would have kept well. That costs four bits more than it gains. */
bool dn_gains_by_rotation(const dn_coding *coding)
{
    return coding->codes == DN_CODES_BYTE;
}

size_t dn_quantize_scratch_bytes(const dn_weight_form *form)
{
    return DN_PIECE_ROWS * (sizeof(float) + form->groups * (sizeof(uint16_t) + 1) + form->columns);
}

typedef struct {
    const float *x;
    size_t count;
    float extreme; /* the value of largest magnitude */
    uint8_t *codes;
} group;

/* Rounding to nearest even, for magnitudes under 2^22, in a form that compilers vectorise. */
static inline float round_small(float x)
{
    return (x + 0x1.8p23F) - 0x1.8p23F;
}

static inline float nearest_byte(float x)
{
    float rounded = round_small(x);
    return rounded > 127 ? 127 : rounded < -128 ? -128 : rounded;
}

/* Keeps three bits of mantissa. Steps below 2^-6 are too small to matter to a search. */
static inline float nearest_fp8(float x)
{
    float rounded = dn_float_from_bits((dn_float_bits(x) + 0x80000) & 0xfff00000);
    return rounded > 448 ? 448 : rounded < -448 ? -448 : rounded;
}

static inline float squared_error(const group *values, float scale, bool fp8)
{
    enum { LANES = 8 };
    float inverse = 1 / scale, errors[LANES] = {0}, total = 0;
    for (size_t first = 0; first + LANES <= values->count; first += LANES)
        for (size_t i = 0; i < LANES; i++) {
            float x = values->x[first + i] * inverse;
            float error = x - (fp8 ? nearest_fp8(x) : nearest_byte(x));
            errors[i] += error * error;
        }
    for (size_t i = 0; i < LANES; i++)
        total += errors[i];
    return total * scale * scale;
}

/* Tries scales from the one that just reaches the extreme upwards: a coarser grid often happens to
 * fit a group's values better. */
static uint16_t quantize_to_bytes(const group *values, bool fp8)
{
    enum { TRIES = 4 };
    uint16_t first =
        (uint16_t)(dn_to_bf16(fp8 ? fabsf(values->extreme) / 448 : values->extreme / -128));
    uint16_t best = first;
    float least = INFINITY;
    for (unsigned i = 0; i < TRIES; i++) {
        uint16_t tried = (uint16_t)(first + i * (fp8 ? 32 : 1));
        float error = fp8 ? squared_error(values, dn_from_bf16(tried), true)
                          : squared_error(values, dn_from_bf16(tried), false);
        if (error < least) {
            least = error;
            best = tried;
        }
    }
    float inverse = 1 / dn_from_bf16(best);
    for (size_t i = 0; i < values->count; i++)
        values->codes[i] = fp8 ? dn_to_fp8(values->x[i] * inverse)
                               : (uint8_t)(nearest_byte(values->x[i] * inverse) + 128);
    return best;
}

/* NaN or infinite if a value is. Smaller values than the floor would overflow an inverse. The
 * sign takes the place of the last bit. */
static float find_extreme(const float *x, size_t count)
{
    int32_t largest = (int32_t)(dn_float_bits(1e-20F) & ~1U);
    for (size_t i = 0; i < count; i++) {
        int32_t sign_last =
            (int32_t)((dn_float_bits(x[i]) & 0x7ffffffe) | dn_float_bits(x[i]) >> 31);
        largest = sign_last > largest ? sign_last : largest;
    }
    return dn_float_from_bits(((uint32_t)largest & ~1U) | (uint32_t)largest << 31);
}

/* A span's columns or fewer, with the groups' results from their first on. */
static bool quantize_span(const dn_coding *coding, const float *x, size_t count, uint8_t *codes,
                          uint16_t *scales, int8_t *multiples)
{
    float extremes[DN_SPAN / DN_SPAN_GROUP];
    for (size_t at = 0, index = 0; at < count; at += coding->group, index++) {
        group values = {x + at, dn_min(coding->group, count - at), .codes = codes + at};
        extremes[index] = values.extreme = find_extreme(values.x, values.count);
        if (!isfinite(values.extreme))
            return false;
        if (!coding->has_multiples)
            scales[index] = quantize_to_bytes(&values, coding->codes == DN_CODES_FP8);
    }
    if (coding->has_multiples)
        dn_quantize_nibbles(x, count, extremes, codes, scales, multiples);
    return true;
}

bool dn_quantize_rows(const dn_weight_form *form, float *values_RC, void *scratch,
                      dn_weight_rows *rows)
{
    size_t C = form->columns, groups = form->groups;
    float *factors = scratch;
    uint16_t *scales = (uint16_t *)(factors + DN_PIECE_ROWS);
    int8_t *multiples = (int8_t *)(scales + DN_PIECE_ROWS * groups);
    uint8_t *codes = (uint8_t *)(multiples + DN_PIECE_ROWS * groups);
    for (size_t row = 0; row < rows->rows; row++) {
        float *x_C = values_RC + row * C;
        if (form->rotated)
            dn_rotate(x_C, C);
        factors[row] = 1;
        for (size_t k = 0; k < C; k += DN_SPAN) {
            size_t index = row * groups + k / form->coding.group;
            if (!quantize_span(&form->coding, x_C + k, dn_min(DN_SPAN, C - k), codes + row * C + k,
                               scales + index, multiples + index))
                return false;
        }
    }
    rows->codes = codes;
    rows->scales = scales;
    rows->factors = factors;
    rows->multiples = multiples;
    return true;
}
