/* Feeding, softmax, activations, norms and blending, on every tier. */
#include "random.h"
#include "tiers.h"

#include <float.h>

enum {
    BLOCKS = 5,
    VALUES = BLOCKS * DN_BLOCK,
    LONGEST_TAIL_TEST = 3 * 16 + 1, /* every tail of the widest vector, after 0 to 2 whole ones */
    BLOCK_STRIDE = DN_BLOCK * sizeof(float) + 12,
    UNSET_BYTE = 0xa5
};
static const float UNTOUCHED = -12345;

/* Fed blocks, with gaps between them. */
typedef union {
    unsigned char bytes[(BLOCKS + 1) * BLOCK_STRIDE];
    float aligned;
} fed_blocks;

static void *cleared(fed_blocks *fed)
{
    return memset(fed, UNSET_BYTE, sizeof *fed);
}

static float fed_value(const fed_blocks *fed, dn_feed feed, size_t index)
{
    return dn_load_float(fed->bytes + index / DN_BLOCK * BLOCK_STRIDE, index % DN_BLOCK,
                         feed == DN_FEED_BF16 ? DN_BF16 : DN_F32);
}

/* `fed` must hold what the portable tier feeds for `x`, and nothing else. */
static void check_fed(const fed_blocks *fed, dn_feed feed, const float *x, size_t blocks)
{
    fed_blocks expected;
    dn_kernels_portable().feed(cleared(&expected), BLOCK_STRIDE, feed, x, blocks);
    for (size_t i = 0; i < blocks * DN_BLOCK; i++)
        if (!same_bits(fed_value(fed, feed, i), fed_value(&expected, feed, i)))
            fail_msg("feed %d: value %zu, %a, became %a, not %a", feed, i, x[i],
                     fed_value(fed, feed, i), fed_value(&expected, feed, i));
    for (size_t i = 0; i < sizeof fed->bytes; i++)
        if (i / BLOCK_STRIDE >= blocks || i % BLOCK_STRIDE >= DN_BLOCK * dn_feed_bytes(feed))
            assert_int_equal(fed->bytes[i], UNSET_BYTE);
}

static void test_feeding_agrees_with_portable(void **state)
{
    const dn_kernels *kernels = *state;
    uint64_t random = 1;
    for (size_t round = 0; round < 300; round++) {
        size_t blocks = round % (BLOCKS + 1);
        float x[VALUES];
        for (size_t i = 0; i < VALUES; i++)
            x[i] = dn_float_from_bits((uint32_t)random_bits(&random));
        float *input = exact_copy(x, blocks * DN_BLOCK * sizeof *x);
        for (dn_feed feed = DN_FEED_F32; feed <= DN_FEED_BF16; feed++) {
            fed_blocks fed;
            kernels->feed(cleared(&fed), BLOCK_STRIDE, feed, input, blocks);
            check_fed(&fed, feed, x, blocks);
        }
        free(input);
    }
}

static void test_feeding_rounds_to_nearest_even(void **state)
{
    const dn_kernels *kernels = *state;
    /* Ties and their neighbours, carries, zeros and denormals, overflow, infinities, and NaNs that
     * a careless rounding would turn into numbers. */
    static const uint32_t cases[][2] = {
        {0x3f807fff, 0x3f80}, {0x3f808000, 0x3f80}, {0x3f808001, 0x3f81}, {0x3f817fff, 0x3f81},
        {0x3f818000, 0x3f82}, {0xbf818000, 0xbf82}, {0x3fffffff, 0x4000}, {0x80000000, 0x8000},
        {0x00000001, 0x0000}, {0x00018000, 0x0002}, {0x7f7f7fff, 0x7f7f}, {0x7f7fffff, 0x7f80},
        {0x7f800000, 0x7f80}, {0xff800000, 0xff80}, {0x7f800001, 0x7fc0}, {0x7fffffff, 0x7fc0},
        {0xffffffff, 0x7fc0}};
    float x[VALUES];
    for (size_t i = 0; i < VALUES; i++)
        x[i] = dn_float_from_bits(cases[i % DN_COUNT(cases)][0]);
    for (dn_feed feed = DN_FEED_ROUNDED; feed <= DN_FEED_BF16; feed++) {
        fed_blocks fed;
        kernels->feed(cleared(&fed), BLOCK_STRIDE, feed, x, BLOCKS);
        for (size_t i = 0; i < VALUES; i++)
            assert_true(same_bits(fed_value(&fed, feed, i),
                                  dn_float_from_bits(cases[i % DN_COUNT(cases)][1] << 16)));
    }
}

