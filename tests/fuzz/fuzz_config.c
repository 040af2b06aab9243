/* Inspects the input as a config.json. A report must be JSON, and a refusal must give a reason. */
#include "base/json.h"
#include "checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FILE *file = begin_file("config.json");
    require(fwrite(data, 1, size, file) == size && fclose(file) == 0);

    const char *options = size % 2 ? NULL : "{\"mla\": \"expanded\", \"dtype\": \"float32\"}";
    dunlin_error error = {0};
    char *report;
    dunlin_status status = dunlin_inspect(folder, options, &report, &error);
    if (status != DUNLIN_OK) {
        require(!report && error.status == status && strstr(error.message, "config.json"));
        return 0;
    }
    json_object *parsed;
    require(dn_json_parse(report, strlen(report), "the report", &parsed, NULL) == DUNLIN_OK);
    /* A size that wrapped around would let a huge model pass for one that fits. The narrowest
     * formats put two weights in a byte. */
    require(json_object_get_uint64(dn_json_get(parsed, "weight_bytes")) >=
            json_object_get_uint64(dn_json_get(parsed, "parameters")) / 2);
    json_object_put(parsed);
    dunlin_free(report);
    return 0;
}
