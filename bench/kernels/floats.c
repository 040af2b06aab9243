/* Products with float activations. */
#include "executor/cpu/packing/compact.h"
#include "products.h"

#include <stdlib.h>

typedef struct {
    dn_float_type type;
    bool compact;
} floats;

/* Bell-shaped weights have as many escapes as trained ones. */
static dn_matrix make_floats(const bench *self, const void *recipe, size_t rows, size_t columns)
{
    const floats *wanted = recipe;
    dn_matrix matrix =
        dn_matrix_shape(wanted->type, rows, columns, self->compute.kernels.panel_rows);
    matrix.panels = bench_allocate(dn_matrix_bytes(&matrix));
    void *values = bench_allocate(rows * columns * sizeof(float));
    for (size_t i = 0; i < rows * columns; i++) {
        float weight = bench_random(i) / 4;
        if (wanted->type == DN_F32)
            ((float *)values)[i] = weight;
        else /* These bits are a finite F16 too. */
            ((uint16_t *)values)[i] = dn_to_bf16(weight);
    }
    dn_matrix_pack(&matrix, &(dn_weight_rows){0, rows, values});
    free(values);
    if (wanted->compact)
        dn_matrix_compact(&matrix, &self->compute.kernels);
    return matrix;
}

void bench_float_rows(bench *self)
{
    const double exact = 1e-4;
    const bench_format formats[] = {
        {"f32", make_floats, &(floats){DN_F32}, BENCH_F32, exact},
        {"f16", make_floats, &(floats){DN_F16}, BENCH_F32, exact},
        {"bf16", make_floats, &(floats){DN_BF16}, BENCH_BF16, exact},
        {"compact", make_floats, &(floats){DN_BF16, true}, BENCH_BF16, exact},
        {"fp8", bench_make_converted, &(dn_conversion){DN_TO_FP8}, BENCH_BF16, exact},
    };
    for (size_t i = 0; i < DN_COUNT(formats); i++)
        bench_products(self, &formats[i]);
}