static dn_softmax_total exponentiate(const dn_kernels *kernels, float *weights, const float *scores,
                                     size_t blocks, float scale)
{
    float *input = exact_copy(scores, blocks * DN_BLOCK * sizeof *scores);
    dn_softmax_total total = kernels->exponentiate(weights, input, blocks, scale);
    free(input);
    return total;
}

static void check_softmax(const dn_kernels *kernels, const float *scores, size_t blocks,
                          float scale)
{
    const double flushed = exp(-60); /* vector tiers give 0 for less */
    dn_kernels portable = dn_kernels_portable();
    size_t count = blocks * DN_BLOCK;
    float weights[VALUES], expected[VALUES];
    dn_softmax_total total = exponentiate(kernels, weights, scores, blocks, scale);
    dn_softmax_total wanted = exponentiate(&portable, expected, scores, blocks, scale);
    assert_true(same_bits(total.peak, wanted.peak));
    assert_true(is_close(total.sum, wanted.sum, (double)count * FLT_EPSILON / 2 * wanted.sum));

    for (size_t i = 0; i < count; i++) {
        assert_true(scores[i] <= total.peak);
        float weight = expected[i];
        double tolerance = scores[i] == -INFINITY ? 0 : 4 * FLT_EPSILON * weight + flushed;
        if (!is_close(weights[i], weight, tolerance))
            fail_msg("exp((%a - %a) * %a) is %a, not %a", scores[i], total.peak, scale, weights[i],
                     weight);
    }
}

static void test_softmax_agrees_with_portable(void **state)
{
    static const float spreads[] = {0.01F, 3, 50, 1e4F, 1e37F}, scales[] = {1, 0.125F, 0.0721688F};
    uint64_t random = 2;
    for (size_t round = 0; round < 300; round++) {
        float scores[VALUES], spread = spreads[round % DN_COUNT(spreads)];
        float centre = random_float(&random, 2 * spread);
        for (size_t i = 0; i < VALUES; i++)
            scores[i] = one_in(&random, 8) ? -INFINITY : centre + random_float(&random, spread);
        check_softmax(*state, scores, random_size(&random, 1, BLOCKS),
                      scales[round % DN_COUNT(scales)]);
    }
}

static void test_softmax_finds_a_lone_score_or_nan_anywhere(void **state)
{
    float scores[VALUES];
    float weights[VALUES];
    for (size_t i = 0; i < VALUES; i++)
        scores[i] = -INFINITY;
    dn_softmax_total total = exponentiate(*state, weights, scores, BLOCKS, 1);
    assert_true(total.peak == -INFINITY && total.sum == 0);
    check_softmax(*state, scores, BLOCKS, 1);
    for (size_t i = 0; i < VALUES; i++) {
        scores[i] = -1000;
        total = exponentiate(*state, weights, scores, BLOCKS, 1);
        assert_true(total.peak == -1000 && total.sum == 1 && weights[i] == 1);
        scores[i] = NAN;
        assert_true(isnan(exponentiate(*state, weights, scores, BLOCKS, 1).sum));
        scores[(i + 1) % VALUES] = 3;
        assert_true(isnan(exponentiate(*state, weights, scores, BLOCKS, 1).sum));
        scores[i] = scores[(i + 1) % VALUES] = -INFINITY;
    }
}

static void test_masked_blocks_change_no_bit_of_a_softmax(void **state)
{
    uint64_t random = 3;
    for (size_t first = 0; first < BLOCKS; first++)
        for (size_t blocks = 1; first + blocks <= BLOCKS; blocks++) {
            float scores[VALUES], *seen = scores + first * DN_BLOCK;
            for (size_t i = 0; i < VALUES; i++)
                scores[i] = -INFINITY;
            random_floats(&random, seen, blocks * DN_BLOCK, 9);
            float bare[VALUES], padded[VALUES];
            dn_softmax_total a = exponentiate(*state, bare, seen, blocks, 0.3F);
            dn_softmax_total b = exponentiate(*state, padded, scores, BLOCKS, 0.3F);
            assert_true(same_bits(a.peak, b.peak) && same_bits(a.sum, b.sum));
            assert_memory_equal(bare, padded + first * DN_BLOCK, blocks * DN_BLOCK * sizeof *bare);
        }
}

