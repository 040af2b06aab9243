/* Opens the input as a safetensors file, and reads every tensor that is accepted. An input that
 * starts with a brace is a bare header, which gets its length in front and data behind. */
#include "checkpoint.h"
#include "checkpoint/safetensors.h"

enum { DATA_BYTES = 64 };

static void read_tensors(const dn_tensors *tensors, size_t file_bytes)
{
    char *bytes = malloc(file_bytes);
    require(bytes != NULL);
    for (size_t i = 0; i < tensors->count; i++) {
        const dn_tensor *tensor = &tensors->tensors[i];
        require(dn_tensors_find(tensors, tensor->name) == tensor);
        require(tensor->bytes < file_bytes);
        require(dn_shape_elements(&tensor->shape) <= 2 * tensor->bytes);
        require(dn_tensor_read(tensors, tensor, 0, tensor->bytes, bytes, NULL) == DUNLIN_OK);
        require(dn_tensors_equal(tensors, tensor, tensor));
        require(strchr(dn_shape_describe(&tensor->shape).text, ']') != NULL);
    }
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char zeros[DATA_BYTES];
    uint64_t length = size;
    bool bare = size > 0 && data[0] == '{';
    FILE *file = begin_file("model.safetensors");
    fwrite(&length, sizeof length, bare, file);
    fwrite(data, 1, size, file);
    fwrite(zeros, sizeof zeros, bare, file);
    size_t file_bytes = (size_t)ftell(file);
    require(fclose(file) == 0);

    dunlin_error error = {0};
    dn_tensors tensors = {0};
    if (dn_tensors_open(folder, &tensors, &error) == DUNLIN_OK)
        read_tensors(&tensors, file_bytes);
    else
        require(strstr(error.message, "model.safetensors") != NULL);
    dn_tensors_close(&tensors);
    return 0;
}
