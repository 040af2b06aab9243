/* The tensors of a checkpoint, whose data is read on demand, by range, from any thread. */
#ifndef DUNLIN_CHECKPOINT_TENSORS_H
#define DUNLIN_CHECKPOINT_TENSORS_H

#include "base/error.h"

enum { DN_MAX_AXES = 8 };

typedef struct {
    size_t axes, sizes[DN_MAX_AXES];
} dn_shape;

/* After `skipped` items, each outer * inner units lie as [inner][outer]. */
typedef struct {
    size_t skipped, unit, outer, inner;
} dn_transposition;

/* Where an item lies. */
static inline size_t dn_transposed(const dn_transposition *by, size_t item)
{
    if (item < by->skipped)
        return item;
    size_t unit = (item - by->skipped) / by->unit % (by->outer * by->inner);
    return item + (unit % by->inner * by->outer + unit / by->inner) * by->unit - unit * by->unit;
}

/* Where a tensor's rows lie if a converter has moved them. Reading puts them back. */
typedef struct {
    enum {
        DN_ROWS_IN_ORDER,
        DN_ROWS_TRANSPOSED,
        DN_ROWS_JOINED,       /* every second run lies in another place */
        DN_COLUMNS_TRANSPOSED /* within blocks, so that only unpacking can put them back */
    } kind;
    size_t row_bytes;
    dn_transposition moved;
    size_t run, other_file, other_offset;
} dn_row_order;

typedef struct {
    char *name;
    const char *dtype; /* as the format spells it: "BF16", "I32" */
    dn_shape shape;
    size_t file, offset, bytes;
    dn_row_order order;
    bool is_output_major; /* also where the family's own checkpoints are not */
    float shift;          /* a converter has added this to its values */
    bool is_minus_exp;    /* or stores -exp(value) */
} dn_tensor;

typedef struct {
    char *path;
    int fd;
} dn_tensor_file;

typedef struct {
    dn_tensor *tensors; /* sorted by name */
    size_t count, capacity;
    dn_tensor_file *files;
    size_t file_count, file_capacity;
} dn_tensors;

void dn_tensors_close(dn_tensors *tensors);

/* Opens a file, and takes over `path` also on failure. NULL is a failed allocation. */
dunlin_status dn_tensors_add_file(dn_tensors *tensors, char *path, dunlin_error *error);
/* Once all are listed. */
void dn_tensors_sort(dn_tensors *tensors);
/* The same, but two of one name are an error. */
dunlin_status dn_tensors_sort_distinct(dn_tensors *tensors, dunlin_error *error);
const dn_tensor *dn_tensors_find(const dn_tensors *tensors, const char *name);
dunlin_status dn_tensor_file_read(const dn_tensor_file *file, size_t offset, size_t bytes,
                                  void *out, dunlin_error *error);
dunlin_status dn_tensor_read(const dn_tensors *tensors, const dn_tensor *tensor, size_t offset,
                             size_t bytes, void *out, dunlin_error *error);
/* Whether two tensors have the same type, shape and bytes. */
bool dn_tensors_equal(const dn_tensors *tensors, const dn_tensor *a, const dn_tensor *b);

bool dn_shape_equal(const dn_shape *a, const dn_shape *b);
size_t dn_shape_elements(const dn_shape *shape);

typedef struct {
    char text[DN_MAX_AXES * 22 + 3];
} dn_shape_text;

/* "[576, 1536]" */
dn_shape_text dn_shape_describe(const dn_shape *shape);

#endif
