#include "checkpoint/torch/file.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PICKLE_BYTES = 64 << 20 };

static const struct {
    const char *storage, *name;
    size_t width;
} types[] = {
    [DN_TORCH_F64] = {"DoubleStorage", "F64", 8}, [DN_TORCH_F32] = {"FloatStorage", "F32", 4},
    [DN_TORCH_F16] = {"HalfStorage", "F16", 2},   [DN_TORCH_BF16] = {"BFloat16Storage", "BF16", 2},
    [DN_TORCH_I64] = {"LongStorage", "I64", 8},   [DN_TORCH_I32] = {"IntStorage", "I32", 4},
    [DN_TORCH_I16] = {"ShortStorage", "I16", 2},  [DN_TORCH_I8] = {"CharStorage", "I8", 1},
    [DN_TORCH_U8] = {"ByteStorage", "U8", 1},     [DN_TORCH_BOOL] = {"BoolStorage", "BOOL", 1},
};

/* The arguments of torch._utils._rebuild_tensor_v2, and the items of a storage's persistent id. */
enum { ARGUMENT_STORAGE, ARGUMENT_OFFSET, ARGUMENT_SHAPE, ARGUMENT_STRIDES, ARGUMENT_FLAGS = 6 };
enum { ID_TYPE = 1, ID_KEY = 2 };

static dunlin_status find_member(const dn_torch_file *file, const char *name, const char *key,
                                 size_t key_length, dn_zip_member *member, dunlin_error *error)
{
    char path[1024];
    *member = (dn_zip_member){0};
    if (file->folder_length + strlen(name) + key_length >= sizeof path)
        return DUNLIN_OK;
    snprintf(path, sizeof path, "%.*s%s%.*s", (int)file->folder_length, file->folder, name,
             (int)key_length, key);
    return dn_zip_find(&file->zip, path, member, error);
}

static dunlin_status check_byte_order(const dn_torch_file *file, dunlin_error *error)
{
    dn_zip_member order;
    DN_TRY(find_member(file, "/byteorder", "", 0, &order, error));
    char text[sizeof "little" - 1];
    if (!order.found || (order.size == sizeof text &&
                         dn_zip_read(file->zip.source, order.offset, sizeof text, text) &&
                         memcmp(text, "little", sizeof text) == 0))
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED, "the tensors are not little-endian");
}

static dunlin_status read_pickle(dn_torch_file *file, const dn_zip_member *pickle,
                                 dunlin_error *error)
{
    if (pickle->size > MAX_PICKLE_BYTES)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "data.pkl is larger than the limit of %d bytes",
                       MAX_PICKLE_BYTES);
    file->pickle_bytes = malloc(pickle->size + 1);
    if (!file->pickle_bytes)
        return dn_fail_memory(error);
    if (!dn_zip_read(file->zip.source, pickle->offset, pickle->size, file->pickle_bytes))
        return dn_fail(error, DUNLIN_ERROR_IO, "cannot read data.pkl");
    return dn_pickle_read(file->pickle_bytes, pickle->size, &file->pickle, error);
}

static dunlin_status open_source(dn_zip_source source, dn_torch_file *file, dunlin_error *error)
{
    *file = (dn_torch_file){0};
    uint8_t first;
    if (dn_zip_read(source, 0, 1, &first) && first == 0x80)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "a bare pickle, not the zip archive that torch.save writes by default");
    DN_TRY(dn_zip_open(source, &file->zip, error));

    /* All members are in one folder, named after the file that was saved. */
    file->folder = dn_zip_first_name(&file->zip);
    file->folder_length = strcspn(file->folder, "/");
    dn_zip_member pickle;
    DN_TRY(find_member(file, "/data.pkl", "", 0, &pickle, error));
    if (!pickle.found)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the zip archive has no data.pkl, so torch.save did not write it");
    DN_TRY(check_byte_order(file, error));
    return read_pickle(file, &pickle, error);
}

dunlin_status dn_torch_open(const uint8_t *bytes, size_t size, dn_torch_file *file,
                            dunlin_error *error)
{
    return open_source((dn_zip_source){bytes, -1, size}, file, error);
}

dunlin_status dn_torch_open_fd(int fd, size_t size, dn_torch_file *file, dunlin_error *error)
{
    return open_source((dn_zip_source){NULL, fd, size}, file, error);
}

void dn_torch_close(dn_torch_file *file)
{
    dn_pickle_free(&file->pickle);
    free(file->pickle_bytes);
    file->pickle_bytes = NULL;
    dn_zip_close(&file->zip);
}

const char *dn_torch_type_name(dn_torch_type type)
{
    return types[type].name;
}

size_t dn_torch_type_width(dn_torch_type type)
{
    return types[type].width;
}

/* The arguments, if `value` is a call of that function of torch._utils. */
static const dn_pickle_value *arguments_of(const dn_pickle_value *value, const char *function)
{
    return dn_pickle_is_global(dn_pickle_item(value, DN_PICKLE_CALL, 0), "torch._utils", function)
               ? dn_pickle_item(value, DN_PICKLE_CALL, 1)
               : NULL;
}

