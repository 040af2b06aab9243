/* The tensors of a checkpoint, whose data is read on demand, by range, from any thread. */
#ifndef DUNLIN_CHECKPOINT_TENSORS_H
#define DUNLIN_CHECKPOINT_TENSORS_H

#include "base/error.h"

enum { DN_MAX_AXES = 8 };

typedef struct {
    size_t axes, sizes[DN_MAX_AXES];
} dn_shape;

typedef struct {
    char *name;
    const char *dtype; /* as the format spells it: "BF16", "I32" */
    dn_shape shape;
    size_t file, offset, bytes;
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

/* Once all are listed. */
void dn_tensors_sort(dn_tensors *tensors);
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
