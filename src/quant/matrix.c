#include "quant/matrix.h"

dn_matrix dn_matrix_shape(dn_float_type type, size_t rows, size_t columns, size_t panel_rows)
{
    return (dn_matrix){
        .type = type,
        .rows = rows,
        .columns = columns,
        .panel_rows = panel_rows,
        .panel_bytes = dn_round_up(columns, DN_BLOCK) * panel_rows * dn_float_bytes(type),
    };
}

size_t dn_matrix_bytes(const dn_matrix *matrix)
{
    return dn_size_product(dn_divide_up(matrix->rows, matrix->panel_rows), matrix->panel_bytes);
}

/* Moves `unit` bytes at a time, a block of columns of each row in turn, so that both sides stay in
 * the first-level cache whatever the row stride. */
static inline void pack_units(char *panel, size_t panel_rows, const char *values, size_t unit,
                              size_t rows, size_t row_bytes, size_t units)
{
    for (size_t first = 0; first < units; first += DN_BLOCK) {
        size_t end = dn_min(first + DN_BLOCK, units);
        for (size_t row = 0; row < rows; row++)
            for (size_t i = first; i < end; i++)
                memcpy(panel + (i * panel_rows + row) * unit, values + row * row_bytes + i * unit,
                       unit);
    }
}

static void pack_panel(const dn_matrix *matrix, char *panel, const char *values, size_t rows,
                       dn_patch patch)
{
    size_t bytes = dn_float_bytes(matrix->type), panel_rows = matrix->panel_rows, done = 0;
    if (patch.column_stride == 1 && matrix->type == DN_F16) {
        pack_units(panel, panel_rows, values, 2, rows, patch.row_stride * 2, patch.columns);
        done = patch.columns;
    } else if (patch.column_stride == 1) {
        /* One F32 or a pair of BF16s. */
        size_t units = patch.columns * bytes / 4;
        pack_units(panel, panel_rows, values, 4, rows, patch.row_stride * bytes, units);
        done = units * 4 / bytes;
    }
    for (size_t column = done; column < patch.columns; column++)
        for (size_t row = 0; row < rows; row++)
            memcpy(panel + dn_panel_index(matrix->type, panel_rows, row, column) * bytes,
                   values + (row * patch.row_stride + column * patch.column_stride) * bytes, bytes);
}

void dn_matrix_pack(dn_matrix *matrix, const void *values, dn_patch patch)
{
    size_t bytes = dn_float_bytes(matrix->type), panel_rows = matrix->panel_rows;
    for (size_t row = 0; row < patch.rows; row += panel_rows) {
        char *panel = matrix->panels + (patch.first_row + row) / panel_rows * matrix->panel_bytes;
        pack_panel(matrix, panel + patch.first_column * panel_rows * bytes,
                   (const char *)values + row * patch.row_stride * bytes,
                   dn_min(panel_rows, patch.rows - row), patch);
    }
}

void dn_matrix_read_row(const dn_matrix *matrix, size_t row, float *out)
{
    const char *panel = matrix->panels + row / matrix->panel_rows * matrix->panel_bytes;
    size_t lane = row % matrix->panel_rows;
    for (size_t k = 0; k < matrix->columns; k++)
        out[k] = dn_load_float(panel, dn_panel_index(matrix->type, matrix->panel_rows, lane, k),
                               matrix->type);
}