static const dn_pickle_value *at(const dn_pickle_value *tuple, size_t index)
{
    return dn_pickle_item(tuple, DN_PICKLE_TUPLE, index);
}

static bool read_size(const dn_pickle_value *value, size_t *size)
{
    if (!value || value->kind != DN_PICKLE_INTEGER || value->integer < 0)
        return false;
    *size = (size_t)value->integer;
    return true;
}

/* Reads the shape and strides, and counts the elements from the first to the last, both in. */
static bool read_layout(const dn_pickle_value *arguments, dn_torch_tensor *tensor, size_t *span)
{
    const dn_pickle_value *shape = at(arguments, ARGUMENT_SHAPE);
    if (!shape || shape->kind != DN_PICKLE_TUPLE || shape->count > DN_TORCH_MAX_RANK)
        return false;
    tensor->rank = shape->count;
    *span = 1;
    for (size_t axis = 0, reach; axis < tensor->rank; axis++) {
        if (!read_size(at(shape, axis), &tensor->shape[axis]) ||
            !read_size(at(at(arguments, ARGUMENT_STRIDES), axis), &tensor->strides[axis]))
            return false;
        if (tensor->shape[axis] == 0 || *span == 0)
            *span = 0;
        else if (__builtin_mul_overflow(tensor->shape[axis] - 1, tensor->strides[axis], &reach) ||
                 __builtin_add_overflow(*span, reach, span))
            return false;
    }
    return true;
}

static bool read_type(const dn_pickle_value *storage_class, bool any_type, dn_torch_type *type)
{
    for (size_t i = 0; i < (any_type ? DN_COUNT(types) : DN_TORCH_I64); i++) {
        *type = (dn_torch_type)i;
        if (dn_pickle_is_global(storage_class, "torch", types[i].storage))
            return true;
    }
    return false;
}

static dunlin_status read_tensor(const dn_torch_file *file, const dn_pickle_value *value,
                                 bool any_type, dn_torch_tensor *tensor, dunlin_error *error)
{
    const dn_pickle_value *wrapped = at(arguments_of(value, "_rebuild_parameter"), 0);
    const dn_pickle_value *arguments =
        arguments_of(wrapped ? wrapped : value, "_rebuild_tensor_v2");
    const dn_pickle_value *id =
        dn_pickle_item(at(arguments, ARGUMENT_STORAGE), DN_PICKLE_PERSISTENT, 0);
    const dn_pickle_value *key = at(id, ID_KEY);
    /* Flags say that the stored values are to be negated or conjugated. */
    bool has_flags = dn_pickle_item(at(arguments, ARGUMENT_FLAGS), DN_PICKLE_DICT, 0) != NULL;
    if (!key || key->kind != DN_PICKLE_TEXT || has_flags ||
        !read_type(at(id, ID_TYPE), any_type, &tensor->type))
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "the saved object is not a plain dense tensor of %sfloat32, bfloat16, "
                       "float16 or float64",
                       any_type ? "integers, booleans, " : "");

    size_t offset, span, width = types[tensor->type].width;
    if (!read_size(at(arguments, ARGUMENT_OFFSET), &offset) ||
        !read_layout(arguments, tensor, &span))
        return dn_fail(error, DUNLIN_ERROR_INVALID, "the tensor's shape or strides are not valid");
    dn_zip_member storage;
    DN_TRY(find_member(file, "/data/", key->text, key->text_length, &storage, error));
    if (!storage.found || offset > storage.size / width || span > storage.size / width - offset)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "the tensor reaches past its stored bytes");
    tensor->offset = storage.offset + offset * width;
    tensor->data = file->zip.source.bytes ? file->zip.source.bytes + tensor->offset : NULL;
    return DUNLIN_OK;
}

dunlin_status dn_torch_locate_tensor(const dn_torch_file *file, const dn_pickle_value *value,
                                     dn_torch_tensor *tensor, dunlin_error *error)
{
    return read_tensor(file, value, true, tensor, error);
}

dunlin_status dn_torch_read_tensor(const dn_torch_file *file, const dn_pickle_value *value,
                                   dn_torch_tensor *tensor, dunlin_error *error)
{
    return read_tensor(file, value, false, tensor, error);
}

float dn_torch_element(const dn_torch_tensor *tensor, size_t offset)
{
    union {
        double f64;
        float f32;
        uint16_t bits16;
    } element = {0};
    size_t width = types[tensor->type].width;
    memcpy(&element, tensor->data + offset * width, width);
    if (tensor->type == DN_TORCH_F64)
        return (float)element.f64;
    if (tensor->type == DN_TORCH_F16)
        return dn_from_f16(element.bits16);
    return tensor->type == DN_TORCH_BF16 ? dn_from_bf16(element.bits16) : element.f32;
}