static void test_the_first_largest_value_and_any_nan_are_found(void **state)
{
    enum { LONG_BLOCKS = 37, COUNT = LONG_BLOCKS * DN_BLOCK };
    const dn_kernels *kernels = *state;
    static float x[COUNT];
    uint64_t random = 8;
    for (size_t first = 0; first < COUNT; first += random_size(&random, 1, 9)) {
        for (size_t i = 0; i < COUNT; i++)
            x[i] = one_in(&random, 8) ? -INFINITY : random_float(&random, 1e38F) - 2e38F;
        float largest = first % 3 ? -5 : INFINITY;
        x[first] = x[random_size(&random, first, COUNT - 1)] = largest;
        size_t other = random_size(&random, 0, COUNT - 1);
        bool has_nan = other != first && first % 2;
        x[other] = has_nan ? NAN : x[other];
        dn_largest found = kernels->find_largest(x, LONG_BLOCKS);
        assert_true(found.value == largest && found.index == first && found.saw_nan == has_nan);
    }
    for (size_t i = 0; i < COUNT; i++)
        x[i] = -INFINITY;
    assert_true(kernels->find_largest(x, LONG_BLOCKS).value == -INFINITY);
}

/* Runs an operation that changes `count` values in place, given as many others. */
typedef void pairwise(const dn_kernels *kernels, float *x, const float *y, size_t count,
                      dn_activation activation);

static void activate(const dn_kernels *kernels, float *x, const float *y, size_t count,
                     dn_activation activation)
{
    kernels->activate(x, y, count, activation);
}

static void blend(const dn_kernels *kernels, float *x, const float *y, size_t count,
                  dn_activation unused)
{
    (void)unused;
    kernels->blend(x, 0.3F, y, -0.9F, count);
}

static void check_tails(const dn_kernels *kernels, pairwise *operation, dn_activation activation)
{
    uint64_t random = 4;
    float x[VALUES], y[VALUES], whole[VALUES], piece[VALUES];
    random_floats(&random, x, VALUES, 9);
    random_floats(&random, y, VALUES, 9);
    operation(kernels, memcpy(whole, x, sizeof x), y, VALUES, activation);
    for (size_t count = 0; count <= LONGEST_TAIL_TEST; count++) {
        size_t first = random_size(&random, 0, VALUES - count);
        float *others = exact_copy(y + first, count * sizeof *y);
        operation(kernels, (float *)memcpy(piece, x, sizeof x) + first, others, count, activation);
        free(others);
        for (size_t i = 0; i < VALUES; i++)
            assert_true(same_bits(piece[i], i >= first && i < first + count ? whole[i] : x[i]));
    }
}

static void test_a_value_has_the_same_bits_in_body_and_tail(void **state)
{
    for (dn_activation_kind kind = DN_SILU; kind <= DN_CLAMPED_SWIGLU; kind++)
        check_tails(*state, activate, (dn_activation){kind, 7});
    check_tails(*state, blend, (dn_activation){0});
}

static void test_activations_agree_with_portable(void **state)
{
    const dn_kernels *kernels = *state;
    static const float spreads[] = {1e-20F, 0.1F, 1, 4, 10, 100, 1e5F, 1e15F};
    uint64_t random = 5;
    for (dn_activation_kind kind = DN_SILU; kind <= DN_CLAMPED_SWIGLU; kind++)
        for (size_t round = 0; round < 10 * DN_COUNT(spreads); round++) {
            float gate[VALUES], up[VALUES], found[VALUES], expected[VALUES];
            random_floats(&random, gate, VALUES, spreads[round % DN_COUNT(spreads)]);
            random_floats(&random, up, VALUES, 10);
            gate[round] = 0;
            gate[round + 1] = up[round + 2] = NAN;
            dn_activation activation = {kind, 7};
            kernels->activate(memcpy(found, gate, sizeof gate), up, VALUES, activation);
            dn_kernels_portable().activate(memcpy(expected, gate, sizeof gate), up, VALUES,
                                           activation);
            assert_true(found[round] == 0 && isnan(found[round + 1]) && isnan(found[round + 2]));
            /* Every activation is the gate times a factor from 0 to 1. */
            for (size_t i = 0; i < VALUES; i++)
                if (!is_close(found[i], expected[i],
                              4 * FLT_EPSILON * fabsf(gate[i]) * (fabsf(up[i]) + 1)))
                    fail_msg("activation %d of %.9g, %.9g is %.9g, not %.9g", kind, gate[i], up[i],
                             found[i], expected[i]);
        }
}

