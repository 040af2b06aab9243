#include "checkpoint/tensors.h"

#include "base/file.h"
#include "base/numbers.h"

#include <errno.h>
#include <fcntl.h>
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

dunlin_status dn_tensors_sort_distinct(dn_tensors *tensors, dunlin_error *error)
{
    dn_tensors_sort(tensors);
    for (size_t i = 1; i < tensors->count; i++) {
        const dn_tensor *a = &tensors->tensors[i - 1], *b = a + 1;
        if (strcmp(a->name, b->name) == 0)
            return dn_fail(error, DUNLIN_ERROR_INVALID, "tensor %s is in both %s and %s", a->name,
                           tensors->files[a->file].path, tensors->files[b->file].path);
    }
    return DUNLIN_OK;
}

dunlin_status dn_tensors_add_file(dn_tensors *tensors, char *path, dunlin_error *error)
{
    if (!path || !dn_reserve(&tensors->files, &tensors->file_capacity, tensors->file_count + 1,
                             sizeof *tensors->files)) {
        free(path);
        return dn_fail_memory(error);
    }
    /* Without O_NONBLOCK, opening a named pipe would hang. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    tensors->files[tensors->file_count++] = (dn_tensor_file){path, fd};
    return fd < 0 ? dn_fail_errno(error, "open", path) : DUNLIN_OK;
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

/* The row's number in the first or the other place, or SIZE_MAX if it is not there. */
static size_t stored_row(const dn_row_order *order, size_t row, bool in_other)
{
    if (order->kind == DN_ROWS_TRANSPOSED)
        return in_other ? SIZE_MAX : dn_transposed(&order->moved, row);
    size_t run = row / order->run;
    return run % 2 == in_other ? run / 2 * order->run + row % order->run : SIZE_MAX;
}

/* Fills in those of the bytes that lie in one place, with one read. */
static dunlin_status read_moved(const dn_tensors *tensors, const dn_tensor *tensor, bool in_other,
                                dn_range bytes, char *out, dunlin_error *error)
{
    const dn_row_order *order = &tensor->order;
    size_t size = order->row_bytes, end = bytes.first + bytes.count, least = SIZE_MAX, most = 0;
    for (size_t row = bytes.first / size; row * size < end; row++) {
        size_t stored = stored_row(order, row, in_other);
        least = dn_min(least, stored);
        most = stored == SIZE_MAX ? most : dn_max(most, stored);
    }
    if (least == SIZE_MAX)
        return DUNLIN_OK;
    char *rows = malloc((most + 1 - least) * size);
    if (!rows)
        return dn_fail_memory(error);
    dunlin_status status =
        dn_tensor_file_read(&tensors->files[in_other ? order->other_file : tensor->file],
                            (in_other ? order->other_offset : tensor->offset) + least * size,
                            (most + 1 - least) * size, rows, error);
    for (size_t at = bytes.first, count; status == DUNLIN_OK && at < end; at += count) {
        size_t stored = stored_row(order, at / size, in_other);
        count = dn_min(size - at % size, end - at);
        if (stored != SIZE_MAX)
            memcpy(out + (at - bytes.first), rows + (stored - least) * size + at % size, count);
    }
    free(rows);
    return status;
}

dunlin_status dn_tensor_read(const dn_tensors *tensors, const dn_tensor *tensor, size_t offset,
                             size_t bytes, void *out, dunlin_error *error)
{
    if (tensor->order.kind == DN_ROWS_TRANSPOSED || tensor->order.kind == DN_ROWS_JOINED) {
        DN_TRY(read_moved(tensors, tensor, false, (dn_range){offset, bytes}, out, error));
        return read_moved(tensors, tensor, true, (dn_range){offset, bytes}, out, error);
    }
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
