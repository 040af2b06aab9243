/* The kernels for quantised weights, against sums in double precision over
 * values that the formats' definitions give. */
#include "executor/cpu/packing/matrix.h"
#include "tiers.h"

enum {
    ROWS = 32,
    COLUMNS = 531,
    BLOCKS = 17,
    DEPTH = BLOCKS * DN_BLOCK,
    TOKENS = DN_MAX_TILE_TOKENS
};

static const dn_coding CODINGS[] = {
    {DN_CODES_FP8, DN_SCALES_NONE, 0},
    {DN_CODES_FP8, DN_SCALES_F32, 128},
    {DN_CODES_FP8, DN_SCALES_BF16, 24},
    {DN_CODES_BYTE, DN_SCALES_NONE, 0, false, 128},
    {DN_CODES_BYTE, DN_SCALES_F32, 0, true, 128},
    {DN_CODES_BYTE, DN_SCALES_BF16, 64, true, 128},
    {DN_CODES_NIBBLE, DN_SCALES_F16, 96, true, 8, DN_INT4_TABLE},
    {DN_CODES_NIBBLE, DN_SCALES_F16, 40, false, 8, DN_INT4_TABLE},
    {DN_CODES_NIBBLE, DN_SCALES_E8M0, 32, false, 12, DN_FP4_TABLE},
    {DN_CODES_NIBBLE, DN_SCALES_E4M3, 16, false, 12, DN_FP4_TABLE},
    {DN_CODES_NIBBLE, DN_SCALES_E4M3, 32, false, 64, {127, 0, 126, 1, 64, 100}},
};

static struct {
    dn_matrix matrix;
    double weights[ROWS][DEPTH];
    float x[TOKENS][DEPTH];
} problem;

static double e4m3(unsigned code)
{
    int exponent = (int)(code >> 3 & 15), mantissa = (int)(code & 7);
    double size = exponent ? ldexp(8 + mantissa, exponent - 10) : ldexp(mantissa, -9);
    return code & 128 ? -size : size;
}

/* Stores a scale of about 1, and returns its value. */
static double put_scale(uint8_t *at, dn_scales type, uint64_t random)
{
    uint32_t mantissa = random & 7;
    static const uint32_t ones[] = {0, 0x3f800000, 0x3f80, 0x3c00, 0x38, 124};
    static const int mantissa_bits[] = {0, 23, 7, 10, 3, 0};
    uint32_t bits = ones[type] + mantissa;
    memcpy(at, &bits, dn_scale_bytes(type));
    return type == DN_SCALES_NONE   ? 1
           : type == DN_SCALES_E8M0 ? ldexp(1, (int)mantissa - 3)
                                    : 1 + ldexp(mantissa, -mantissa_bits[type]);
}

/* Each row goes through every code. */
static void pose_problem(const dn_kernels *kernels, dn_coding coding)
{
    static uint8_t codes[ROWS * COLUMNS], scales[ROWS * COLUMNS], zeros[ROWS * COLUMNS];
    static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    float factors[ROWS];
    free(problem.matrix.panels);
    memset(&problem, 0, sizeof problem);
    problem.matrix = dn_matrix_coded(coding, kernels->panel_rows, COLUMNS, kernels->panel_rows);
    problem.matrix.panels = calloc(1, dn_matrix_bytes(&problem.matrix));
    size_t groups = dn_groups_in(&problem.matrix.coding, problem.matrix.columns),
           group = coding.group ? coding.group : DEPTH;
    unsigned mask = coding.codes == DN_CODES_NIBBLE ? 15 : 255;
    for (size_t row = 0; row < kernels->panel_rows; row++) {
        factors[row] = (float)(row + 1) / 16;
        for (size_t k = 0; k < COLUMNS; k++) {
            size_t at = row * groups + k / group;
            unsigned code = (k * 37 + k / 16 * (mask == 15) + row * 11) & mask;
            code = coding.codes == DN_CODES_FP8 && (code & 127) == 127 ? 0 : code;
            codes[row * COLUMNS + k] = (uint8_t)code;
            zeros[at] = (uint8_t)(dn_mix(at + 1000) & mask);
            double scale =
                put_scale(scales + at * dn_scale_bytes(coding.scales), coding.scales, dn_mix(at));
            double zero = coding.has_zeros ? zeros[at] : coding.centre;
            double value = coding.codes == DN_CODES_FP8    ? e4m3(code)
                           : coding.codes == DN_CODES_BYTE ? code - zero
                           : coding.centre == 12           ? e2m1[code & 7] * (code & 8 ? -2 : 2)
                                                           : coding.table[code] - zero;
            problem.weights[row][k] = value * scale * factors[row];
        }
    }
    dn_matrix_pack(&problem.matrix,
                   &(dn_weight_rows){0, kernels->panel_rows, NULL, codes, scales, zeros, factors});
    for (size_t t = 0; t < TOKENS; t++)
        for (size_t k = 0; k < COLUMNS; k++)
            problem.x[t][k] = (float)(dn_mix(t * DEPTH + k) % 2001) / 1000 - 1;
}

