/* Opens the input as a GGUF file: its config, its tokenizer and every tensor. Data are added behind
 * it, so a seed need only be a header. */
#include "checkpoint.h"
#include "checkpoint/config.h"
#include "checkpoint/gguf.h"
#include "quant/reading/block_rows.h"
#include "text/chat_template.h"

enum { DATA_BYTES = 1 << 14 };

static void unpack_last_row(const dn_tensors *tensors, const dn_tensor *tensor)
{
    size_t columns = tensor->shape.sizes[tensor->shape.axes - 1];
    size_t rows = dn_shape_elements(&tensor->shape) / columns;
    dn_weight_source source = {.site = {tensor->name, .rows = rows, .columns = columns},
                               .cut = {.rows = rows, .row_step = 1, .run = rows},
                               .blocks = dn_block_format_named(tensor->dtype),
                               .tensors = tensors,
                               .tensor = tensor};
    dn_scratch raw = {0}, unpacked = {0};
    dn_weight_rows out;
    if (source.blocks)
        dn_read_block_rows(&source, (dn_range){rows - 1, 1}, (dn_range){0, columns}, &raw,
                           &unpacked, &out, NULL);
    free(raw.bytes);
    free(unpacked.bytes);
}

static void read_tensors(size_t file_bytes)
{
    dunlin_error error = {0};
    dn_tensors tensors = {0};
    char *bytes = malloc(file_bytes);
    bool opened = dn_gguf_open_tensors(path, &tensors, &error) == DUNLIN_OK;
    require(bytes && (opened || strstr(error.message, "model.gguf")));
    for (const dn_tensor *each = tensors.tensors;
         opened && each && each < tensors.tensors + tensors.count; each++) {
        require(dn_tensors_find(&tensors, each->name) == each && each->bytes < file_bytes);
        require(dn_tensor_read(&tensors, each, 0, each->bytes, bytes, NULL) == DUNLIN_OK);
        unpack_last_row(&tensors, each);
    }
    dn_tensors_close(&tensors);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char zeros[DATA_BYTES];
    FILE *file = begin_file("model.gguf");
    fwrite(data, 1, size, file);
    fwrite(zeros, sizeof zeros, size % 2 == 0, file);
    require(fclose(file) == 0);
    read_tensors(size + sizeof zeros);

    dunlin_error error;
    dn_config config;
    dn_config_load(path, NULL, &config, &error);
    json_object_put(config.json);
    dn_generation_config_load(path, NULL, &config.json, &error);
    json_object_put(config.json);
    dn_tokenizer *tokenizer;
    dn_tokenizer_load(path, &tokenizer, &error);
    dn_tokenizer_free(tokenizer);
    dn_chat_template *chat_template;
    dn_chat_template_load(path, NULL, &chat_template, &error);
    dn_chat_template_free(chat_template);
    return 0;
}
