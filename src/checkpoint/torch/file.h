/* What torch.save writes: a zip archive of one pickle and the storages that its tensors view. */
#ifndef DUNLIN_CHECKPOINT_TORCH_FILE_H
#define DUNLIN_CHECKPOINT_TORCH_FILE_H

#include "checkpoint/torch/pickle.h"
#include "checkpoint/torch/zip.h"

enum { DN_TORCH_MAX_RANK = 8 };

typedef enum {
    DN_TORCH_F64,
    DN_TORCH_F32,
    DN_TORCH_F16,
    DN_TORCH_BF16,
    DN_TORCH_I64, /* the first that is not floating-point */
    DN_TORCH_I32,
    DN_TORCH_I16,
    DN_TORCH_I8,
    DN_TORCH_U8,
    DN_TORCH_BOOL
} dn_torch_type;

/* Every element that the shape and strides reach lies inside the file. */
typedef struct {
    dn_torch_type type;
    size_t rank;
    size_t shape[DN_TORCH_MAX_RANK];
    size_t strides[DN_TORCH_MAX_RANK]; /* in elements; may be 0 */
    size_t offset;                     /* of the first element in the archive, in bytes */
    const uint8_t *data; /* that element, little-endian and perhaps unaligned; NULL in a file */
} dn_torch_tensor;

typedef struct {
    dn_zip zip;
    uint8_t *pickle_bytes;
    dn_pickle pickle; /* its root is the object that was saved */
    const char *folder;
    size_t folder_length;
} dn_torch_file;

/* `bytes` must outlive `file` and its tensors. Close it after a failure too. */
dunlin_status dn_torch_open(const uint8_t *bytes, size_t size, dn_torch_file *file,
                            dunlin_error *error);
/* Likewise for an open file of `size` bytes, of which only the directory and the pickle are read.
 */
dunlin_status dn_torch_open_fd(int fd, size_t size, dn_torch_file *file, dunlin_error *error);
void dn_torch_close(dn_torch_file *file);

/* As safetensors spells it: "BF16", "I64". */
const char *dn_torch_type_name(dn_torch_type type);
size_t dn_torch_type_width(dn_torch_type type);

/* Reads a value of the file's pickle as a dense tensor or parameter. */
dunlin_status dn_torch_locate_tensor(const dn_torch_file *file, const dn_pickle_value *value,
                                     dn_torch_tensor *tensor, dunlin_error *error);
/* Likewise, but only a floating-point one. */
dunlin_status dn_torch_read_tensor(const dn_torch_file *file, const dn_pickle_value *value,
                                   dn_torch_tensor *tensor, dunlin_error *error);
/* The element `offset` elements after the first, of a floating-point tensor in memory. */
float dn_torch_element(const dn_torch_tensor *tensor, size_t offset);

#endif
