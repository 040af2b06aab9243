/* Products with int8 activations, through the loop that models use. The activations are ones that
 * round exactly, so the sums must be those of double precision. */
#include "executor/cpu/products/product.h"
#include "tiers.h"

enum { ROWS = 37, MOST_COLUMNS = 595, MOST_TOKENS = 27 };

// clang-format off
#define WIDEST {0, 30, 1, 29, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15}
#define AWQ(group) {DN_CODES_NIBBLE, DN_SCALES_F32, group, true, 8, DN_INT4_TABLE}
#define MXFP4 {DN_CODES_NIBBLE, DN_SCALES_E8M0, 32, false, 12, DN_FP4_TABLE}

typedef struct {
    dn_coding coding;
    dn_input_precision precision;
    uint16_t columns;
    bool rotated;
} integer_case;

static const integer_case CASES[] = {
    {DN_INT4_AT_LOAD, DN_INPUT_BYTES, MOST_COLUMNS, true},
    {DN_INT4_AT_LOAD, DN_INPUT_BYTES, 24},
    {DN_INT4_AT_LOAD, DN_INPUT_BYTES_BY_BLOCK, 288},
    {DN_INT4_AT_LOAD, DN_INPUT_TWO_BYTES, 288},
    {DN_INT4_AT_LOAD, DN_INPUT_EXACT, 288},
    {AWQ(128), DN_INPUT_BYTES_BY_BLOCK, 344},
    {AWQ(512), DN_INPUT_TWO_BYTES, MOST_COLUMNS},
    {AWQ(96), DN_INPUT_BYTES_BY_BLOCK, 288},
    {AWQ(32), DN_INPUT_TWO_BYTES, 96},
    {AWQ(0), DN_INPUT_BYTES_BY_BLOCK, 288},
    {MXFP4, DN_INPUT_BYTES_BY_BLOCK, 288},
    {MXFP4, DN_INPUT_TWO_BYTES, 288},
    {{DN_CODES_NIBBLE, DN_SCALES_BF16, 64, false, 15, WIDEST}, DN_INPUT_BYTES, 128},
    {{DN_CODES_BYTE, DN_SCALES_BF16, 128, false, 128}, DN_INPUT_BYTES, 344, true},
    {{DN_CODES_BYTE, DN_SCALES_F32, 64, true, 128}, DN_INPUT_BYTES_BY_BLOCK, 160},
    {{DN_CODES_BYTE, DN_SCALES_NONE, 0, true, 128}, DN_INPUT_TWO_BYTES, 288},
};
// clang-format on

static struct {
    dn_compute compute;
    dn_matrix matrix;
    double weights[ROWS][MOST_COLUMNS];
    float x[MOST_TOKENS][MOST_COLUMNS];
} problem;

/* Stores a scale, and returns its value. */
static double put_scale(const dn_coding *coding, void *scales, int8_t *multiples, size_t at,
                        uint64_t of_span)
{
    float scale = (float)(8 + (coding->has_multiples ? of_span : dn_mix(at)) % 8) / 8;
    multiples[at] = (int8_t)((at % 11 + 1) * (dn_mix(at) % 2 ? 1U : -1U));
    scale *= coding->has_multiples ? (float)multiples[at] : 1;
    if (coding->scales == DN_SCALES_F32)
        ((float *)scales)[at] = scale;
    else if (coding->scales == DN_SCALES_BF16)
        ((uint16_t *)scales)[at] = dn_to_bf16(scale);
    else
        ((uint8_t *)scales)[at] = (uint8_t)(125 + at % 5);
    return coding->scales == DN_SCALES_NONE   ? 1
           : coding->scales == DN_SCALES_E8M0 ? ldexp(1, (int)(at % 5) - 2)
                                              : scale;
}

