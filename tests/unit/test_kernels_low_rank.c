/* An adapter's two products on every tier, against sums in doubles. */
#include "random.h"
#include "tiers.h"

enum {
    RANK = 44,
    BLOCKS = 3,
    COLUMNS = BLOCKS * DN_BLOCK,
    TOKENS = 15,
    PANELS = 3,
    STRIDE = 112,
    LOW_STRIDE = 48
};

/* Returns the value as it is held. */
static float store(float *values, size_t index, dn_float_type type, uint64_t *random)
{
    float value = random_float(random, 1);
    uint16_t bits = dn_to_bf16(value);
    if (type == DN_BF16)
        memcpy((char *)values + index * sizeof bits, &bits, sizeof bits);
    else
        values[index] = value;
    return type == DN_BF16 ? dn_from_bf16(bits) : value;
}

static void check_narrowing(const dn_kernels *kernels, dn_float_type type, dn_float_type x_type)
{
    uint64_t random = 1;
    float down[RANK * COLUMNS], down_RI[RANK][COLUMNS], x[TOKENS * COLUMNS], x_TI[TOKENS][COLUMNS];
    float low_TR[TOKENS][RANK], alone_R[RANK];
    size_t block_bytes = DN_BLOCK * dn_float_bytes(x_type);
    dn_narrowed_token tokens[TOKENS];
    for (size_t k = 0; k < COLUMNS; k++) {
        for (size_t r = 0; r < RANK; r++)
            down_RI[r][k] =
                store(down, dn_narrowing_index(kernels->panel_rows, COLUMNS, type != x_type, r, k),
                      type, &random);
        for (size_t t = 0; t < TOKENS; t++)
            x_TI[t][k] =
                store(x, (k / DN_BLOCK * TOKENS + t) * DN_BLOCK + k % DN_BLOCK, x_type, &random);
    }
    for (size_t t = 0; t < TOKENS; t++)
        tokens[t] =
            (dn_narrowed_token){(char *)x + t * block_bytes, TOKENS * block_bytes, low_TR[t]};
    dn_narrowing job = {(char *)down, type, x_type, RANK, BLOCKS, tokens, TOKENS};
    dn_narrow_to_rank(&kernels->low_rank, &job);

    for (size_t t = 0; t < TOKENS; t++) {
        for (size_t r = 0; r < RANK; r++) {
            double sum = 0;
            for (size_t k = 0; k < COLUMNS; k++)
                sum += (double)x_TI[t][k] * down_RI[r][k];
            assert_true(fabs(low_TR[t][r] - sum) < 2e-5);
        }
        tokens[t].low_R = alone_R;
        job.tokens = &tokens[t];
        job.token_count = 1;
        dn_narrow_to_rank(&kernels->low_rank, &job);
        assert_memory_equal(alone_R, low_TR[t], sizeof alone_R);
    }
}

static void test_narrowing(void **state)
{
    check_narrowing(*state, DN_F32, DN_F32);
    check_narrowing(*state, DN_BF16, DN_F32);
    check_narrowing(*state, DN_BF16, DN_BF16);
}

static void check_widening(const dn_kernels *kernels, dn_float_type type)
{
    uint64_t random = 2;
    size_t panel_rows = kernels->panel_rows, rows = PANELS * panel_rows;
    float up[STRIDE * RANK], up_OR[STRIDE][RANK], low_TR[TOKENS * LOW_STRIDE];
    float before[TOKENS * STRIDE], sums[TOKENS * STRIDE];
    for (size_t row = 0; row < rows; row++)
        for (size_t r = 0, lane = row % panel_rows; r < RANK; r++)
            up_OR[row][r] = store(
                up, (row - lane) * RANK + dn_panel_index(type, panel_rows, lane, r), type, &random);
    random_floats(&random, low_TR, DN_COUNT(low_TR), 1);
    /* A tier may round them. */
    for (size_t i = 0; type == DN_BF16 && i < DN_COUNT(low_TR); i++)
        low_TR[i] = dn_from_bf16(dn_to_bf16(low_TR[i]));
    random_floats(&random, before, DN_COUNT(before), 1);
    memcpy(sums, before, sizeof sums);
    dn_widen_from_rank(&kernels->low_rank, &(dn_widening){(char *)up, type, RANK, PANELS, TOKENS,
                                                          low_TR, sums, LOW_STRIDE, STRIDE});

    for (size_t t = 0; t < TOKENS; t++) {
        for (size_t row = 0; row < STRIDE; row++) {
            double sum = before[t * STRIDE + row];
            for (size_t r = 0; row < rows && r < RANK; r++)
                sum += (double)low_TR[t * LOW_STRIDE + r] * up_OR[row][r];
            assert_true(fabs(sums[t * STRIDE + row] - sum) < 1e-5);
        }
        dn_widen_from_rank(&kernels->low_rank,
                           &(dn_widening){(char *)up, type, RANK, PANELS, 1,
                                          low_TR + t * LOW_STRIDE, before + t * STRIDE});
    }
    assert_memory_equal(before, sums, sizeof sums);
}

static void test_widening(void **state)
{
    check_widening(*state, DN_F32);
    check_widening(*state, DN_BF16);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_narrowing),
                                       cmocka_unit_test(test_widening)};
    return run_on_tiers(argc > 1 ? argv[1] : NULL, tests, DN_COUNT(tests));
}
