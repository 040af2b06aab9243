/* BF16 in 12 bits: nothing is lost, and the kernels read what a plain panel would hold. */
#include "executor/cpu/packing/compact.h"
#include "tiers.h"

enum { ROWS = 61, COLUMNS = 211, BLOCKS = 7, DEPTH = BLOCKS * DN_BLOCK, MOST_PANEL_ROWS = 32 };

static uint16_t weights[ROWS][COLUMNS];

/* One weight in `rarity` is tiny, huge or zero. */
static dn_matrix compacted(const dn_kernels *kernels, size_t rarity)
{
    static const uint16_t rare[] = {0x0000, 0x8000, 0x0001, 0x2abc, 0xc7f1};
    for (size_t i = 0; i < (size_t)ROWS * COLUMNS; i++) {
        uint64_t random = dn_mix(i);
        weights[i / COLUMNS][i % COLUMNS] =
            i % rarity == 0 ? rare[i / rarity % DN_COUNT(rare)]
                            : (uint16_t)(0x3800 + (random & 0x7ff) + (random & 0x8000));
    }
    dn_matrix matrix = dn_matrix_shape(DN_BF16, ROWS, COLUMNS, kernels->panel_rows);
    matrix.panels = calloc(1, dn_matrix_bytes(&matrix));
    assert_non_null(matrix.panels);
    dn_matrix_pack(&matrix, &(dn_weight_rows){0, ROWS, weights});
    dn_matrix_compact(&matrix, kernels);
    return matrix;
}

static void test_every_weight_comes_back(void **state)
{
    const dn_kernels *kernels = *state;
    static const size_t rarities[] = {701, 50};
    for (size_t i = 0; i < DN_COUNT(rarities); i++) {
        dn_matrix matrix = compacted(kernels, rarities[i]);
        assert_int_equal(matrix.compact.escapes != NULL, kernels->compact && i == 0);
        for (size_t row = 0; row < ROWS; row++) {
            float found[COLUMNS];
            dn_matrix_read_row(&matrix, row, found);
            for (size_t k = 0; k < COLUMNS; k++)
                assert_true(same_bits(found[k], dn_from_bf16(weights[row][k])));
        }
        free(matrix.panels);
    }
}

static void test_products_have_the_bits_of_widened_panels(void **state)
{
    const dn_kernels *kernels = *state;
    static float widened[DEPTH * MOST_PANEL_ROWS], x[DN_FUSED_TOKENS * DEPTH];
    if (!kernels->compact)
        return;
    dn_matrix matrix = compacted(kernels, 701);
    const dn_compaction *compact = &matrix.compact;
    size_t rows = kernels->panel_rows;
    kernels->unpack_compact(widened, DN_F32, matrix.panels, compact->high_bytes, BLOCKS);
    for (size_t i = 0; i < rows * COLUMNS; i++) {
        uint16_t bits = i % 701 ? weights[i / COLUMNS][i % COLUMNS] : 0x3800;
        assert_true(same_bits(widened[i % COLUMNS * rows + i / COLUMNS], dn_from_bf16(bits)));
    }
    for (size_t i = 0; i < DN_COUNT(x); i++)
        x[i] = (float)(dn_mix(i) % 2001) / 1000 - 1;
    for (size_t tokens = 1; tokens <= DN_FUSED_TOKENS; tokens++) {
        float expected[DN_FUSED_TOKENS * MOST_PANEL_ROWS], found[DN_COUNT(expected)];
        const char *plain[] = {(const char *)widened}, *packed[] = {matrix.panels};
        kernels->multiply[DN_F32](
            &(dn_tile){plain, plain, 0, 1, BLOCKS, x, tokens, expected, rows});
        kernels->multiply_compact(&(dn_tile){packed, packed, 0, 1, BLOCKS, x, tokens, found, rows,
                                             false, compact->high_bytes});
        assert_memory_equal(found, expected, tokens * rows * sizeof *found);
    }
    free(matrix.panels);
}

static void test_bf16_products_have_the_bits_of_unpacked_panels(void **state)
{
    const dn_kernels *kernels = *state;
    static uint16_t unpacked[DEPTH * MOST_PANEL_ROWS], x[DN_MAX_TILE_TOKENS * DEPTH];
    if (!kernels->compact || !kernels->multiply_compact_bf16)
        return;
    dn_matrix matrix = compacted(kernels, 701);
    const uint8_t *high_bytes = matrix.compact.high_bytes;
    size_t rows = kernels->panel_rows;
    kernels->unpack_compact(unpacked, DN_BF16, matrix.panels, high_bytes, BLOCKS);
    for (size_t i = 0; i < rows * COLUMNS; i++)
        assert_int_equal(unpacked[dn_panel_index(DN_BF16, rows, i / COLUMNS, i % COLUMNS)],
                         i % 701 ? weights[i / COLUMNS][i % COLUMNS] : 0x3800);
    for (size_t i = 0; i < DN_COUNT(x); i++)
        x[i] = dn_to_bf16((float)(dn_mix(i) % 2001) / 1000 - 1);
    for (size_t tokens = 1; tokens <= kernels->tile_tokens; tokens++) {
        float expected[DN_MAX_TILE_TOKENS * MOST_PANEL_ROWS], found[DN_COUNT(expected)];
        const char *plain[] = {(const char *)unpacked}, *packed[] = {matrix.panels};
        kernels->multiply_bf16(&(dn_tile){plain, plain, 0, 1, BLOCKS, x, tokens, expected, rows});
        kernels->multiply_compact_bf16(
            &(dn_tile){packed, packed, 0, 1, BLOCKS, x, tokens, found, rows, false, high_bytes});
        assert_memory_equal(found, expected, tokens * rows * sizeof *found);
    }
    free(matrix.panels);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_weight_comes_back),
        cmocka_unit_test(test_products_have_the_bits_of_widened_panels),
        cmocka_unit_test(test_bf16_products_have_the_bits_of_unpacked_panels),
    };
    return run_on_tiers(argc > 1 ? argv[1] : NULL, tests, DN_COUNT(tests));
}