static void test_activations_hide_no_infinity(void **state)
{
    const dn_kernels *kernels = *state;
    for (dn_activation_kind kind = DN_SILU; kind <= DN_CLAMPED_SWIGLU; kind++) {
        const float up[] = {2, 2, INFINITY, -INFINITY};
        float found[] = {INFINITY, -INFINITY, 2, 2}, expected[DN_COUNT(found)];
        dn_activation activation = {kind, 7};
        dn_kernels_portable().activate(memcpy(expected, found, sizeof found), up, DN_COUNT(up),
                                       activation);
        kernels->activate(found, up, DN_COUNT(up), activation);
        for (size_t i = 0; i < DN_COUNT(up); i++)
            assert_true(isfinite(expected[i])
                            ? is_close(found[i], expected[i], 4 * FLT_EPSILON * fabsf(expected[i]))
                            : !isfinite(found[i]));
    }
}

static void test_sigmoids_are_exact_to_rounding(void **state)
{
    const dn_kernels *kernels = *state;
    const float gate[] = {-INFINITY, -100, -9, -0.3F, 0, 2, 17, 100, INFINITY, NAN, 1};
    float x[DN_COUNT(gate)];
    for (size_t i = 0; i < DN_COUNT(x); i++)
        x[i] = -3;
    kernels->scale_by_sigmoid(x, gate, DN_COUNT(x) - 1);
    for (size_t i = 0; i + 1 < DN_COUNT(x); i++) {
        double expected = -3 / (1 + exp(-(double)gate[i]));
        assert_true(is_close(x[i], expected, -4 * FLT_EPSILON * expected + 1e-25));
    }
    assert_true(x[DN_COUNT(x) - 1] == -3);
}

static void test_blending_agrees_with_portable(void **state)
{
    const dn_kernels *kernels = *state;
    static const float factors[][2] = {{1, 1}, {0, 1}, {1, 0}, {0.37F, -0.81F}};
    uint64_t random = 6;
    for (size_t f = 0; f < DN_COUNT(factors); f++) {
        float found[VALUES], expected[VALUES], part[VALUES];
        float keep = factors[f][0], add = factors[f][1];
        random_floats(&random, found, VALUES, 1);
        random_floats(&random, part, VALUES, 1);
        found[3] = part[20] = NAN;
        found[40] = part[60] = -INFINITY;
        dn_kernels_portable().blend(memcpy(expected, found, sizeof found), keep, part, add, VALUES);
        kernels->blend(found, keep, part, add, VALUES);
        for (size_t i = 0; i < VALUES; i++)
            assert_true(is_close(found[i], expected[i], FLT_EPSILON));
    }
}

enum { LONGEST_NORM = 4099 };

static void check_norm(const dn_kernels *kernels, const float *x, size_t count)
{
    static float weight[LONGEST_NORM], found[LONGEST_NORM + 1], expected[LONGEST_NORM];
    uint64_t random = count;
    random_floats(&random, weight, count, 2);
    float *input = exact_copy(x, count * sizeof *x);
    float *weights = exact_copy(weight, count * sizeof *weight);
    found[count] = UNTOUCHED;
    kernels->rms_norm(found, input, weights, count, 1e-5F);
    assert_true(found[count] == UNTOUCHED);
    dn_kernels_portable().rms_norm(expected, x, weight, count, 1e-5F);
    kernels->rms_norm(input, input, weights, count, 1e-5F);
    double roundings = 4 + sqrt((double)count) / 4;
    for (size_t i = 0; i < count; i++) {
        if (!is_close(found[i], expected[i], roundings * FLT_EPSILON * fabsf(expected[i])))
            fail_msg("value %zu of %zu is %.9g, not %.9g", i, count, found[i], expected[i]);
        assert_true(same_bits(input[i], found[i]));
    }
    free(input);
    free(weights);
}

static void test_norms_agree_with_portable_also_in_place(void **state)
{
    static const float spreads[] = {0, 1e-3F, 1, 1e4F};
    static float x[LONGEST_NORM];
    uint64_t random = 7;
    for (size_t s = 0; s < DN_COUNT(spreads); s++) {
        random_floats(&random, x, LONGEST_NORM, spreads[s]);
        for (size_t count = 1; count <= LONGEST_TAIL_TEST; count++)
            check_norm(*state, x, count);
        check_norm(*state, x, LONGEST_NORM);
    }
    x[16] = NAN;
    check_norm(*state, x, 17);
    x[16] = -INFINITY;
    check_norm(*state, x, 17);
}

