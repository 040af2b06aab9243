#include "server/generation/embeds.h"

#include "checkpoint/torch/file.h"
#include "server/bounds.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

static const char key[] = "prompt_embeds";

/* `bytes` has room for three quarters of `length`. */
static dunlin_status decode_base64(const char *text, size_t length, uint8_t *bytes, size_t *size,
                                   dunlin_error *error)
{
    int decoded =
        length < 4 || length % 4 ? -1 : EVP_DecodeBlock(bytes, (const uint8_t *)text, (int)length);
    if (decoded < 3)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "not a string of base64 on one line");
    *size = (size_t)decoded - (text[length - 1] == '=') - (text[length - 2] == '=');
    return DUNLIN_OK;
}

static dunlin_status copy_rows(const dn_generation *generation, const dn_torch_tensor *tensor,
                               dn_reply_prompt *prompt, size_t *floats_left, dunlin_error *error)
{
    const dn_service *service = generation->service;
    size_t axis = tensor->rank == 3 && tensor->shape[0] == 1; /* a batch of one is that one */
    size_t D = service->hidden_size;
    if (tensor->rank != axis + 2 || tensor->shape[axis] == 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the tensor must have the shape (tokens, %zu), with at least one token", D);
    if (tensor->shape[axis + 1] != D)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the tensor's hidden size is %zu, and the model's is %zu",
                       tensor->shape[axis + 1], D);

    size_t T = tensor->shape[axis];
    if (T > service->max_model_len && !generation->options.truncates)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "this model's maximum context length is %zu tokens, but the tensor has %zu",
                       service->max_model_len, T);
    if (T > *floats_left / D)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the tensors have more than the limit of %d elements in all",
                       DN_MAX_EMBEDDING_FLOATS);
    *floats_left -= T * D;

    float *rows_TD = calloc(T * D, sizeof *rows_TD);
    if (!rows_TD)
        return dn_fail_memory(error);
    for (size_t t = 0; t < T; t++)
        for (size_t d = 0; d < D; d++)
            rows_TD[t * D + d] =
                dn_torch_element(tensor, t * tensor->strides[axis] + d * tensor->strides[axis + 1]);
    prompt->embeddings = rows_TD;
    prompt->count = T;
    return DUNLIN_OK;
}

dunlin_status dn_embeds_read(const dn_generation *generation, json_object *encoded,
                             dn_reply_prompt *prompt, size_t *floats_left, dunlin_error *error)
{
    size_t length = dn_body_text_length(encoded), size = 0;
    uint8_t *bytes = malloc(length / 4 * 3 + 1);
    if (!bytes)
        return dn_fail_memory(error);
    dn_torch_file file = {0};
    dn_torch_tensor tensor;
    dunlin_status status =
        decode_base64(length ? json_object_get_string(encoded) : "", length, bytes, &size, error);
    if (status == DUNLIN_OK)
        status = dn_torch_open(bytes, size, &file, error);
    if (status == DUNLIN_OK)
        status = dn_torch_read_tensor(&file, file.pickle.root, &tensor, error);
    if (status == DUNLIN_OK)
        status = copy_rows(generation, &tensor, prompt, floats_left, error);
    dn_torch_close(&file);
    free(bytes);
    if (status != DUNLIN_OK) {
        dn_error_prefix(error, "%s", key);
        snprintf(error->field, sizeof error->field, "%s", key);
    }
    return status;
}
