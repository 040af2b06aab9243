/* Whole products with float activations, through the blocking loop: right sums, and the same bits
 * at every count of tokens and threads, wherever the slabs are cut. */
#include "executor/cpu/packing/compact.h"
#include "executor/cpu/products/float_slabs.h"
#include "executor/cpu/products/product.h"
#include "random.h"
#include "tiers.h"

#include <float.h>

enum { ROWS = 37, COLUMNS = 1107, TOKENS = DN_MANY_TOKENS + 3, SMALL_CACHE = 96 << 10 };

static const dn_coding CODINGS[] = {
    {DN_CODES_FP8, DN_SCALES_NONE, 0},
    {DN_CODES_FP8, DN_SCALES_F32, 128},
    {DN_CODES_FP8, DN_SCALES_F32, 96},
    {DN_CODES_FP8, DN_SCALES_F32, 24},
    {DN_CODES_BYTE, DN_SCALES_F32, 512, true, 128},
    {DN_CODES_NIBBLE,
     DN_SCALES_F32,
     64,
     true,
     8,
     {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 127}},
};

static double weights[ROWS][COLUMNS];
static float x[TOKENS][COLUMNS];

static dn_matrix with_panels(dn_matrix matrix, const dn_weight_rows *rows)
{
    matrix.panels = calloc(1, dn_matrix_bytes(&matrix));
    assert_non_null(matrix.panels);
    dn_matrix_pack(&matrix, rows);
    return matrix;
}

/* A few weights are far from the others, so that a compact matrix has escapes. */
static dn_matrix make_floats(const dn_kernels *kernels, dn_float_type type)
{
    static uint16_t bits[ROWS * COLUMNS];
    for (size_t i = 0; i < DN_COUNT(bits); i++) {
        bits[i] = (uint16_t)((i % 997 ? 0x3800 : 0x4000) + (dn_mix(i) & 0x87ff));
        weights[i / COLUMNS][i % COLUMNS] = dn_load_float(bits, i, type);
    }
    return with_panels(dn_matrix_shape(type, ROWS, COLUMNS, kernels->panel_rows),
                       &(dn_weight_rows){0, ROWS, bits});
}

static double value_of(const dn_coding *coding, unsigned code, double zero)
{
    if (coding->codes != DN_CODES_FP8)
        return (coding->codes == DN_CODES_BYTE ? code : coding->table[code]) - zero;
    int exponent = (int)(code >> 3 & 15), mantissa = (int)(code & 7);
    return (code & 128 ? -1 : 1) *
           (exponent ? ldexp(8 + mantissa, exponent - 10) : ldexp(mantissa, -9));
}

/* Each row goes through every code. */
static dn_matrix make_codes(const dn_kernels *kernels, const dn_coding *coding)
{
    static uint8_t codes[ROWS * COLUMNS], zeros[ROWS * COLUMNS];
    static float scales[ROWS * COLUMNS], factors[ROWS];
    unsigned mask = coding->codes == DN_CODES_NIBBLE ? 15 : 255;
    for (size_t i = 0; i < DN_COUNT(codes); i++) {
        size_t row = i / COLUMNS, k = i % COLUMNS;
        size_t group =
            row * dn_groups_in(coding, COLUMNS) + (coding->group ? k / coding->group : 0);
        codes[i] = (uint8_t)((k * 37 + k / 256 + row * 11) & mask);
        codes[i] = coding->codes == DN_CODES_FP8 && (codes[i] & 127) == 127 ? 0 : codes[i];
        zeros[group] = (uint8_t)(dn_mix(group) & mask);
        scales[group] =
            coding->scales == DN_SCALES_NONE ? 1 : (float)(dn_mix(~group) % 1000 + 1) / 700;
        factors[row] = (float)(row + 1) / 16;
        weights[row][k] = value_of(coding, codes[i], zeros[group]) * scales[group] * factors[row];
    }
    return with_panels(dn_matrix_coded(*coding, ROWS, COLUMNS, kernels->panel_rows),
                       &(dn_weight_rows){0, ROWS, NULL, codes, scales, zeros, factors});
}

/* The caller frees the sums. */
static float *multiply(const dn_compute *compute, const dn_matrix *matrix, const void *x_TC,
                       size_t tokens)
{
    size_t R = matrix->rows, C = matrix->columns;
    dn_arena arena = {0};
    dn_multiplier multiplier;
    dn_multiplier_lay_out(&multiplier, compute, tokens, C, &arena);
    assert_int_equal(dn_arena_commit(&arena, "a test", NULL), DUNLIN_OK);
    dn_multiplier_lay_out(&multiplier, compute, tokens, C, &arena);
    void *fed =
        malloc(tokens * dn_operand_row_bytes(C) / (sizeof(float) / dn_feed_bytes(compute->feed)));
    float *out = malloc(tokens * R * sizeof *out);
    dn_operand input = dn_operand_make(&compute->kernels, fed, tokens, C, compute->feed);
    for (size_t t = 0; t < tokens; t++)
        dn_operand_write(&compute->kernels, &input, t, 0, (const float *)x_TC + t * C, C);
    dn_product product = dn_product_to_rows((dn_packed_linear){matrix}, input, out, R);
    dn_multiply_all(&multiplier, &product, 1);
    free(fed);
    dn_arena_free(&arena);
    return out;
}

