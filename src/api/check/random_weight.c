#include "api/check/random_weight.h"

#include "quant/rotation.h"

#include <math.h>
#include <stdlib.h>

/* No activation of a miniature is larger. */
static const float LARGEST_ACTIVATION = 12;

typedef struct {
    float *factors, *row_C;
    uint32_t *order;
    void *scales;
    uint8_t *stored, *zeros;
    int8_t *multiples, *minimum_multiples;
    void *minimums;
    uint16_t *spans;
} arrays;

static uint64_t next(uint64_t *seed)
{
    return *seed = dn_mix(*seed);
}

/* From 0.5 to 1.5. */
static float near_one(uint64_t random)
{
    return 0.5F + (float)(random >> 40) * 0x1p-24F;
}

/* Drops the bits that do not fit. An F16 must be in its normal range. */
static void store(void *values, size_t index, dn_float_type type, float value)
{
    uint32_t bits = dn_float_bits(value);
    if (type == DN_F32)
        ((float *)values)[index] = value;
    else if (type == DN_BF16)
        ((uint16_t *)values)[index] = (uint16_t)(bits >> 16);
    else
        ((uint16_t *)values)[index] =
            (uint16_t)((bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - (112 << 10)));
}

static void make_floats(const dn_weight_recipe *recipe, dn_float_type type, void *out)
{
    for (size_t i = 0; i < recipe->rows * recipe->columns; i++) {
        uint64_t random = dn_mix(recipe->seed + i);
        float size = near_one(random) * recipe->spread;
        store(out, i, type, recipe->mean + (random & 1 ? size : -size));
    }
}

static uint8_t random_code(dn_codes codes, uint64_t random)
{
    if (codes == DN_CODES_FP8)
        return dn_to_fp8((float)(int16_t)random * (448.0F / INT16_MAX));
    return (uint8_t)(codes == DN_CODES_NIBBLE ? random & 15 : random);
}

static void make_scales(dn_scales type, size_t count, uint64_t seed, void *out)
{
    for (size_t i = 0; i < count; i++) {
        float scale = near_one(next(&seed));
        if (type == DN_SCALES_E8M0)
            ((uint8_t *)out)[i] = (uint8_t)(dn_float_bits(scale) >> 23);
        else if (type == DN_SCALES_E4M3)
            ((uint8_t *)out)[i] = dn_to_fp8(scale);
        else if (type != DN_SCALES_NONE)
            store(out, i,
                  type == DN_SCALES_F32   ? DN_F32
                  : type == DN_SCALES_F16 ? DN_F16
                                          : DN_BF16,
                  scale);
    }
}

/* Keeps four bits of each span's first scale. */
static void make_multiples(const dn_weight_form *form, uint64_t seed, arrays to)
{
    int reach = 1;
    for (size_t code = 0; code < DN_COUNT(form->coding.table); code++)
        reach =
            (int)dn_max((size_t)reach, (size_t)abs(form->coding.table[code] - form->coding.centre));
    uint16_t *scales = to.scales;
    float shared = 1;
    for (size_t i = 0; i < form->rows * form->groups; i++) {
        if (i % form->groups % (DN_SPAN / DN_SPAN_GROUP) == 0)
            shared = dn_from_bf16(scales[i] & 0xfff0);
        int size = 1 + (int)(next(&seed) % dn_min(INT8_MAX / (size_t)reach, 16));
        to.multiples[i] = (int8_t)(next(&seed) & 1 ? size : -size);
        scales[i] = dn_to_bf16(shared * (float)to.multiples[i]);
    }
}

/* Minimums lie about half of the codes' range below 0. */
static void make_minimums_and_spans(const dn_weight_form *form, uint64_t seed, arrays to)
{
    const dn_coding *coding = &form->coding;
    const dn_float_type type = coding->scales == DN_SCALES_F16 ? DN_F16 : DN_F32;
    size_t in_span = DN_SPAN / coding->group, spans = dn_divide_up(form->groups, in_span);
    for (size_t i = 0; i < form->rows * form->groups; i++) {
        size_t span = 2 * (i / form->groups * spans + i % form->groups / in_span);
        float half = -(float)(1 << coding->bits) / 2;
        store(to.minimums, i, type, half * near_one(next(&seed)));
        if (!coding->has_spans)
            continue;
        store(to.spans, span, DN_F16, near_one(dn_mix(span)));
        store(to.spans, span + 1, DN_F16, half * near_one(dn_mix(span + 1)));
        to.multiples[i] = (int8_t)((20 + (int)(next(&seed) % 40)) * (next(&seed) & 1 ? 1 : -1));
        to.minimum_multiples[i] = (int8_t)(to.multiples[i] + (int)(next(&seed) % 9) - 4);
        store(to.scales, i, type, dn_from_f16(to.spans[span]) * (float)to.multiples[i]);
        store(to.minimums, i, type,
              dn_from_f16(to.spans[span + 1]) * (float)to.minimum_multiples[i]);
    }
}

