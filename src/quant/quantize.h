/* Quantising float weights at load. */
#ifndef DUNLIN_QUANT_QUANTIZE_H
#define DUNLIN_QUANT_QUANTIZE_H

#include "executor/cpu/packing/matrix.h"

typedef enum { DN_TO_FP8, DN_TO_INT8, DN_TO_INT4 } dn_quantize_to;

/* All but the first get activations with large outliers. */
typedef enum { DN_USE_OTHER, DN_USE_INTO_ATTENTION, DN_USE_DOWN, DN_USE_END } dn_matrix_use;

/* An end, which is the embedding or the head, gets eight bits whatever the target. */
dn_matrix dn_quantize_shape(dn_quantize_to target, dn_matrix_use use, size_t rows, size_t columns,
                            size_t panel_rows);

size_t dn_quantize_scratch_bytes(const dn_matrix *matrix);
/* Searches scales for up to one panel of rows, `values_RC`, and packs them from `first_row` on into
 * a matrix that came from dn_quantize_shape. False if a value is not finite. */
bool dn_quantize_rows(dn_matrix *matrix, size_t first_row, size_t rows, const float *values_RC,
                      void *scratch);

#endif
