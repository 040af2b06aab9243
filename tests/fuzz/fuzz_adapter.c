/* Reads the input as an adapter of a small model. Its first line is adapter_config.json, and the
 * rest is the header of adapter_model.safetensors. */
#include "checkpoint.h"
#include "checkpoint/hub.h"
#include "checkpoint/safetensors.h"
#include "families/adapters.h"
#include "families/catalog.h"

enum { MOST_RANK = 8, MOST_BYTES = 1 << 20, DATA_BYTES = 256 };

static const dn_blueprint *base(void)
{
    static const char text[] =
        "{\"model_type\":\"smolvlm\",\"text_config\":{\"model_type\":\"llama\",\"vocab_size\":16,"
        "\"hidden_size\":8,\"intermediate_size\":4,\"num_hidden_layers\":2,"
        "\"num_attention_heads\":2,\"num_key_value_heads\":1,\"max_position_embeddings\":64}}";
    static dn_config config;
    static dn_blueprint blueprint;
    if (!config.json)
        require(dn_json_parse(text, strlen(text), "the base", &config.json, NULL) == DUNLIN_OK &&
                dn_config_prepare(&config, NULL, NULL) == DUNLIN_OK &&
                dn_blueprint_draw(&blueprint, &config, NULL, false, NULL) == DUNLIN_OK);
    return &blueprint;
}

static void write_weights(const uint8_t *header, uint64_t length)
{
    static const char zeros[DATA_BYTES];
    FILE *file = begin_file(DN_ADAPTER_WEIGHTS);
    fwrite(&length, sizeof length, 1, file);
    fwrite(header, 1, length, file);
    fwrite(zeros, sizeof zeros, 1, file);
    require(fclose(file) == 0);
}

static dunlin_status read_adapter(dn_peft *peft, dn_adapter *adapter, dunlin_error *error)
{
    DN_TRY(dn_peft_read_config(peft, error));
    DN_TRY(dn_tensors_open_adapter(folder, &peft->tensors, error));
    DN_TRY(dn_adapter_read(base(), peft, MOST_RANK, MOST_BYTES, adapter, error));
    for (dn_weight_id id = 1; id < base()->model.weight_count; id++)
        require(adapter->changes[id].rank <= (dn_is_adaptable(&base()->model, id) ? MOST_RANK : 0));
    return DUNLIN_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = memchr(data, '\n', size);
    size_t length = end ? (size_t)(end - data) : size;
    dn_peft peft = {0};
    dn_adapter adapter = {0};
    dunlin_error error = {0};
    if (dn_json_parse((const char *)data, length, "it", &peft.config, NULL) == DUNLIN_OK &&
        json_object_is_type(peft.config, json_type_object)) {
        write_weights(data + length + (end != NULL), size - length - (end != NULL));
        require(read_adapter(&peft, &adapter, &error) == DUNLIN_OK || *error.message);
    }
    free(adapter.changes);
    dn_peft_close(&peft);
    return 0;
}
