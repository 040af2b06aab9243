/* list_tensors FOLDER: prints a line for each of a draft's tensors, with its name, type, shape and
 * bytes in hexadecimal between tabs. */
#include "checkpoint/safetensors.h"

#include <stdio.h>

static dunlin_status print_tensor(const dn_tensors *tensors, const dn_tensor *tensor,
                                  dunlin_error *error)
{
    printf("%s\t%s\t%s\t", tensor->name, tensor->dtype, dn_shape_describe(&tensor->shape).text);
    for (size_t at = 0; at < tensor->bytes; at++) {
        uint8_t byte;
        DN_TRY(dn_tensor_read(tensors, tensor, at, 1, &byte, error));
        printf("%02x", byte);
    }
    putchar('\n');
    return DUNLIN_OK;
}

int main(int argc, char **argv)
{
    dn_tensors tensors = {0};
    dunlin_error error = {.message = "usage: list_tensors FOLDER"};
    dunlin_status status =
        argc == 2 ? dn_tensors_open_draft(argv[1], &tensors, &error) : DUNLIN_ERROR_INVALID;
    for (size_t i = 0; status == DUNLIN_OK && i < tensors.count; i++)
        status = print_tensor(&tensors, &tensors.tensors[i], &error);
    if (status != DUNLIN_OK)
        fprintf(stderr, "%s\n", error.message);
    dn_tensors_close(&tensors);
    return status != DUNLIN_OK;
}
