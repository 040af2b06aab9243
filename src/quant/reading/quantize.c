#include "quant/reading/quantize.h"

#include "quant/rotation.h"

#include <math.h>

/* Sixteen levels around 32, closer together where bell-shaped weights are common. The side that
 * reaches further is turned, by the scale's sign, towards a group's largest weight. */
static const uint8_t LEVELS[16] = {0, 6, 11, 16, 20, 23, 26, 29, 32, 35, 38, 42, 46, 50, 55, 61};

enum {
    NIBBLE_GROUP = 32,
    CENTRE = DN_SMALL_LEVEL,
    STEPS_PER_LEVEL = 2,
    NEAREST_STEPS = 2 * CENTRE * STEPS_PER_LEVEL
};

dn_coding dn_quantize_coding(dn_quantize_to target, dn_weight_use use)
{
    if (target == DN_TO_INT8 || use == DN_USE_END)
        return (dn_coding){DN_CODES_BYTE, DN_SCALES_BF16, .group = 64, .centre = 128};
    if (target == DN_TO_FP8)
        return (dn_coding){DN_CODES_FP8, DN_SCALES_BF16, .group = 128};
    dn_coding coding = {DN_CODES_NIBBLE, DN_SCALES_E4M3, .group = NIBBLE_GROUP, .centre = CENTRE};
    memcpy(coding.table, LEVELS, sizeof LEVELS);
    return coding;
}

/* Rotation also spreads the weights' errors onto the outliers' columns. After a norm, where the
 * same columns always have them, that nearly doubles what four bits cost. */
bool dn_gains_by_rotation(const dn_coding *coding, dn_weight_use use)
{
    return coding->codes == DN_CODES_BYTE ||
           (coding->codes == DN_CODES_NIBBLE && use == DN_USE_DOWN);
}

size_t dn_quantize_scratch_bytes(const dn_weight_form *form)
{
    return form->columns * sizeof(float) +
           DN_PIECE_ROWS * (sizeof(float) + form->groups * sizeof(uint16_t) + form->columns);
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

typedef struct {
    uint8_t code[NEAREST_STEPS];
    float level[NEAREST_STEPS];
} nearest_levels;

static nearest_levels find_nearest_levels(void)
{
    nearest_levels nearest;
    uint8_t code = 0;
    for (size_t step = 0; step < NEAREST_STEPS; step++) {
        code +=
            code < 15 && step >= (size_t)(LEVELS[code] + LEVELS[code + 1]) * STEPS_PER_LEVEL / 2;
        nearest.code[step] = code;
        nearest.level[step] = (float)(LEVELS[code] - CENTRE);
    }
    return nearest;
}

static inline int step_of(float x)
{
    float step = (x + CENTRE) * STEPS_PER_LEVEL;
    return (int)(step > NEAREST_STEPS - 1 ? NEAREST_STEPS - 1 : step < 0 ? 0 : step);
}

/* Tries the E4M3 scales around the one that puts the extreme on the outermost level, in both
 * directions. Errors count more on large weights, which tend to matter more to a model. */
static uint8_t quantize_to_nibbles(const group *values, const nearest_levels *nearest, float factor)
{
    static const struct {
        int step;
        uint8_t flip;
    } tries[] = {{0, 0}, {-1, 0}, {1, 0}, {2, 0}, {1, 0x80}, {2, 0x80}};
    uint8_t first = dn_to_fp8(values->extreme / factor / -CENTRE), best = first;
    float least = INFINITY, importance[NIBBLE_GROUP];
    for (size_t i = 0; i < values->count; i++)
        importance[i] = 0.5F + fabsf(values->x[i] / values->extreme);
    for (size_t attempt = 0; attempt < DN_COUNT(tries); attempt++) {
        int size = (first & 0x7f) + tries[attempt].step;
        uint8_t tried = (uint8_t)(((first & 0x80) ^ tries[attempt].flip) | (size < 1 ? 1 : size));
        float scale = dn_from_fp8(tried), inverse = 1 / (scale * factor), total = 0;
        for (size_t i = 0; i < values->count; i++) {
            float x = values->x[i] * inverse, error = x - nearest->level[step_of(x)];
            total += error * error * importance[i];
        }
        if (total * scale * scale < least) {
            least = total * scale * scale;
            best = tried;
        }
    }
    float inverse = 1 / (dn_from_fp8(best) * factor);
    for (size_t i = 0; i < values->count; i++)
        values->codes[i] = nearest->code[step_of(values->x[i] * inverse)];
    return best;
}

/* NaN or infinite if a value is. Smaller values than the floor would overflow an inverse. */
static float find_extreme(const float *x, size_t count)
{
    uint32_t largest = dn_float_bits(1e-20F) << 1;
    for (size_t i = 0; i < count; i++) {
        uint32_t sign_last = dn_float_bits(x[i]) << 1 | dn_float_bits(x[i]) >> 31;
        largest = sign_last > largest ? sign_last : largest;
    }
    return dn_float_from_bits(largest >> 1 | largest << 31);
}

bool dn_quantize_rows(const dn_weight_form *form, const float *values_RC, void *scratch,
                      dn_weight_rows *rows)
{
    size_t C = form->columns, groups = form->groups, size = form->coding.group;
    float *x_C = scratch, *factors = x_C + C;
    uint16_t *scales = (uint16_t *)(factors + DN_PIECE_ROWS);
    uint8_t *codes = (uint8_t *)(scales + DN_PIECE_ROWS * groups);
    bool nibbles = form->coding.codes == DN_CODES_NIBBLE;
    nearest_levels nearest = find_nearest_levels();
    for (size_t row = 0; row < rows->rows; row++) {
        memcpy(x_C, values_RC + row * C, C * sizeof *x_C);
        if (form->rotated)
            dn_rotate(x_C, C);
        float peak = fabsf(find_extreme(x_C, C));
        if (!isfinite(peak))
            return false;
        /* The row's largest scale lands at 256, which leaves E4M3 room for the search. */
        factors[row] = nibbles ? peak / CENTRE / 256 : 1;
        for (size_t index = 0; index < groups; index++) {
            size_t at = index * size;
            group values = {x_C + at, dn_min(size, C - at), .codes = codes + row * C + at};
            values.extreme = find_extreme(values.x, values.count);
            if (nibbles)
                ((uint8_t *)scales)[row * groups + index] =
                    quantize_to_nibbles(&values, &nearest, factors[row]);
            else
                scales[row * groups + index] =
                    quantize_to_bytes(&values, form->coding.codes == DN_CODES_FP8);
        }
    }
    rows->codes = codes;
    rows->scales = scales;
    rows->factors = factors;
    return true;
}
