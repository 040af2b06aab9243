/* Where a weight's values lie. Families fill this in, and quant/weight.h reads by it. */
#ifndef DUNLIN_QUANT_SOURCE_H
#define DUNLIN_QUANT_SOURCE_H

#include "quant/blocks.h"
#include "quant/stored.h"
#include "quant/weight.h"

/* Some rows of a module: every `row_step`th, in runs of `run` that start `run_stride` apart, and
 * if `transposed`, as columns. */
typedef struct {
    size_t expert, first_row, rows, row_step;
    bool transposed;
    size_t run, run_stride;
    dn_range columns;
    bool swaps_runs; /* of each four runs, the middle two change places */
} dn_cut;

/* The module's row for one of the cut's. */
static inline size_t dn_cut_row(const dn_cut *cut, size_t row)
{
    size_t run = row / cut->run;
    if (cut->swaps_runs && (run % 4 == 1 || run % 4 == 2))
        run ^= 3;
    return cut->first_row + run * cut->run_stride + row % cut->run * cut->row_step;
}

/* The module's rows among which those of the cut lie. */
static inline dn_range dn_cut_reach(const dn_cut *cut, dn_range rows)
{
    size_t unit = cut->swaps_runs ? 4 * cut->run : 1;
    size_t first = dn_cut_row(cut, rows.first - rows.first % unit);
    return (dn_range){first,
                      dn_cut_row(cut, dn_round_up(rows.first + rows.count, unit) - 1) + 1 - first};
}

/* What is done to a vector's values as they are read: (value + offset) * factor, in F32. */
typedef struct {
    float offset, factor; /* a factor of 0 is 1 */
    bool takes_log;       /* first: the tensor holds -exp(value) */
    bool is_constant;     /* it has no tensor, and its values start as zeros */
} dn_adjustment;

/* What converting a weight needs to know of its role. */
typedef enum {
    DN_USE_PLAIN,
    DN_USE_VALUES, /* of attention, whose errors cost a model the most */
    DN_USE_END,    /* the embedding or the head */
    /* These are never kept quantised. */
    DN_USE_FLOATS,
    DN_USE_ROUTER,
    /* And these are vectors, which are modules of one column. */
    DN_USE_NORM,
    DN_USE_BIAS
} dn_weight_use;

struct dn_weight_source {
    dn_site site;
    dn_cut cut;
    bool input_major; /* its floats are stored as [columns, rows] */
    size_t taps;      /* not 0: a vector that is stored as [rows / taps, 1, taps] */
    dn_shape shape;   /* if it has axes, those of its floats, as of a convolution over pixels */
    dn_weight_use use;
    dn_adjustment adjustment;
    float *constants; /* owned; the values of a constant F32 vector, in place of zeros */

    dn_stored *stored;             /* NULL: floats, as below */
    const dn_block_format *blocks; /* not NULL: the tensor holds these in place of floats */
    dn_float_type type;
    const dn_tensors *tensors;
    const dn_tensor *tensor; /* NULL: dummy weights */
    uint64_t seed;           /* of those, and of a dummy `stored` */

    /* A source in memory has only these. It is opened whole, and never converted. */
    const dn_weight_form *form;
    const dn_weight_rows *all_rows;
};

static inline bool dn_stays_float(const dn_weight_source *source)
{
    return source->use >= DN_USE_FLOATS;
}

static inline bool dn_source_is_vector(const dn_weight_source *source)
{
    return source->use >= DN_USE_NORM;
}

/* That its tensor has, if it holds floats. */
static inline dn_shape dn_float_shape(const dn_weight_source *source)
{
    const dn_site *site = &source->site;
    if (source->shape.axes)
        return source->shape;
    if (source->taps)
        return (dn_shape){3, {site->rows / source->taps, 1, source->taps}};
    dn_shape shape = {0};
    if (site->experts)
        shape.sizes[shape.axes++] = site->experts;
    shape.sizes[shape.axes++] = source->input_major ? site->columns : site->rows;
    if (!dn_source_is_vector(source))
        shape.sizes[shape.axes++] = source->input_major ? site->rows : site->columns;
    return shape;
}

#endif
