/* A weight matrix as the kernels read it: panels of rows, padded with zeros. */
#ifndef DUNLIN_EXECUTOR_CPU_PACKING_MATRIX_H
#define DUNLIN_EXECUTOR_CPU_PACKING_MATRIX_H

#include "executor/cpu/kernels/kernels.h"
#include "quant/weight.h"

/* A BF16 weight that its compact matrix's table lacks. */
typedef struct {
    uint32_t column;
    uint16_t lane, bits;
} dn_escape;

/* As executor/cpu/packing/compact.h describes. */
typedef struct {
    const dn_escape *escapes; /* by panel, and then by column; NULL: the matrix is not compact */
    const uint32_t *first_escape; /* of each panel, and one past the last */
    uint8_t high_bytes[16];
} dn_compaction;

typedef struct {
    char *panels;
    size_t rows, columns; /* outputs and inputs, without padding */
    size_t panel_rows, panel_bytes;
    bool is_coded;
    dn_float_type type;       /* unless it is coded */
    dn_float_type given_type; /* to dn_matrix_pack: that, or any if that is BF16 */
    dn_coding coding;
    dn_compaction compact;

    /* What happens to its input first. */
    const dn_bounds *bounds; /* NULL: none */
    dn_rounding rounding;
    uint32_t *order;      /* packed column k takes input order[k], or 0 past the last; NULL: k */
    bool rotated;         /* as quant/rotation.h describes */
    size_t integer_chunk; /* inputs go in as int8, in chunks of this many; 0: as floats */
    bool takes_bf16;      /* or as BF16, for the instructions that multiply those */
    dn_integer_recipe integers; /* with a chunk */
} dn_matrix;

/* What one adapter adds to a matrix, as kernels/low_rank_kernels.h reads it. */
typedef struct {
    size_t rank; /* padded; 0: nothing */
    char *down, *up;
    size_t later_bytes; /* of the `down`s after this one that the next loop reads */
} dn_packed_change;

typedef struct {
    const dn_matrix *matrix;
    const float *bias;               /* NULL: none */
    const dn_packed_change *changes; /* by slot, from an empty 0; NULL: none */
} dn_packed_linear;

/* The layout, without memory yet. */
dn_matrix dn_matrix_shape(dn_float_type type, size_t rows, size_t columns, size_t panel_rows);
dn_matrix dn_matrix_coded(dn_coding coding, size_t rows, size_t columns, size_t panel_rows);
size_t dn_matrix_bytes(const dn_matrix *matrix);

static inline dn_panel_map dn_matrix_map(const dn_matrix *matrix)
{
    return dn_panel_map_for(&matrix->coding, matrix->panel_rows,
                            dn_round_up(matrix->columns, DN_BLOCK));
}

/* A panel of bytes with one scale a row ends with the sums of its rows' weights, which take the
 * zero point of asymmetric activations back out. */
static inline float *dn_matrix_row_sums(const dn_matrix *matrix, size_t panel)
{
    return (float *)(void *)(matrix->panels + (panel + 1) * matrix->panel_bytes) -
           matrix->panel_rows;
}

/* The least that a matrix's inputs must keep. */
typedef enum {
    DN_INPUT_EXACT,
    DN_INPUT_TWO_BYTES,
    DN_INPUT_BYTES_BY_BLOCK, /* with a scale for each block */
    DN_INPUT_BYTES           /* for each chunk */
} dn_input_precision;

/* Sets `integer_chunk` and the recipe where the weights can be multiplied as integers: always if
 * `rounding` is to int8 by token, and without rounding as `precision` allows. */
void dn_matrix_choose_input(dn_matrix *matrix, const dn_kernels *kernels,
                            dn_input_precision precision);

/* Copies floats or codes into its zeroed panels. The first row is a panel's first. */
void dn_matrix_pack(dn_matrix *matrix, const dn_weight_rows *rows);

/* One row's weights, with the columns in their original order. */
void dn_matrix_read_row(const dn_matrix *matrix, size_t row, float *out);

#endif