/* The mean is far from 0, which a sum of squares about 0 would not survive. */
static void test_layer_norms_are_exact_to_rounding(void **state)
{
    const dn_kernels *kernels = *state;
    uint64_t random = 8;
    for (size_t count = 8; count <= LONGEST_TAIL_TEST; count++) {
        float x[VALUES], weight[VALUES], bias[VALUES];
        random_floats(&random, x, count, 1);
        random_floats(&random, weight, count, 1);
        random_floats(&random, bias, count, 1);
        double mean = 0, variance = 0;
        for (size_t i = 0; i < count; i++) {
            x[i] += 100;
            mean += x[i] / (double)count;
        }
        for (size_t i = 0; i < count; i++)
            variance += (x[i] - mean) * (x[i] - mean) / (double)count;
        float *found = exact_copy(x, count * sizeof *x);
        kernels->layer_norm(found, found, weight, bias, count, 0.01F);
        for (size_t i = 0; i < count; i++)
            assert_true(is_close(
                found[i], (x[i] - mean) / sqrt(variance + 0.01) * weight[i] + bias[i], 1e-4));
        free(found);
    }
}

static void test_clamping_keeps_a_nan(void **state)
{
    const dn_kernels *kernels = *state;
    float x[] = {-INFINITY, -3, -1, 0.5F, 4, INFINITY, NAN, 9};
    const float expected[] = {-2, -2, -1, 0.5F, 1, 1, NAN, 9};
    kernels->clamp(x, DN_COUNT(x) - 1, -2, 1);
    for (size_t i = 0; i < DN_COUNT(x); i++)
        assert_true(is_close(x[i], expected[i], 0));
}

static void check_finishing(const dn_kernels *kernels, dn_finishing job)
{
    uint64_t random = 9;
    float sums[VALUES], bias[VALUES], before[VALUES];
    random_floats(&random, sums, VALUES, 6);
    random_floats(&random, bias, VALUES, 1);
    random_floats(&random, before, VALUES, 1);
    fed_blocks found, expected;
    kernels->feed(cleared(&found), BLOCK_STRIDE, job.feed, before, BLOCKS);
    job.sums = sums;
    job.bias = bias;
    job.out = (char *)found.bytes;
    kernels->finish(&job);

    kernels->blend(sums, 1, bias, 1, VALUES);
    if (job.activation)
        kernels->activate(sums, NULL, VALUES, *job.activation);
    if (job.adds)
        kernels->blend(before, 1, sums, job.scale, VALUES);
    kernels->feed(cleared(&expected), BLOCK_STRIDE, job.feed, job.adds ? before : sums, BLOCKS);
    assert_memory_equal(&found, &expected, sizeof found);
}

static void test_finishing_at_once_changes_no_bit(void **state)
{
    const dn_kernels *kernels = *state;
    for (size_t round = 0; kernels->finish && round < 4 * (size_t)(DN_CLAMPED_SWIGLU + 2);
         round++) {
        dn_activation activation = {(dn_activation_kind)(round / 4 - 1), 7};
        check_finishing(kernels, (dn_finishing){.tokens = 1,
                                                .blocks = BLOCKS,
                                                .activation = round < 4 ? NULL : &activation,
                                                .feed = (dn_feed)(round % 4 % 3),
                                                .block_bytes = BLOCK_STRIDE,
                                                .adds = round % 4 == 3,
                                                .scale = 0.3F});
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_feeding_agrees_with_portable),
        cmocka_unit_test(test_feeding_rounds_to_nearest_even),
        cmocka_unit_test(test_softmax_agrees_with_portable),
        cmocka_unit_test(test_softmax_finds_a_lone_score_or_nan_anywhere),
        cmocka_unit_test(test_masked_blocks_change_no_bit_of_a_softmax),
        cmocka_unit_test(test_the_first_largest_value_and_any_nan_are_found),
        cmocka_unit_test(test_sigmoids_are_exact_to_rounding),
        cmocka_unit_test(test_a_value_has_the_same_bits_in_body_and_tail),
        cmocka_unit_test(test_activations_agree_with_portable),
        cmocka_unit_test(test_activations_hide_no_infinity),
        cmocka_unit_test(test_blending_agrees_with_portable),
        cmocka_unit_test(test_norms_agree_with_portable_also_in_place),
        cmocka_unit_test(test_layer_norms_are_exact_to_rounding),
        cmocka_unit_test(test_clamping_keeps_a_nan),
        cmocka_unit_test(test_finishing_at_once_changes_no_bit),
    };
    return run_on_tiers(argc > 1 ? argv[1] : NULL, tests, DN_COUNT(tests));
}
