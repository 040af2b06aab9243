/* Tile products and the probes, on every tier. */
#include "random.h"
#include "tiers.h"

#include <float.h>

enum {
    PANELS = 9, /* more than twice what any tier takes at once */
    MOST_ROWS = PANELS * 64,
    BLOCKS = 6,
    DEPTH = BLOCKS * DN_BLOCK,
    TOKENS = DN_MAX_TILE_TOKENS,
    SUMS_STRIDE = MOST_ROWS + 3
};
static const float UNTOUCHED = -12345;

typedef struct {
    dn_float_type type;
    dn_feed feed;
} format;

static const format FORMATS[] = {
    {DN_F32, DN_FEED_F32}, {DN_BF16, DN_FEED_F32}, {DN_F16, DN_FEED_F32}, {DN_BF16, DN_FEED_BF16}};

/* A product in no tier's layout. */
static struct {
    format format;
    uint32_t weights[MOST_ROWS][DEPTH]; /* the bits of the format's type */
    float x[TOKENS][DEPTH];
} problem;

/* The part of the problem that one call computes. */
typedef struct {
    size_t first_token, tokens, first_panel, panels, first_block, blocks;
} part;

typedef struct {
    float of[TOKENS + 1][SUMS_STRIDE];
} sums;

static float weight_at(size_t row, size_t k)
{
    uint32_t bits = problem.weights[row][k];
    uint16_t half = (uint16_t)bits;
    return problem.format.type == DN_F32 ? dn_float_from_bits(bits)
                                         : dn_load_float(&half, 0, problem.format.type);
}

static uint32_t random_weight(uint64_t *random, dn_float_type type)
{
    if (type == DN_F16)
        return (uint32_t)(random_size(random, 0x2c00, 0x3c00) | random_size(random, 0, 1) << 15);
    float value = random_float(random, 1);
    return type == DN_BF16 ? dn_to_bf16(value) : dn_float_bits(value);
}

/* False if the tier has no such product. */
static bool pose_problem(const dn_kernels *kernels, format wanted)
{
    uint64_t random = 1;
    assert_in_range(kernels->panel_rows, DN_MIN_PANEL_ROWS, MOST_ROWS / PANELS);
    assert_in_range(kernels->tile_tokens, 1, TOKENS);
    problem.format = wanted;
    for (size_t k = 0; k < DEPTH; k++) {
        for (size_t row = 0; row < MOST_ROWS; row++)
            problem.weights[row][k] = random_weight(&random, wanted.type);
        for (size_t t = 0; t < TOKENS; t++) {
            float value = random_float(&random, 1);
            problem.x[t][k] = wanted.feed == DN_FEED_F32 ? value : dn_from_bf16(dn_to_bf16(value));
        }
    }
    return wanted.feed == DN_FEED_F32 || kernels->multiply_bf16;
}

static char *pack_piece(size_t panel_rows, size_t panel, size_t first_block, size_t blocks)
{
    static union {
        uint32_t wide[MOST_ROWS / PANELS * DEPTH];
        uint16_t narrow[MOST_ROWS / PANELS * DEPTH];
    } piece;
    dn_float_type type = problem.format.type;
    for (size_t row = 0; row < panel_rows; row++)
        for (size_t k = 0; k < blocks * DN_BLOCK; k++) {
            uint32_t bits = problem.weights[panel * panel_rows + row][first_block * DN_BLOCK + k];
            size_t at = dn_panel_index(type, panel_rows, row, k);
            if (type == DN_F32)
                piece.wide[at] = bits;
            else
                piece.narrow[at] = (uint16_t)bits;
        }
    return exact_copy(&piece, panel_rows * blocks * DN_BLOCK * dn_float_bytes(type));
}

static void *pack_tokens(part shape, dn_feed feed)
{
    static float fed[TOKENS * DEPTH];
    size_t block_bytes = DN_BLOCK * dn_feed_bytes(feed), blocks = shape.blocks;
    for (size_t t = 0; t < shape.tokens; t++)
        dn_kernels_portable().feed((char *)fed + t * block_bytes, shape.tokens * block_bytes, feed,
                                   &problem.x[shape.first_token + t][shape.first_block * DN_BLOCK],
                                   blocks);
    return exact_copy(fed, blocks * shape.tokens * block_bytes);
}

