/* The search for int4's scales, against what its coding promises. */
#include "base/error.h"
#include "quant/reading/nibbles.h"
#include "unit.h"

#include <math.h>
#include <stdlib.h>

enum { GROUPS = DN_SPAN / DN_SPAN_GROUP };

static const dn_coding CODING = DN_INT4_AT_LOAD;

/* With a deviation of 1. */
static float bell_shaped(uint64_t index)
{
    float sum = -6;
    for (uint64_t i = 0; i < 12; i++)
        sum += (float)(dn_mix(12 * index + i) >> 40) * 0x1p-24F;
    return sum;
}

/* Returns the squared error. */
static double quantize_and_check(const float *x, size_t count)
{
    float extremes[GROUPS];
    for (size_t k = 0; k < count; k++) {
        float *extreme = &extremes[k / DN_SPAN_GROUP];
        if (k % DN_SPAN_GROUP == 0 || fabsf(x[k]) > fabsf(*extreme))
            *extreme = x[k];
    }
    uint8_t codes[DN_SPAN + 1];
    uint16_t scales[GROUPS];
    int8_t multiples[GROUPS];
    codes[count] = 99;
    dn_quantize_nibbles(x, count, extremes, codes, scales, multiples);
    assert_int_equal(codes[count], 99);

    double shared = (double)dn_from_bf16(scales[0]) / multiples[0], squares = 0;
    assert_true(shared == dn_from_bf16(dn_to_bf16((float)shared)));
    for (size_t k = 0; k < count; k++) {
        int multiple = (int)multiples[k / DN_SPAN_GROUP];
        double scale = dn_from_bf16(scales[k / DN_SPAN_GROUP]);
        assert_true(scale == shared * multiple);
        assert_in_range(codes[k], 0, 15);
        double error = fabs((CODING.table[codes[k]] - CODING.centre) * scale - x[k]);
        for (size_t code = 0; code < DN_COUNT(CODING.table); code++) {
            int level = CODING.table[code] - CODING.centre;
            assert_true(abs(level * multiple) <= INT8_MAX);
            assert_true(error <= fabs(level * scale - x[k]) + fabs(scale) / 64);
        }
        squares += error * error;
    }
    return squares;
}

static void test_every_width_and_size_gets_the_nearest_levels(void **state)
{
    (void)state;
    float x[DN_SPAN];
    for (size_t count = 1; count <= DN_SPAN; count++) {
        for (size_t k = 0; k < count; k++)
            x[k] = ldexpf(bell_shaped(count * DN_SPAN + k), (int)(count % 9) * 20 - 50);
        /* An outlier leaves the other groups the smallest multiples. */
        x[count / 2] *= count % 3 ? 1 : (float)count;
        quantize_and_check(x, count);
    }
}

/* Even steps from the largest value lose about 0.0074. */
static void test_bell_shaped_weights_lose_little(void **state)
{
    (void)state;
    enum { SPANS = 200 };
    float x[DN_SPAN];
    double squares = 0;
    for (size_t span = 0; span < SPANS; span++) {
        for (size_t k = 0; k < DN_SPAN; k++)
            x[k] = bell_shaped(span * DN_SPAN + k);
        squares += quantize_and_check(x, DN_SPAN);
    }
    assert_true(squares / SPANS / DN_SPAN < 0.0068);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_width_and_size_gets_the_nearest_levels),
        cmocka_unit_test(test_bell_shaped_weights_lose_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