static void check_sums(const float *sums, bool rounded)
{
    for (size_t i = 0; i < (size_t)TOKENS * ROWS; i++) {
        double exact = 0, size = 0;
        for (size_t k = 0; k < COLUMNS; k++) {
            float input = x[i / ROWS][k];
            double term =
                weights[i % ROWS][k] * (rounded ? dn_from_bf16(dn_to_bf16(input)) : input);
            exact += term;
            size += fabs(term);
        }
        if (!is_close(sums[i], exact, size * COLUMNS * FLT_EPSILON / 2))
            fail_msg("token %zu, row %zu: %.9g, not %.9g", i / ROWS, i % ROWS, sums[i], exact);
    }
}

/* The first tokens are 1 in one column, which gives single weights. */
static void pose_inputs(void)
{
    uint64_t random = 1;
    for (size_t t = 0; t < TOKENS; t++)
        random_floats(&random, x[t], COLUMNS, 1);
    for (size_t t = 0; t < 32; t++)
        for (size_t k = 0; k < COLUMNS; k++)
            x[t][k] = k == t;
}

/* A matrix that takes BF16 gets it from the operand, or derives it from floats, in turns. */
static void check_matrix(const dn_kernels *kernels, dn_matrix matrix)
{
    static const size_t counts[] = {1, 2, 3, 4, 5, 6, 9, 16, 17, 32, 33};
    dn_compute compute = {*kernels, .threads = 1, .l2_bytes = SMALL_CACHE};
    dn_pool *pools[2];
    assert_int_equal(dn_pool_create(1, &pools[0], NULL), DUNLIN_OK);
    assert_int_equal(dn_pool_create(2, &pools[1], NULL), DUNLIN_OK);
    pose_inputs();
    matrix.takes_bf16 = dn_can_take_bf16(kernels, &matrix);
    compute.pool = pools[0];
    float *all = multiply(&compute, &matrix, x, TOKENS);
    check_sums(all, matrix.takes_bf16);
    for (size_t i = 0; i < DN_COUNT(counts); i++) {
        compute.threads = 1 + i % 2;
        compute.pool = pools[i % 2];
        compute.l2_bytes = i % 3 ? SMALL_CACHE : 1 << 20;
        compute.feed = matrix.takes_bf16 && i % 4 < 2 ? DN_FEED_BF16 : DN_FEED_F32;
        float *some = multiply(&compute, &matrix, x + TOKENS - counts[i], counts[i]);
        if (memcmp((char *)some, all + (TOKENS - counts[i]) * ROWS,
                   counts[i] * ROWS * sizeof *all) != 0)
            fail_msg("%zu tokens have other bits than %d", counts[i], TOKENS);
        free(some);
    }
    free(all);
    free(matrix.panels);
    dn_pool_free(pools[0]);
    dn_pool_free(pools[1]);
}

static void test_plain_weights(void **state)
{
    check_matrix(*state, make_floats(*state, DN_BF16));
    check_matrix(*state, make_floats(*state, DN_F16));
}

static void test_compact_weights(void **state)
{
    const dn_kernels *kernels = *state;
    dn_matrix matrix = make_floats(kernels, DN_BF16);
    dn_matrix_compact(&matrix, kernels);
    assert_true(!kernels->compact || matrix.compact.first_escape[1] > 0);
    check_matrix(kernels, matrix);
}

static void test_coded_weights(void **state)
{
    for (size_t i = 0; i < DN_COUNT(CODINGS); i++)
        check_matrix(*state, make_codes(*state, &CODINGS[i]));
}

/* A slab of one panel is the deepest, and short groups give it the most scales. */
static void test_a_deep_slab_has_room_for_its_scales(void **state)
{
    enum { DEPTH = 4096, SOME_TOKENS = DN_MANY_TOKENS, FP8_ONE = 0x38 };
    static uint8_t codes[2 * DEPTH];
    static float scales[2 * DEPTH / DN_BLOCK], ones[SOME_TOKENS * DEPTH];
    memset(codes, FP8_ONE, sizeof codes);
    for (size_t i = 0; i < DN_COUNT(scales); i++)
        scales[i] = 3;
    for (size_t i = 0; i < DN_COUNT(ones); i++)
        ones[i] = 1;
    dn_compute compute = {*(const dn_kernels *)*state, .threads = 1, .l2_bytes = 2 << 20};
    assert_int_equal(dn_pool_create(1, &compute.pool, NULL), DUNLIN_OK);
    dn_coding coding = {DN_CODES_FP8, DN_SCALES_F32, DN_BLOCK};
    dn_matrix matrix = with_panels(dn_matrix_coded(coding, 2, DEPTH, compute.kernels.panel_rows),
                                   &(dn_weight_rows){0, 2, NULL, codes, scales, NULL, ones});
    matrix.takes_bf16 = dn_can_take_bf16(&compute.kernels, &matrix);
    float *sums = multiply(&compute, &matrix, ones, SOME_TOKENS);
    for (size_t i = 0; i < SOME_TOKENS * matrix.rows; i++)
        assert_true(sums[i] == 3 * DEPTH);
    free(sums);
    free(matrix.panels);
    dn_pool_free(compute.pool);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_plain_weights),
        cmocka_unit_test(test_compact_weights),
        cmocka_unit_test(test_coded_weights),
        cmocka_unit_test(test_a_deep_slab_has_room_for_its_scales),
    };
    return run_on_tiers(argc > 1 ? argv[1] : NULL, tests, DN_COUNT(tests));
}
