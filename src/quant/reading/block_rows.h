/* Unpacks rows of GGUF's blocks into codes and scales. */
#ifndef DUNLIN_QUANT_READING_BLOCK_ROWS_H
#define DUNLIN_QUANT_READING_BLOCK_ROWS_H

#include "quant/reading/scratch.h"
#include "quant/source.h"

/* The coding of these columns of a source. They start with a group. */
dn_coding dn_block_coding(const dn_weight_source *source, size_t first_column);

/* Reads at most DN_PIECE_ROWS `rows` of the cut. They last as long as the scratch is left alone. */
dunlin_status dn_read_block_rows(const dn_weight_source *source, dn_range rows, dn_range columns,
                                 dn_scratch *raw, dn_scratch *unpacked, dn_weight_rows *out,
                                 dunlin_error *error);

#endif