/* The first rows have one code throughout, which gives the largest sums. */
static void make_weights(const integer_case *test)
{
    static uint8_t codes[ROWS * MOST_COLUMNS], zeros[ROWS * MOST_COLUMNS];
    static int8_t multiples[ROWS * MOST_COLUMNS];
    static float scales[ROWS * MOST_COLUMNS], factors[ROWS];
    const dn_coding *coding = &test->coding;
    size_t C = test->columns, groups = dn_groups_in(coding, C);
    unsigned mask = coding->codes == DN_CODES_NIBBLE ? 15 : 255;
    for (size_t i = 0; i < ROWS * C; i++) {
        size_t row = i / C, k = i % C, at = row * groups + (coding->group ? k / coding->group : 0);
        codes[i] = (uint8_t)((row < 3 ? row - 1 : dn_mix(i)) & mask);
        zeros[at] = (uint8_t)(dn_mix(~at) & mask);
        factors[row] = (float)(row + 1) / 16;
        int value = mask == 15 ? coding->table[codes[i]] : codes[i];
        problem.weights[row][k] = (value - (coding->has_zeros ? zeros[at] : coding->centre)) *
                                  put_scale(coding, scales, multiples, at, row + k / DN_SPAN) *
                                  factors[row];
    }
    dn_matrix *matrix = &problem.matrix;
    *matrix = dn_matrix_coded(*coding, ROWS, C, problem.compute.kernels.panel_rows);
    matrix->rotated = test->rotated;
    dn_matrix_choose_input(matrix, &problem.compute.kernels, test->precision);
    matrix->panels = calloc(1, dn_matrix_bytes(matrix));
    dn_matrix_pack(matrix,
                   &(dn_weight_rows){0, ROWS, NULL, codes, scales, zeros, factors, multiples});
}

/* Each block has the largest code of each plane, and each run that may have a scale has its own. */
static void make_activations(const integer_case *test)
{
    size_t run = test->precision == DN_INPUT_BYTES_BY_BLOCK ? DN_BLOCK : DN_SPAN;
    for (size_t t = 0; t < MOST_TOKENS; t++)
        for (size_t k = 0; k < test->columns; k++) {
            uint64_t random = dn_mix(t * MOST_COLUMNS + k);
            float whole = (float)(random % 253) - 126, rest = (float)(random / 253 % 255) - 127;
            if (t == 0 || k % DN_BLOCK == 0)
                whole = k / DN_BLOCK % 2 ? 127 : -127, rest = 0;
            else if (k % DN_BLOCK == 1)
                rest = 127;
            whole += test->precision == DN_INPUT_TWO_BYTES ? rest / 256 : 0;
            problem.x[t][k] = ldexpf(whole, (int)((t + k / run) % 5) - 9);
        }
}

/* Of the last `tokens`. */
static void multiply(size_t tokens, float *out_TR)
{
    const dn_kernels *kernels = &problem.compute.kernels;
    size_t C = problem.matrix.columns;
    dn_multiplier multiplier;
    dn_arena arena = {0};
    dn_multiplier_lay_out(&multiplier, &problem.compute, tokens, C, &arena);
    assert_int_equal(dn_arena_commit(&arena, "products", NULL), DUNLIN_OK);
    dn_multiplier_lay_out(&multiplier, &problem.compute, tokens, C, &arena);
    dn_operand input =
        dn_operand_make(kernels, malloc(tokens * dn_operand_row_bytes(C)), tokens, C, DN_FEED_F32);
    for (size_t t = 0; t < tokens; t++) {
        float x[MOST_COLUMNS];
        memcpy(x, problem.x[MOST_TOKENS - tokens + t], sizeof x);
        if (problem.matrix.rotated)
            dn_rotate(x, C);
        dn_operand_write(kernels, &input, t, 0, x, C);
    }
    dn_product product =
        dn_product_to_rows((dn_packed_linear){&problem.matrix}, input, out_TR, ROWS);
    dn_multiply_all(&multiplier, &product, 1);
    free(input.data);
    dn_arena_free(&arena);
}

static void pose(const dn_kernels *kernels, const integer_case *test)
{
    problem.compute = (dn_compute){.kernels = *kernels, .threads = 1, .l2_bytes = 1 << 20};
    if (kernels->integers.unpack)
        problem.compute.kernels.integers.many_lanes = MOST_TOKENS;
    assert_int_equal(dn_pool_create(1, &problem.compute.pool, NULL), DUNLIN_OK);
    make_weights(test);
    make_activations(test);
}

static void clear(void)
{
    dn_pool_free(problem.compute.pool);
    free(problem.matrix.panels);
}

