#include "quant/method.h"

#include "quant/formats/format.h"

#include <stdlib.h>

static const struct {
    const char *name;
    const char *aliases;  /* vLLM's names for its kernels of this method */
    const char *own_file; /* where checkpoints may keep the config instead */
    void (*read)(dn_quantization *quantization);
} METHODS[] = {
    {"fp8", "", NULL, dn_read_fp8},
    {"fbgemm_fp8", "", NULL, dn_read_fbgemm_fp8},
    {"awq", "awq_marlin, auto_awq, moe_wna16", "quant_config.json", dn_read_awq},
    {"gptq", "gptq_marlin, auto_gptq, moe_wna16", "quantize_config.json", dn_read_gptq},
    {"compressed-tensors", "compressed_tensors", NULL, dn_read_compressed_tensors},
    {"mxfp4", "gpt_oss_mxfp4", NULL, dn_read_mxfp4},
    {"modelopt", "modelopt_fp4", "hf_quant_config.json", dn_read_modelopt},
    {"modelopt_fp4", "modelopt", NULL, dn_read_modelopt},
    {"gguf", "", NULL, dn_read_gguf},
};

static void refuse_method(dn_fields *fields)
{
    dn_buffer known = {0};
    for (size_t i = 0; i < DN_COUNT(METHODS); i++)
        dn_buffer_printf(&known, "%s%s", i ? ", " : "", METHODS[i].name);
    dn_unsupported(fields, "quant_method", known.data ? known.data : "other methods");
    dn_buffer_free(&known);
}

static dunlin_status read_method(dn_quantization *quantization, const json_object *object,
                                 const char *fallback, const char *source, dunlin_error *error)
{
    dn_fields *fields = &quantization->fields;
    *fields = (dn_fields){object, error};
    const char *name = dn_field_string(fields, "quant_method", fallback);
    size_t i = 0;
    while (i < DN_COUNT(METHODS) && strcasecmp(name, METHODS[i].name) != 0)
        i++;
    if (i == DN_COUNT(METHODS)) {
        refuse_method(fields);
    } else {
        quantization->method = METHODS[i].name;
        METHODS[i].read(quantization);
    }
    if (fields->status != DUNLIN_OK)
        dn_error_prefix(error, "%s", source);
    return fields->status;
}

dunlin_status dn_quantization_read(dn_quantization *quantization, const char *folder,
                                   const json_object *config, dunlin_error *error)
{
    *quantization = (dn_quantization){0};
    dn_fields fields = {config, error};
    json_object *object = dn_field_object(
        &fields, dn_either_key(&fields, "quantization_config", "compression_config"));
    if (fields.status != DUNLIN_OK) {
        dn_error_prefix(error, "config.json");
        return fields.status;
    }
    /* A method's name alone leaves the settings to that method's file. */
    const char *name = dn_json_text(object, "quant_method");
    bool only_named = name && json_object_object_length(object) == 1;
    for (size_t i = 0; i < DN_COUNT(METHODS); i++) {
        const char *file = METHODS[i].own_file;
        if (folder && file && (!object || (only_named && strcasecmp(name, METHODS[i].name) == 0)))
            DN_TRY(dn_json_load_optional(folder, file, &quantization->own_file, error));
        if (quantization->own_file)
            return read_method(quantization, quantization->own_file, METHODS[i].name, file, error);
    }
    /* Some versions of ModelOpt write no quant_method. */
    const char *fallback = dn_json_get(object, "quant_algo") ? "modelopt" : "";
    return object ? read_method(quantization, object, fallback, "config.json: quantization_config",
                                error)
                  : DUNLIN_OK;
}

void dn_quantization_free(dn_quantization *quantization)
{
    dn_rules_free(quantization);
    for (dn_scheme *scheme = quantization->newest, *older; scheme; scheme = older) {
        older = scheme->older;
        free(scheme);
    }
    json_object_put(quantization->own_file);
    *quantization = (dn_quantization){0};
}

bool dn_quantization_is(const dn_quantization *quantization, const char *name)
{
    for (size_t i = 0; i < DN_COUNT(METHODS); i++)
        if (quantization->method == METHODS[i].name)
            return strcmp(name, METHODS[i].name) == 0 || dn_is_listed(METHODS[i].aliases, name);
    return false;
}
