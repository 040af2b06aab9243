/* BF16 weights in 12 bits, without loss, since decoding is as fast as the bytes are few.
 *
 * A trained matrix's exponents nearly all lie within 16 of each other, so a weight's high byte is
 * one of 16. About one weight in 4,000 is an *escape*: the panel has the table's least value in
 * its place, and a list has the weight. products/escapes.h makes up for them. */
#ifndef DUNLIN_EXECUTOR_CPU_PACKING_COMPACT_H
#define DUNLIN_EXECUTOR_CPU_PACKING_COMPACT_H

#include "executor/cpu/packing/matrix.h"

/* Compacts a matrix in place, and gives the freed memory back. It leaves one alone that is not
 * BF16, is too small to gain, or has too many escapes. */
void dn_matrix_compact(dn_matrix *matrix, const dn_kernels *kernels);

/* Of a panel's, from this column on; or else just past them. */
const dn_escape *dn_first_escape(const dn_compaction *compact, size_t panel, size_t column);

static inline float dn_escape_excess(const dn_compaction *compact, dn_escape escape)
{
    return dn_from_bf16(escape.bits) - dn_from_bf16((uint16_t)(compact->high_bytes[0] << 8));
}

#endif