static void check_sums(size_t index, const float *out_TR)
{
    for (size_t t = 0; t < MOST_TOKENS; t++)
        for (size_t row = 0; row < ROWS; row++) {
            double sum = 0, size = 0;
            for (size_t k = 0; k < problem.matrix.columns; k++) {
                sum += problem.weights[row][k] * problem.x[t][k];
                size += fabs(problem.weights[row][k] * problem.x[t][k]);
            }
            if (!is_close(out_TR[t * ROWS + row], sum, size * 2e-6))
                fail_msg("case %zu, token %zu, row %zu: %g, not %g", index, t, row,
                         out_TR[t * ROWS + row], sum);
        }
}

/* The most tokens go through unpacked slabs, and a small cache cuts every depth into spans. */
static void test_sums_are_right_and_alike_in_every_tile_and_slab(void **state)
{
    static float all[MOST_TOKENS * ROWS], found[MOST_TOKENS * ROWS];
    for (size_t i = 0; i < DN_COUNT(CASES); i++) {
        pose(*state, &CASES[i]);
        bool takes_floats =
            CASES[i].precision == DN_INPUT_EXACT ||
            (CASES[i].precision == DN_INPUT_TWO_BYTES && CASES[i].coding.codes == DN_CODES_BYTE &&
             !problem.compute.kernels.integers.dots_bytes);
        assert_int_equal(problem.matrix.integer_chunk == 0, takes_floats);
        multiply(MOST_TOKENS, all);
        check_sums(i, all);
        problem.compute.l2_bytes = 32 << 10;
        for (size_t tokens = 1; tokens <= MOST_TOKENS; tokens += tokens < 13 ? 1 : 14) {
            multiply(tokens, found);
            assert_memory_equal(found, all + (MOST_TOKENS - tokens) * ROWS,
                                tokens * ROWS * sizeof *found);
        }
        clear();
    }
}

static void test_a_value_that_is_not_finite_spoils_only_its_token(void **state)
{
    static float found[3 * ROWS];
    for (size_t i = 0; i < DN_COUNT(CASES); i++) {
        pose(*state, &CASES[i]);
        problem.x[MOST_TOKENS - 2][i * 23 % CASES[i].columns] = i % 2 ? NAN : -INFINITY;
        multiply(3, found);
        for (size_t at = 0; at < DN_COUNT(found); at++)
            assert_int_equal(isfinite(found[at]) != 0, at / ROWS != 1);
        clear();
    }
}

static void test_codes_follow_a_given_grid(void **state)
{
    const dn_kernels *kernels = *state;
    static const dn_int8_grid grids[] = {{0.5F, 0}, {0.25F, -27}, {0.01F, 100}};
    enum { BLOCKS = 3 };
    float x[BLOCKS * DN_BLOCK];
    for (size_t k = 0; k < DN_COUNT(x); k++)
        x[k] = (float)(dn_mix(k) % 401) / 8 - 25;
    for (size_t i = 0; i < DN_COUNT(grids); i++) {
        int8_t codes[DN_COUNT(x)];
        dn_block_terms blocks[BLOCKS];
        dn_lanes to = {{.planes = 1}, 4, 1, (char *)codes, blocks, &(dn_chunk_terms){0}};
        kernels->integers.feed(&to, &(dn_float_row){x, DN_BLOCK, BLOCKS, 0, grids[i]});
        for (size_t k = 0; k < DN_COUNT(x); k++)
            assert_true(codes[k] ==
                        rintf(fminf(fmaxf(x[k] / grids[i].scale + grids[i].zero, -128), 127)));
        assert_true(blocks[BLOCKS - 1].scale == grids[i].scale);
    }
}

static void test_a_row_reads_back_as_it_was_packed(void **state)
{
    float row_C[MOST_COLUMNS];
    for (size_t i = 0; i < DN_COUNT(CASES); i++) {
        pose(*state, &CASES[i]);
        problem.matrix.rotated = false;
        for (size_t row = 0; row < ROWS; row += 4) {
            dn_matrix_read_row(&problem.matrix, row, row_C);
            for (size_t k = 0; k < CASES[i].columns; k++)
                assert_true(row_C[k] == problem.weights[row][k]);
        }
        clear();
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sums_are_right_and_alike_in_every_tile_and_slab),
        cmocka_unit_test(test_a_value_that_is_not_finite_spoils_only_its_token),
        cmocka_unit_test(test_codes_follow_a_given_grid),
        cmocka_unit_test(test_a_row_reads_back_as_it_was_packed),
    };
    return run_on_tiers(argc > 1 ? argv[1] : NULL, tests, DN_COUNT(tests));
}