/* Every panel lies apart, like the pages of a cache. */
static void multiply(const dn_kernels *kernels, part shape, sums *out)
{
    dn_feed feed = kernels->multiply_bf16 ? problem.format.feed : DN_FEED_F32;
    char *pieces[PANELS];
    size_t count = shape.panels;
    for (size_t i = 0; i < count; i++)
        pieces[i] =
            pack_piece(kernels->panel_rows, shape.first_panel + i, shape.first_block, shape.blocks);
    const char **panels = exact_copy(pieces, count * sizeof *pieces);
    void *x = pack_tokens(shape, feed);
    dn_tile tile = {.panels = panels,
                    .ahead = panels,
                    .ahead_step = shape.tokens % 2 * 64,
                    .panel_count = shape.panels,
                    .blocks = shape.blocks,
                    .x = x,
                    .tokens = shape.tokens,
                    .sums = &out->of[shape.first_token][shape.first_panel * kernels->panel_rows],
                    .sums_stride = SUMS_STRIDE,
                    .resume = shape.first_block > 0};
    dn_multiply_for(kernels, problem.format.type, feed)(&tile);
    for (size_t i = 0; i < count; i++)
        free(pieces[i]);
    free(panels);
    free(x);
}

static void multiply_in_smallest_tiles(const dn_kernels *kernels, size_t tokens, size_t rows,
                                       size_t blocks, sums *out)
{
    for (size_t t = 0; t < tokens; t++)
        for (size_t panel = 0; panel < rows / kernels->panel_rows; panel++)
            multiply(kernels, (part){t, 1, panel, 1, 0, blocks}, out);
}

/* Each of the `depth` additions of a float sum rounds once. */
static void check_sum(float found, float portable, size_t token, size_t row, size_t depth)
{
    double exact = 0, magnitude = 0;
    for (size_t k = 0; k < depth; k++) {
        double product = (double)weight_at(row, k) * problem.x[token][k];
        exact += product;
        magnitude += fabs(product);
    }
    double bound = (double)depth * FLT_EPSILON / 2 * magnitude;
    if (!is_close(found, exact, bound) || !is_close(found, portable, 2 * bound))
        fail_msg("%s weights, token %zu, row %zu, depth %zu: %.9g; portable %.9g, exact %.9g",
                 dn_float_name(problem.format.type), token, row, depth, found, portable, exact);
}

static void check_against_portable(const dn_kernels *kernels, size_t blocks)
{
    static sums found, expected;
    dn_kernels portable = dn_kernels_portable();
    size_t tokens = kernels->tile_tokens, rows = 2 * kernels->panel_rows;
    multiply(kernels, (part){0, tokens, 0, 2, 0, blocks}, &found);
    multiply_in_smallest_tiles(&portable, tokens, rows, blocks, &expected);
    for (size_t t = 0; t < tokens; t++)
        for (size_t row = 0; row < rows; row++)
            check_sum(found.of[t][row], expected.of[t][row], t, row, blocks * DN_BLOCK);
}

static void test_sums_agree_with_portable_and_exact_ones(void **state)
{
    for (size_t i = 0; i < DN_COUNT(FORMATS); i++)
        if (pose_problem(*state, FORMATS[i]))
            for (size_t blocks = 1; blocks <= BLOCKS; blocks++)
                check_against_portable(*state, blocks);
}

static void test_nan_and_infinity_reach_their_own_sums_only(void **state)
{
    static const uint32_t nan[] = {[DN_F32] = 0x7fc00000, [DN_BF16] = 0x7fc0, [DN_F16] = 0x7e00};
    for (size_t i = 0; i < DN_COUNT(FORMATS); i++) {
        if (!pose_problem(*state, FORMATS[i]))
            continue;
        problem.weights[3][0] = problem.weights[18][DEPTH - 1] = nan[FORMATS[i].type];
        problem.x[1][40] = NAN;
        problem.x[2][41] = -INFINITY;
        check_against_portable(*state, BLOCKS);
    }
}

