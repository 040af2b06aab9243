/* A weight matrix as the kernels read it: panels of rows, padded with zeros. */
#ifndef DUNLIN_QUANT_MATRIX_H
#define DUNLIN_QUANT_MATRIX_H

#include "kernels/kernels.h"

typedef struct {
    char *panels;
    dn_float_type type;
    size_t rows, columns; /* outputs and inputs, without padding */
    size_t panel_rows, panel_bytes;
} dn_matrix;

/* The layout, without memory yet. */
dn_matrix dn_matrix_shape(dn_float_type type, size_t rows, size_t columns, size_t panel_rows);
size_t dn_matrix_bytes(const dn_matrix *matrix);

/* A rectangle of a matrix. Value (r, c), counted from its corner, is at r * row_stride +
 * c * column_stride. */
typedef struct {
    size_t first_row, rows, first_column, columns;
    size_t row_stride, column_stride;
} dn_patch;

/* Copies values of the matrix's own type into its zeroed panels. A patch starts at an even column
 * and at a panel's first row. */
void dn_matrix_pack(dn_matrix *matrix, const void *values, dn_patch patch);
void dn_matrix_read_row(const dn_matrix *matrix, size_t row, float *out);

#endif