/* The factors are 1 for now. */
static void make_codes(const dn_weight_form *form, uint64_t seed, arrays to)
{
    for (size_t i = 0; i < form->rows * form->columns; i++)
        to.stored[i] = random_code(form->coding.codes, next(&seed)) &
                       (form->coding.bits ? (uint8_t)((1 << form->coding.bits) - 1) : UINT8_MAX);
    for (size_t i = 0; i < form->rows * form->groups; i++)
        to.zeros[i] = (uint8_t)(form->coding.centre - 2 + next(&seed) % 5);
    make_scales(form->coding.scales, form->rows * form->groups, seed, to.scales);
    if (form->coding.has_multiples)
        make_multiples(form, ~seed, to);
    if (form->coding.bits)
        make_minimums_and_spans(form, ~seed, to);
    for (size_t row = 0; row < form->rows; row++)
        to.factors[row] = 1;
}

static void set_factors(const dn_weight_recipe *recipe, const float *values_RC, float *factors)
{
    for (size_t row = 0; row < recipe->rows; row++) {
        float squares = 1;
        for (size_t k = row * recipe->columns; k < (row + 1) * recipe->columns; k++)
            squares += values_RC[k] * values_RC[k];
        factors[row] = recipe->spread / sqrtf(squares / (float)recipe->columns);
    }
}

static void shuffle(uint32_t *order, size_t count, uint64_t seed)
{
    for (size_t k = 0; k < count; k++) {
        size_t other = next(&seed) % (k + 1);
        order[k] = order[other];
        order[other] = (uint32_t)k;
    }
}

/* A checkpoint's static scales suit only its own activations. */
static dn_rounding rounding_like(dn_rounding rounding)
{
    if (rounding.scale != 0)
        rounding.scale = LARGEST_ACTIVATION / (rounding.type == DN_ROUND_INT8 ? 127 : 448);
    if (rounding.global_scale != 0)
        rounding.global_scale = 448 * 6 / LARGEST_ACTIVATION;
    if (rounding.most_peak != 0)
        rounding.most_peak = LARGEST_ACTIVATION;
    rounding.zero = 0;
    return rounding;
}

static dn_weight_form form_of(const dn_weight_recipe *recipe)
{
    dn_weight_form form = *recipe->like;
    form.rows = recipe->rows;
    form.columns = recipe->columns;
    form.groups = dn_groups_in(&form.coding, form.columns);
    form.rounding = rounding_like(form.rounding);
    return form;
}

static void undo_order_and_rotation(const dn_weight_form *form, float *values_C, float *copy_C)
{
    if (form->rotated)
        dn_rotate(values_C, form->columns);
    if (!form->order)
        return;
    memcpy(copy_C, values_C, form->columns * sizeof *copy_C);
    for (size_t k = 0; k < form->columns; k++)
        values_C[form->order[k]] = copy_C[k];
}

/* Each array has room for four bytes an entry. */
static bool allocate(dn_random_weight *weight, arrays *to)
{
    size_t R = weight->form.rows, C = weight->form.columns, G = weight->form.groups;
    weight->values_RC = calloc(2 * R * C + 4 * R * G + R + 2 * C, sizeof(float));
    if (!weight->values_RC)
        return false;
    to->factors = weight->values_RC + R * C;
    to->row_C = to->factors + R;
    to->order = (void *)(to->row_C + C);
    to->scales = to->order + C;
    to->zeros = (void *)(to->order + C + R * G);
    to->multiples = (int8_t *)to->zeros + R * G;
    to->minimum_multiples = to->multiples + R * G;
    to->minimums = to->order + C + 2 * R * G;
    to->spans = (void *)(to->order + C + 3 * R * G);
    to->stored = (void *)(to->order + C + 4 * R * G);
    return true;
}

dunlin_status dn_random_weight_make(dn_random_weight *weight, dn_weight_recipe recipe,
                                    dunlin_error *error)
{
    *weight = (dn_random_weight){.form = form_of(&recipe), .rows.rows = recipe.rows};
    dn_weight_form *form = &weight->form;
    arrays to;
    if (!allocate(weight, &to))
        return dn_fail_memory(error);
    if (form->order) {
        shuffle(to.order, form->columns, ~recipe.seed);
        form->order = to.order;
    }
    if (form->is_coded) {
        weight->rows.codes = to.stored;
        weight->rows.scales = to.scales;
        weight->rows.zeros = form->coding.has_zeros ? to.zeros : NULL;
        weight->rows.factors = to.factors;
        weight->rows.multiples = to.multiples;
        weight->rows.minimums = to.minimums;
        weight->rows.minimum_multiples = to.minimum_multiples;
        weight->rows.spans = to.spans;
        make_codes(form, recipe.seed, to);
        dn_weight_rows_expand(form, &weight->rows, weight->values_RC);
        set_factors(&recipe, weight->values_RC, to.factors);
    } else {
        weight->rows.floats = to.stored;
        make_floats(&recipe, form->type, to.stored);
    }
    dn_weight_rows_expand(form, &weight->rows, weight->values_RC);
    for (size_t row = 0; row < form->rows; row++)
        undo_order_and_rotation(form, weight->values_RC + row * form->columns, to.row_C);
    weight->source = (dn_weight_source){.form = form, .all_rows = &weight->rows};
    return DUNLIN_OK;
}

void dn_random_weight_free(dn_random_weight *weight)
{
    free(weight->values_RC);
}
