#include "checkpoint/torch/archive.h"

#include "base/buffer.h"
#include "base/numbers.h"
#include "checkpoint/torch/file.h"

#include <string.h>

enum { MAX_NAME_BYTES = 256 };
_Static_assert((int)DN_TORCH_MAX_RANK <= (int)DN_MAX_AXES, "every rank must fit a dn_shape");

/* An axis of one element may have any stride. */
static bool is_contiguous(const dn_torch_tensor *tensor)
{
    size_t expected = 1;
    for (size_t axis = tensor->rank; axis-- > 0;) {
        if (tensor->shape[axis] != 1 && tensor->strides[axis] != expected)
            return false;
        expected = dn_size_product(expected, tensor->shape[axis]);
    }
    return true;
}

static dunlin_status locate(const dn_torch_file *file, const dn_pickle_value *value,
                            dn_tensor *tensor, dunlin_error *error)
{
    dn_torch_tensor found;
    DN_TRY(dn_torch_locate_tensor(file, value, &found, error));
    tensor->dtype = dn_torch_type_name(found.type);
    tensor->shape.axes = found.rank;
    memcpy(tensor->shape.sizes, found.shape, found.rank * sizeof *found.shape);
    size_t elements = dn_shape_elements(&tensor->shape);
    if (elements && !is_contiguous(&found))
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "it is a view that is not contiguous; save it again after .contiguous()");
    tensor->offset = found.offset;
    tensor->bytes = elements * dn_torch_type_width(found.type);
    return DUNLIN_OK;
}

static dunlin_status add_entry(dn_tensors *tensors, const dn_torch_file *file,
                               const dn_pickle_value *key, const dn_pickle_value *value,
                               dunlin_error *error)
{
    if (key->kind != DN_PICKLE_TEXT || key->text_length > MAX_NAME_BYTES ||
        memchr(key->text, '\0', key->text_length))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "a tensor's name must be text of at most %d bytes", MAX_NAME_BYTES);
    dn_tensor tensor = {.file = tensors->file_count - 1};
    dunlin_status status = locate(file, value, &tensor, error);
    if (status != DUNLIN_OK) {
        dn_error_prefix(error, "tensor %.*s", (int)key->text_length, key->text);
        return status;
    }
    if (!dn_reserve(&tensors->tensors, &tensors->capacity, tensors->count + 1, sizeof tensor))
        return dn_fail_memory(error);
    tensor.name = strndup(key->text, key->text_length);
    if (!tensor.name)
        return dn_fail_memory(error);
    tensors->tensors[tensors->count++] = tensor;
    return DUNLIN_OK;
}

static dunlin_status add_entries(dn_tensors *tensors, const dn_torch_file *file,
                                 dunlin_error *error)
{
    const dn_pickle_value *root = file->pickle.root;
    bool ordered =
        dn_pickle_is_global(dn_pickle_item(root, DN_PICKLE_CALL, 0), "collections", "OrderedDict");
    if (!ordered && root->kind != DN_PICKLE_DICT)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "the saved object is not a state dict, from names to tensors");
    /* The items of an OrderedDict follow the call's callee and arguments. */
    for (size_t i = ordered ? 2 : 0; i + 1 < root->count; i += 2)
        DN_TRY(add_entry(tensors, file, root->items[i], root->items[i + 1], error));
    return DUNLIN_OK;
}

dunlin_status dn_torch_archive_list(dn_tensors *tensors, size_t file_bytes, dunlin_error *error)
{
    const dn_tensor_file *stored = &tensors->files[tensors->file_count - 1];
    dn_torch_file file;
    dunlin_status status = dn_torch_open_fd(stored->fd, file_bytes, &file, error);
    if (status == DUNLIN_OK)
        status = add_entries(tensors, &file, error);
    dn_torch_close(&file);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s", stored->path);
    return status;
}