static dn_coded_tile tile_of(size_t first_block, size_t end_block, size_t tokens, float *sums)
{
    return (dn_coded_tile){.coding = &problem.matrix.coding,
                           .map = dn_matrix_map(&problem.matrix),
                           .panel = problem.matrix.panels,
                           .ahead = problem.matrix.panels,
                           .first_block = first_block,
                           .blocks = end_block - first_block,
                           .tokens = tokens,
                           .sums = sums,
                           .sums_stride = ROWS,
                           .resume = first_block > 0};
}

static void test_every_code_decodes_exactly_from_any_block(void **state)
{
    const dn_kernels *kernels = *state;
    static float panel[DEPTH * ROWS], row_values[COLUMNS];
    for (size_t i = 0; i < DN_COUNT(CODINGS); i++) {
        pose_problem(kernels, CODINGS[i]);
        for (size_t first = 0; first < BLOCKS; first += 5) {
            dn_coded_tile tile = tile_of(first, BLOCKS, 0, NULL);
            kernels->decode(panel, &tile);
            for (size_t row = 0; row < kernels->panel_rows; row++) {
                dn_matrix_read_row(&problem.matrix, row, row_values);
                for (size_t k = first * DN_BLOCK; k < COLUMNS; k++) {
                    float found = panel[(k - first * DN_BLOCK) * kernels->panel_rows + row];
                    double expected = problem.weights[row][k];
                    assert_true(is_close(found, expected, fabs(expected) * 0x1p-22));
                    assert_true(found == row_values[k]);
                }
            }
        }
    }
}

static const float *feed_floats(const dn_kernels *kernels, size_t tokens)
{
    static float fed[TOKENS * DEPTH];
    for (size_t t = 0; t < tokens; t++)
        kernels->feed(fed + t * DN_BLOCK, tokens * DN_BLOCK * sizeof(float), DN_FEED_F32,
                      problem.x[t], BLOCKS);
    return fed;
}

static void multiply_panel(const dn_kernels *kernels, const void *panel, size_t tokens, float *sums)
{
    const char *panels[] = {panel};
    kernels->multiply[DN_F32](
        &(dn_tile){panels, panels, 0, 1, BLOCKS, feed_floats(kernels, tokens), tokens, sums, ROWS});
}

static void check_same_bits(const dn_kernels *kernels, const float *a, const float *b,
                            size_t tokens)
{
    for (size_t t = 0; t < tokens; t++)
        assert_memory_equal(a + t * ROWS, b + t * ROWS, kernels->panel_rows * sizeof *a);
}

static void check_sums(const dn_kernels *kernels, const float *sums, size_t tokens)
{
    for (size_t t = 0; t < tokens; t++)
        for (size_t row = 0; row < kernels->panel_rows; row++) {
            double sum = 0, size = 0;
            for (size_t k = 0; k < COLUMNS; k++) {
                sum += problem.weights[row][k] * problem.x[t][k];
                size += fabs(problem.weights[row][k] * problem.x[t][k]);
            }
            assert_true(is_close(sums[t * ROWS + row], sum, size * 1e-6));
        }
}

static void test_fused_products_have_the_bits_of_decoded_ones(void **state)
{
    const dn_kernels *kernels = *state;
    static float panel[DEPTH * ROWS], fused[TOKENS * ROWS], decoded[TOKENS * ROWS];
    for (size_t i = 0; i < DN_COUNT(CODINGS); i++) {
        pose_problem(kernels, CODINGS[i]);
        dn_coded_tile whole = tile_of(0, BLOCKS, 0, NULL);
        kernels->decode(panel, &whole);
        multiply_panel(kernels, panel, DN_FUSED_TOKENS, decoded);
        check_sums(kernels, decoded, DN_FUSED_TOKENS);
        for (size_t tokens = 1; kernels->multiply_codes && tokens <= DN_FUSED_TOKENS; tokens++) {
            for (size_t first = 0; first < BLOCKS; first += 7) {
                dn_coded_tile tile = tile_of(first, dn_min(first + 7, BLOCKS), tokens, fused);
                tile.x = feed_floats(kernels, tokens) + first * tokens * DN_BLOCK;
                kernels->multiply_codes(&tile);
            }
            check_same_bits(kernels, fused, decoded, tokens);
        }
    }
}

static void test_widening_keeps_every_16_bit_value(void **state)
{
    const dn_kernels *kernels = *state;
    enum { VALUES = 1 << 16 };
    static uint16_t panel[VALUES];
    static float widened[VALUES];
    size_t rows = kernels->panel_rows;
    for (size_t i = 0; i < VALUES; i++)
        panel[i] = (uint16_t)i;
    for (dn_float_type type = DN_BF16; type <= DN_F16; type++) {
        kernels->widen(widened, (const char *)panel, type, VALUES / rows / DN_BLOCK);
        for (size_t i = 0; i < VALUES; i++)
            assert_true(same_bits(
                widened[i],
                dn_load_float(panel, dn_panel_index(type, rows, i % rows, i / rows), type)));
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_code_decodes_exactly_from_any_block),
        cmocka_unit_test(test_fused_products_have_the_bits_of_decoded_ones),
        cmocka_unit_test(test_widening_keeps_every_16_bit_value),
    };
    return run_on_tiers(argc > 1 ? argv[1] : NULL, tests, DN_COUNT(tests));
}
