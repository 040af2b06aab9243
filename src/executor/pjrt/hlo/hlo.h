/* Writes a StableHLO program as text, one operation a line. Values carry their shapes, and a
 * mismatch is an assertion. Running out of memory shows only in dn_hlo_finish. */
#ifndef DUNLIN_EXECUTOR_PJRT_HLO_HLO_H
#define DUNLIN_EXECUTOR_PJRT_HLO_HLO_H

#include "base/buffer.h"
#include "base/numbers.h"

typedef enum {
    DN_HLO_BOOL,
    DN_HLO_I4, /* a byte each on the host, and two to a byte on a device */
    DN_HLO_U8,
    DN_HLO_I8,
    DN_HLO_U16,
    DN_HLO_U32,
    DN_HLO_I32,
    DN_HLO_U64,
    DN_HLO_FP8,
    DN_HLO_F16,
    DN_HLO_BF16,
    DN_HLO_F32
} dn_hlo_type;

enum { DN_HLO_AXES = 6 };

/* No axis is empty, so the first 0 ends the list. */
typedef struct {
    uint32_t sizes[DN_HLO_AXES];
} dn_sizes;

typedef struct {
    dn_hlo_type type;
    uint32_t sizes[DN_HLO_AXES];
} dn_hlo_shape;

#define DN_SIZES(...) ((dn_sizes){{__VA_ARGS__}})
#define DN_SHAPE(type, ...) ((dn_hlo_shape){type, {__VA_ARGS__}})
#define DN_SCALAR(type) ((dn_hlo_shape){type, {0}})

size_t dn_hlo_type_bytes(dn_hlo_type type);
size_t dn_shape_rank(dn_hlo_shape shape);
size_t dn_hlo_elements(dn_hlo_shape shape);
size_t dn_shape_bytes(dn_hlo_shape shape);

/* Start from {0}. */
typedef struct {
    dn_buffer body, result_names, result_types;
    struct dn_hlo_argument *arguments;
    size_t argument_count, argument_capacity, result_count;
    uint32_t values;
} dn_hlo;

/* {0} is none. */
typedef struct {
    dn_hlo *hlo;
    uint32_t id;
    dn_hlo_shape shape;
} dn_hlo_value;

/* Arguments and results are numbered in the order of these calls. */
dn_hlo_value dn_hlo_argument(dn_hlo *hlo, dn_hlo_shape shape);
void dn_hlo_result(dn_hlo_value x);
/* The argument is donated, and the result takes its memory. */
void dn_hlo_result_in_place(dn_hlo_value x, dn_hlo_value argument);
/* Gives the text to free(), or NULL when out of memory, and resets to {0}. */
char *dn_hlo_finish(dn_hlo *hlo);

/* ---- Constants ---- */

dn_hlo_value dn_hlo_full(dn_hlo *hlo, dn_hlo_shape shape, double value);
/* A scalar of the type of `like`. */
dn_hlo_value dn_hlo_number(dn_hlo_value like, double value);
dn_hlo_value dn_hlo_constant(dn_hlo *hlo, dn_hlo_shape shape, const void *values);
dn_hlo_value dn_hlo_iota(dn_hlo *hlo, dn_hlo_shape shape, size_t axis);

/* ---- Element by element. Operands broadcast as in NumPy. ---- */

/* `operation` is StableHLO's name, such as "exponential" or "shift_right_logical". */
dn_hlo_value dn_hlo_unary(const char *operation, dn_hlo_value x);
dn_hlo_value dn_hlo_binary(const char *operation, dn_hlo_value a, dn_hlo_value b);
dn_hlo_value dn_hlo_add(dn_hlo_value a, dn_hlo_value b);
dn_hlo_value dn_hlo_subtract(dn_hlo_value a, dn_hlo_value b);
dn_hlo_value dn_hlo_multiply(dn_hlo_value a, dn_hlo_value b);
dn_hlo_value dn_hlo_divide(dn_hlo_value a, dn_hlo_value b);
dn_hlo_value dn_hlo_maximum(dn_hlo_value a, dn_hlo_value b);
dn_hlo_value dn_hlo_minimum(dn_hlo_value a, dn_hlo_value b);
dn_hlo_value dn_hlo_and(dn_hlo_value a, dn_hlo_value b);
dn_hlo_value dn_hlo_or(dn_hlo_value a, dn_hlo_value b);
/* Multiplies each row of the last axis by its factor. */
dn_hlo_value dn_hlo_scale_by(dn_hlo_value x, dn_hlo_value factors);
/* dn_hlo_binary with a number on the right. */
dn_hlo_value dn_hlo_with(const char *operation, dn_hlo_value a, double b);
dn_hlo_value dn_hlo_clamp(dn_hlo_value x, double least, double most);
/* `relation` is "EQ", "NE", "LT", "LE", "GT" or "GE". */
dn_hlo_value dn_hlo_compare(dn_hlo_value a, const char *relation, dn_hlo_value b);
dn_hlo_value dn_hlo_is(dn_hlo_value a, const char *relation, double b);
dn_hlo_value dn_hlo_is_between(dn_hlo_value x, dn_hlo_value first, dn_hlo_value last);
dn_hlo_value dn_hlo_select(dn_hlo_value condition, dn_hlo_value yes, dn_hlo_value no);
dn_hlo_value dn_hlo_where(dn_hlo_value condition, dn_hlo_value yes, double no);
dn_hlo_value dn_hlo_convert(dn_hlo_value x, dn_hlo_type type);
/* To a narrower type it adds a last axis, and to a wider one it takes that. */
dn_hlo_value dn_hlo_bitcast(dn_hlo_value x, dn_hlo_type type);

