/* What an open part of a weight holds for its readers. */
#ifndef DUNLIN_QUANT_READING_PART_H
#define DUNLIN_QUANT_READING_PART_H

#include "quant/source.h"
#include "quant/weight.h"

typedef struct dn_weight_reading {
    /* The rectangle before any transposing: rows of the cut, and columns of the module. */
    dn_range rows, columns;
    const dn_stored *stored; /* with only those columns; NULL: floats */
    dn_stored *narrowed;     /* that, if it is not the source's own */
    dn_quantize_to quantize;
    bool rotates; /* before it quantises */
} dn_weight_reading;

#endif
