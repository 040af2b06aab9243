/* Products with int8 activations. */
#include "products.h"

#include <stdlib.h>

typedef struct {
    dn_coding coding;
    dn_input_precision precision;
} published;

static dn_matrix make_published(const bench *self, const void *recipe, size_t rows, size_t columns)
{
    const published *wanted = recipe;
    const dn_kernels *kernels = &self->compute.kernels;
    dn_matrix matrix = dn_matrix_coded(wanted->coding, rows, columns, kernels->panel_rows);
    dn_matrix_choose_input(&matrix, kernels, wanted->precision);
    matrix.panels = bench_allocate(dn_matrix_bytes(&matrix));
    uint8_t *codes = bench_allocate(rows * columns), *scales = bench_allocate(rows * columns);
    float *factors = bench_allocate(rows * sizeof *factors);
    for (size_t i = 0; i < rows * columns; i++) {
        codes[i] = dn_mix(i) & 15;
        scales[i] = (uint8_t)(120 + codes[i] % 4); /* finite in every type */
    }
    for (size_t row = 0; row < rows; row++)
        factors[row] = 1;
    dn_matrix_pack(&matrix, &(dn_weight_rows){0, rows, NULL, codes, scales, codes, factors});
    free(codes);
    free(scales);
    free(factors);
    return matrix;
}

/* A checkpoint's queries, keys, values and down projections take two planes. */
void bench_integer_rows(bench *self)
{
    const dn_coding awq = {DN_CODES_NIBBLE, DN_SCALES_F16, 128, true, 8, DN_INT4_TABLE};
    const dn_coding mxfp4 = {DN_CODES_NIBBLE, DN_SCALES_E8M0, 32, false, 12, DN_FP4_TABLE};
    const double one = 0.05, two = 5e-4;
    const bench_format formats[] = {
        {"int8", bench_make_converted, &(dn_conversion){DN_TO_INT8, true}, BENCH_BYTES, one},
        {"int4", bench_make_converted, &(dn_conversion){DN_TO_INT4, true}, BENCH_NIBBLES, one},
        {"awq", make_published, &(published){awq, DN_INPUT_BYTES_BY_BLOCK}, BENCH_NIBBLES, one},
        {"awq-planes", make_published, &(published){awq, DN_INPUT_TWO_BYTES}, BENCH_NIBBLES, two},
        {"mxfp4", make_published, &(published){mxfp4, DN_INPUT_BYTES_BY_BLOCK}, BENCH_NIBBLES, one},
        {"mxfp4-planes", make_published, &(published){mxfp4, DN_INPUT_TWO_BYTES}, BENCH_NIBBLES,
         two},
    };
    for (size_t i = 0; i < DN_COUNT(formats); i++)
        bench_products(self, &formats[i]);
}
