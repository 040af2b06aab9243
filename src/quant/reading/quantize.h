/* Quantising float weights at load. */
#ifndef DUNLIN_QUANT_READING_QUANTIZE_H
#define DUNLIN_QUANT_READING_QUANTIZE_H

#include "quant/source.h"
#include "quant/weight.h"

/* An end gets eight bits whatever the target, and so do attention's values under int4. */
dn_coding dn_quantize_coding(dn_quantize_to target, dn_weight_use use);
bool dn_gains_by_rotation(const dn_coding *coding);

size_t dn_quantize_scratch_bytes(const dn_weight_form *form);
/* Searches scales for `rows->rows` rows, at most DN_PIECE_ROWS, and points `rows` at their codes in
 * the scratch. It may overwrite the values. False if one is not finite. */
bool dn_quantize_rows(const dn_weight_form *form, float *values_RC, void *scratch,
                      dn_weight_rows *rows);

#endif
