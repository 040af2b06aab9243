/* Unpacks a stored module of any format into codes or floats, a bounded piece at a time. */
#ifndef DUNLIN_QUANT_READER_H
#define DUNLIN_QUANT_READER_H

#include "executor/cpu/packing/matrix.h"
#include "quant/stored.h"

typedef struct {
    uint8_t *bytes;
    size_t capacity;
} dn_scratch;

/* Keeps nothing of what it held. NULL when out of memory. */
void *dn_scratch_reserve(dn_scratch *scratch, size_t count, size_t item_bytes);

/* The part of a grid that has been read. */
typedef struct {
    dn_scratch data;
    dn_scratch column_bits; /* for each entry of a row, how many bits it lies after the first */
    size_t first_row, row_bytes; /* in elements, and from one to the next */
} dn_window;

/* One for each thread. Start from {0}. */
typedef struct {
    const dn_stored *stored;
    size_t first_row, step;
    bool sorted;
    dn_window windows[DN_ROLE_ZEROS + 1];
    dn_scratch codes, scales, zeros;
    float factors[DN_BLOCK];
} dn_reader;

void dn_reader_free(dn_reader *reader);

/* Reads `rows` rows, `step` apart. With `sorted`, columns will come in the module's `order`. Dummy
 * weights follow from `seed`. */
dunlin_status dn_reader_load(dn_reader *reader, const dn_stored *stored, size_t first_row,
                             size_t rows, size_t step, bool sorted, uint64_t seed,
                             dunlin_error *error);

/* Unpacks and checks at most DN_BLOCK of those rows, from their `first` on. `out->first_row` is
 * left to the caller. */
dunlin_status dn_reader_unpack(dn_reader *reader, size_t first, size_t rows, dn_coded_rows *out,
                               dunlin_error *error);

/* The weights of rows that were unpacked without sorting. */
void dn_expand_rows(const dn_stored *stored, const dn_coded_rows *rows, float *out_RC);

#endif
