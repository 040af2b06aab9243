/* Reads any rectangle of a weight, whatever file and format it comes from, as floats or as codes
 * with scales and zero points. Each executor packs those its own way. */
#ifndef DUNLIN_QUANT_WEIGHT_H
#define DUNLIN_QUANT_WEIGHT_H

#include "base/error.h"
#include "base/pool.h"
#include "quant/coding.h"
#include "quant/rounding.h"

/* Where a weight's values are: in a checkpoint or in memory, or made from a seed. */
typedef struct dn_weight_source dn_weight_source;

typedef enum { DN_AS_STORED, DN_TO_FP8, DN_TO_INT8, DN_TO_INT4 } dn_quantize_to;

/* What the options ask of all weights. Vectors, routers and latent heads stay floats. */
typedef struct {
    dn_quantize_to quantize; /* floats */
    bool may_rotate;         /* those, as quant/rotation.h describes */
    bool takes_planes;       /* otherwise minimums make floats, and levels above 127 bytes */
    bool dequantize;
    dn_float_type expanded_type; /* of quantised weights that become floats: F32 or BF16 */
} dn_conversion;

/* How the rows of a rectangle come. */
typedef struct {
    size_t rows, columns; /* with an `order`, its entries */
    bool is_coded;
    dn_float_type type; /* unless it is coded. A vector's is F32 */
    dn_coding coding;
    size_t groups;      /* in a row; the last may be short */
    const char *format; /* for reports: "fp8", "int8", "int4", "fp4", or the floats' name */

    /* What happens to the input first, in this order. */
    dn_rounding rounding;  /* the checkpoint's, which an executor follows only if asked to */
    const uint32_t *order; /* column k takes input order[k], or 0 past the last; NULL: k */
    bool rotated;
} dn_weight_form;

typedef struct {
    dn_weight_form form;
    const dn_weight_source *source;
    struct dn_weight_reading *reading; /* the reader's own */
} dn_weight_part;

/* Reads no values, so it also serves for sizing. Close the part also after a failure; the form's
 * `order` goes with it. */
dunlin_status dn_weight_open(const dn_weight_source *source, dn_range rows, dn_range columns,
                             const dn_conversion *conversion, dn_weight_part *part,
                             dunlin_error *error);
void dn_weight_close(dn_weight_part *part);

enum { DN_PIECE_ROWS = 32 };

/* Whole rows of a part, from a multiple of DN_PIECE_ROWS on. quant/coding.h has the formula. */
typedef struct {
    size_t first_row, rows;
    const void *floats;      /* [rows][columns], in the form's type */
    const uint8_t *codes;    /* [rows][columns], a byte each, also for nibbles */
    const void *scales;      /* [rows][groups], in the coding's type */
    const uint8_t *zeros;    /* [rows][groups], if the coding has them */
    const float *factors;    /* [rows] */
    const int8_t *multiples; /* [rows][groups], if the coding has them (none is 0) or has spans */
    const void *minimums;    /* as the scales, if the coding has them */
    const int8_t *minimum_multiples; /* [rows][groups], with minimums and spans */
    const uint16_t *spans;           /* [rows][spans][2], with spans: the two F16 numbers */
} dn_weight_rows;

/* `part` is an index into those that are being read. The rows last only for the call. */
typedef void dn_take_rows(void *context, size_t thread, size_t part, const dn_weight_rows *rows);

/* Gives `take` every row of the parts once, in bounded pieces, on all of the pool's threads. */
dunlin_status dn_weights_read(const dn_weight_part *parts, size_t count, dn_pool *pool,
                              dn_take_rows *take, void *context, dunlin_error *error);

/* The weights of any rows as F32, in the form's columns. */
void dn_weight_rows_expand(const dn_weight_form *form, const dn_weight_rows *rows, float *out_RC);

#endif