/* Computes the whole depth in the given calls, which must write nothing else. */
static void check_bits(const dn_kernels *kernels, const part *calls, size_t count,
                       const sums *expected)
{
    static sums found;
    size_t tokens = calls->tokens, rows = calls->panels * kernels->panel_rows;
    for (size_t t = 0; t <= TOKENS; t++)
        for (size_t row = 0; row < SUMS_STRIDE; row++)
            found.of[t][row] = UNTOUCHED;
    for (size_t i = 0; i < count; i++)
        multiply(kernels, calls[i], &found);
    for (size_t t = 0; t <= TOKENS; t++)
        for (size_t row = 0; row < SUMS_STRIDE; row++) {
            float wanted = t < tokens && row < rows ? expected->of[t][row] : UNTOUCHED;
            if (!same_bits(found.of[t][row], wanted))
                fail_msg("%s weights, %zu tokens x %zu panels, %zu calls: token %zu, row "
                         "%zu is %a, not %a",
                         dn_float_name(problem.format.type), tokens, calls->panels, count, t, row,
                         found.of[t][row], wanted);
        }
}

static void test_a_sum_has_the_same_bits_in_every_tile_shape(void **state)
{
    const dn_kernels *kernels = *state;
    static sums expected;
    for (size_t i = 0; i < DN_COUNT(FORMATS); i++) {
        if (!pose_problem(kernels, FORMATS[i]))
            continue;
        multiply_in_smallest_tiles(kernels, kernels->tile_tokens, PANELS * kernels->panel_rows,
                                   BLOCKS, &expected);
        for (size_t tokens = 1; tokens <= kernels->tile_tokens; tokens++)
            for (size_t panels = 1; panels <= PANELS; panels++) {
                part whole = {0, tokens, 0, panels, 0, BLOCKS};
                check_bits(kernels, &whole, 1, &expected);
                part resumed[] = {{0, tokens, 0, panels, 0, 1},
                                  {0, tokens, 0, panels, 1, 4},
                                  {0, tokens, 0, panels, 5, 1}};
                check_bits(kernels, resumed, DN_COUNT(resumed), &expected);
            }
    }
}

static float value_of_16_bits(uint32_t bits, dn_float_type type)
{
    if (type == DN_BF16)
        return dn_float_from_bits(bits << 16);
    int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                 : exponent == 0 ? ldexpf((float)fraction, -24)
                                 : ldexpf((float)(1024 + fraction), exponent - 25);
    return bits >> 15 ? -size : size;
}

static void test_every_16_bit_weight_is_widened_exactly(void **state)
{
    const dn_kernels *kernels = *state;
    static sums found;
    size_t rows = kernels->panel_rows;
    for (dn_float_type type = DN_BF16; type <= DN_F16; type++) {
        memset(&problem, 0, sizeof problem);
        problem.format = (format){type, DN_FEED_F32};
        for (size_t k = 0; k < DN_BLOCK; k++)
            problem.x[0][k] = 1;
        for (uint32_t first = 0; first <= UINT16_MAX; first += rows) {
            for (uint32_t row = 0; row < rows; row++)
                problem.weights[row][row % DN_BLOCK] = first + row;
            multiply(kernels, (part){0, 1, 0, 1, 0, 1}, &found);
            for (uint32_t row = 0; row < rows; row++)
                if (!is_close(found.of[0][row], value_of_16_bits(first + row, type), 0))
                    fail_msg("%s %04x became %a", dn_float_name(type), first + row,
                             found.of[0][row]);
        }
    }
}

static void test_probes_read_every_line_and_count_every_round(void **state)
{
    const dn_kernels *kernels = *state;
    static float memory[2 * 4096 / sizeof(float)];
    assert_true(kernels->probe_read(memory, sizeof memory, true) == 0);
    for (size_t i = 0; i < DN_COUNT(memory); i += 64 / sizeof(float)) {
        memory[i] = 1;
        assert_true(kernels->probe_read(memory, sizeof memory, false) > 0);
        memory[i] = 0;
    }
    for (dn_feed feed = DN_FEED_F32; feed <= DN_FEED_BF16; feed++) {
        double one_round = kernels->probe_arithmetic(1, feed);
        assert_true(one_round > 0 && kernels->probe_arithmetic(10, feed) == 10 * one_round);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sums_agree_with_portable_and_exact_ones),
        cmocka_unit_test(test_nan_and_infinity_reach_their_own_sums_only),
        cmocka_unit_test(test_a_sum_has_the_same_bits_in_every_tile_shape),
        cmocka_unit_test(test_every_16_bit_weight_is_widened_exactly),
        cmocka_unit_test(test_probes_read_every_line_and_count_every_round),
    };
    return run_on_tiers(argc > 1 ? argv[1] : NULL, tests, DN_COUNT(tests));
}
