#include "checkpoint/tensors.h"

#include "base/file.h"
#include "base/numbers.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

bool dn_shape_equal(const dn_shape *a, const dn_shape *b)
{
    return a->axes == b->axes && memcmp(a->sizes, b->sizes, a->axes * sizeof *a->sizes) == 0;
}

size_t dn_shape_elements(const dn_shape *shape)
{
    size_t elements = 1;
    for (size_t i = 0; i < shape->axes; i++)
        elements = dn_size_product(elements, shape->sizes[i]);
    return elements;
}

dn_shape_text dn_shape_describe(const dn_shape *shape)
{
    dn_shape_text out = {"["};
    size_t length = 1;
    for (size_t i = 0; i < shape->axes; i++)
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%zu",
                                   i ? ", " : "", shape->sizes[i]);
    out.text[length] = ']';
    return out;
}

dunlin_status dn_tensor_file_read(const dn_tensor_file *file, size_t offset, size_t bytes,
                                  void *out, dunlin_error *error)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = pread(file->fd, (char *)out + done, bytes - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return dn_fail_errno(error, "read", file->path);
        if (count == 0)
            return dn_fail(error, DUNLIN_ERROR_IO, "%s was cut short while being read", file->path);
        done += count > 0 ? (size_t)count : 0;
    }
    return DUNLIN_OK;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const dn_tensor *)left)->name, ((const dn_tensor *)right)->name);
}

void dn_tensors_sort(dn_tensors *tensors)
{
    if (tensors->count)
        qsort(tensors->tensors, tensors->count, sizeof(dn_tensor), by_name);
}

void dn_tensors_close(dn_tensors *tensors)
{
    for (size_t i = 0; i < tensors->count; i++)
        free(tensors->tensors[i].name);
    for (size_t i = 0; i < tensors->file_count; i++) {
        if (tensors->files[i].fd >= 0)
            close(tensors->files[i].fd);
        free(tensors->files[i].path);
    }
    free(tensors->tensors);
    free(tensors->files);
    *tensors = (dn_tensors){0};
}

const dn_tensor *dn_tensors_find(const dn_tensors *tensors, const char *name)
{
    dn_tensor wanted = {.name = (char *)name};
    return tensors->count
               ? bsearch(&wanted, tensors->tensors, tensors->count, sizeof wanted, by_name)
               : NULL;
}

dunlin_status dn_tensor_read(const dn_tensors *tensors, const dn_tensor *tensor, size_t offset,
                             size_t bytes, void *out, dunlin_error *error)
{
    return dn_tensor_file_read(&tensors->files[tensor->file], tensor->offset + offset, bytes, out,
                               error);
}

bool dn_tensors_equal(const dn_tensors *tensors, const dn_tensor *a, const dn_tensor *b)
{
    bool equal = strcmp(a->dtype, b->dtype) == 0 && dn_shape_equal(&a->shape, &b->shape);
    char left[1 << 15], right[sizeof left];
    for (size_t at = 0; equal && at < a->bytes; at += sizeof left) {
        size_t bytes = dn_min(sizeof left, a->bytes - at);
        equal = dn_tensor_read(tensors, a, at, bytes, left, NULL) == DUNLIN_OK &&
                dn_tensor_read(tensors, b, at, bytes, right, NULL) == DUNLIN_OK &&
                memcmp(left, right, bytes) == 0;
    }
    return equal;
}
