/* Unpacks a stored module of any format into codes or floats, a bounded piece at a time. */
#ifndef DUNLIN_QUANT_READING_CODES_H
#define DUNLIN_QUANT_READING_CODES_H

#include "quant/reading/scratch.h"
#include "quant/source.h"

/* The part of a grid that has been read. */
typedef struct {
    dn_scratch data;
    dn_scratch column_bits; /* for each entry of a row, how many bits it lies after the first */
    size_t first_row, row_bytes; /* in elements, and from one to the next */
} dn_window;

/* One for each thread. Start from {0}. */
typedef struct {
    const dn_stored *stored;
    const dn_cut *cut;
    size_t first_row; /* of the cut */
    bool sorted;
    dn_window windows[DN_ROLE_ZEROS + 1];
    dn_scratch codes, scales, zeros;
    float factors[DN_PIECE_ROWS];
} dn_code_reader;

void dn_code_reader_free(dn_code_reader *reader);

/* Reads rows of the cut. With `sorted`, columns will come in the module's `order`. Dummy
 * weights follow from `seed`. */
dunlin_status dn_code_reader_load(dn_code_reader *reader, const dn_stored *stored,
                                  const dn_cut *cut, dn_range rows, bool sorted, uint64_t seed,
                                  dunlin_error *error);

/* Unpacks and checks at most DN_PIECE_ROWS of those rows, from their `first` on. */
dunlin_status dn_code_reader_unpack(dn_code_reader *reader, size_t first, size_t rows,
                                    dn_weight_rows *out, dunlin_error *error);

/* The weights of rows that were unpacked without sorting. */
void dn_expand_stored_rows(const dn_stored *stored, const dn_weight_rows *rows, float *out_RC);

#endif