/* ---- Shapes ---- */

dn_hlo_value dn_hlo_reshape(dn_hlo_value x, dn_sizes sizes);
/* Puts an axis of size 1 before `axis`, which may be the rank. */
dn_hlo_value dn_hlo_expand(dn_hlo_value x, size_t axis);
dn_hlo_value dn_hlo_broadcast(dn_hlo_value x, dn_sizes sizes);
/* `order` has a digit for each axis of the result: "10" transposes a matrix. */
dn_hlo_value dn_hlo_transpose(dn_hlo_value x, const char *order);
dn_hlo_value dn_hlo_slice(dn_hlo_value x, size_t axis, size_t first, size_t count);
/* One index of an axis, without that axis. */
dn_hlo_value dn_hlo_at(dn_hlo_value x, size_t axis, size_t index);
dn_hlo_value dn_hlo_join(dn_hlo_value a, dn_hlo_value b, size_t axis);
/* Lengthens an axis to `size`. */
dn_hlo_value dn_hlo_pad(dn_hlo_value x, size_t axis, size_t size, double value);

/* ---- Indexing of the first axis, by I32 values ---- */

/* `first` is a scalar, and is lowered until the rows fit. */
dn_hlo_value dn_hlo_rows(dn_hlo_value x, dn_hlo_value first, size_t count);
dn_hlo_value dn_hlo_set_rows(dn_hlo_value x, dn_hlo_value first, dn_hlo_value rows);
/* x[index], whose first axes are those of `index`. An index out of range is clamped. */
dn_hlo_value dn_hlo_gather(dn_hlo_value x, dn_hlo_value index);
/* x[index] = rows, or with an `operation` that of the two. An index out of range is dropped, and
 * the others must differ. */
dn_hlo_value dn_hlo_scatter(dn_hlo_value x, dn_hlo_value index, dn_hlo_value rows,
                            const char *operation);

/* ---- Sums and products ---- */

/* Takes an axis away by "add", "maximum", "minimum", "and" or "or". */
dn_hlo_value dn_hlo_reduce(const char *operation, dn_hlo_value x, size_t axis);
/* The same over the last axis, which stays with size 1. */
dn_hlo_value dn_hlo_fold(const char *operation, dn_hlo_value x);
/* A product with an F32 result, such as "tc,rc->tr". F32 operands get the highest precision. */
dn_hlo_value dn_hlo_einsum(const char *axes, dn_hlo_value a, dn_hlo_value b);
/* Sorts all by the last axis of the first, stably. `relation` is "LT" or "GT". */
void dn_hlo_sort(dn_hlo_value *values, size_t count, const char *relation);
/* The largest of the last axis in order, and their indices. Of equal ones the first wins. */
dn_hlo_value dn_hlo_top_k(dn_hlo_value x, size_t k, dn_hlo_value *indices);

/* ---- Control. Regions may use outer values. ----
 *
 *     dn_hlo_loop loop = dn_hlo_while(state, count);
 *     dn_hlo_do(condition on state);
 *     state[i] = ...;
 *     dn_hlo_end_while(loop);     now `state` has the results */

typedef struct {
    dn_hlo_value *state;
    size_t count;
    uint32_t first_result;
} dn_hlo_loop;

dn_hlo_loop dn_hlo_while(dn_hlo_value *state, size_t count);
void dn_hlo_do(dn_hlo_value condition);
void dn_hlo_end_while(dn_hlo_loop loop);

/* ---- Several devices, each of which runs the program as one of XLA's replicas ---- */

/* Of `devices`, each `size` that lie `stride` apart exchange with each other. */
typedef struct {
    size_t devices, size, stride;
} dn_hlo_peers;

/* An I32 scalar. */
dn_hlo_value dn_hlo_device(dn_hlo *hlo);
/* Joins the peers' values along the first axis. */
dn_hlo_value dn_hlo_all_gather(dn_hlo_value x, dn_hlo_peers peers);
/* Peer i gets part i of the first axis from each, in their order. */
dn_hlo_value dn_hlo_all_to_all(dn_hlo_value x, dn_hlo_peers peers);

/* Any other operation with one result: `name`(operands) `rest` : their types -> `shape`. */
dn_hlo_value dn_hlo_operation(dn_hlo *hlo, const char *name, const dn_hlo_value *operands,
                              size_t count, dn_hlo_shape shape, const char *rest, ...)
    DN_PRINTF(6, 7);

#endif
