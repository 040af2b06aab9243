/* What an open part of a weight holds for its readers. */
#ifndef DUNLIN_QUANT_READING_PART_H
#define DUNLIN_QUANT_READING_PART_H

#include "quant/source.h"
#include "quant/weight.h"

typedef struct dn_weight_reading {
    /* The rectangle as the module has it, so before any transposing. */
    size_t first_row, rows;
    dn_range columns;
    const dn_stored *stored; /* with only those columns; NULL: floats */
    dn_stored *narrowed;     /* that, if it is not the source's own */
    dn_quantize_to quantize;
    bool rotates; /* before it quantises */
} dn_weight_reading;

#endif
