/* Reads a weight that is stored as floats. */
#ifndef DUNLIN_QUANT_READING_FLOATS_H
#define DUNLIN_QUANT_READING_FLOATS_H

#include "quant/reading/part.h"
#include "quant/reading/scratch.h"

/* Whether neighbours in the file are of one column, so that whole rows take a read for each. */
static inline bool dn_floats_are_scattered(const dn_weight_source *source)
{
    return source->input_major != source->cut.transposed;
}

/* Gives rows of a part in the source's own type. */
dunlin_status dn_read_floats(const dn_weight_part *part, dn_range rows, dn_scratch *scratch,
                             void *out_RC, dunlin_error *error);

#endif
