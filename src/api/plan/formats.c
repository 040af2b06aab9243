#include "api/plan/formats.h"

static dunlin_status choose_quantization(dn_quantize_to *chosen, const dn_quantization *stored,
                                         const char *name, dunlin_error *error)
{
    static const char *const targets[] = {
        [DN_TO_FP8] = "fp8", [DN_TO_INT8] = "int8", [DN_TO_INT4] = "int4"};
    /* A GGUF file of floats names no method. */
    if (!name || dn_quantization_is(stored, name) || (!stored->method && strcmp(name, "gguf") == 0))
        return DUNLIN_OK;
    if (stored->method)
        return dn_fail_field(error, "quantization",
                             "quantization is \"%.40s\", but the checkpoint is already quantised "
                             "with %s; give that, or leave the option out",
                             name, stored->method);
    for (*chosen = DN_TO_FP8; *chosen < DN_COUNT(targets); ++*chosen)
        if (strcmp(name, targets[*chosen]) == 0)
            return DUNLIN_OK;
    return dn_fail_field(error, "quantization",
                         "quantization must be fp8, int8 or int4 for a checkpoint of floats, not "
                         "\"%.40s\"",
                         name);
}

dunlin_status dn_target_setup(const dn_checkpoint *target, const dn_options *options,
                              dn_model_setup *setup, dunlin_error *error)
{
    dn_float_type floats = options->dtype == DN_DTYPE_FLOAT32 ? DN_F32 : DN_BF16;
    *setup = (dn_model_setup){
        .model = &target->blueprint.model,
        .conversion = {.dequantize = options->dequantize, .expanded_type = floats},
        .dtype = options->dtype,
        .activation_quant = options->activation_quant,
        .kv_type = options->kv_cache_dtype == DN_KV_INT8   ? DN_I8
                   : options->kv_cache_dtype != DN_KV_AUTO ? DN_FP8
                                                           : floats,
    };
    return choose_quantization(&setup->conversion.quantize, &target->quantization,
                               options->quantization, error);
}

/* A draft cannot change the output, so it runs as cheaply as keeps its guesses good. */
dunlin_status dn_draft_setup(const dn_checkpoint *draft, const dn_options *options,
                             dn_model_setup *setup, dunlin_error *error)
{
    bool exact = options->dtype == DN_DTYPE_FLOAT32;
    const char *name = options->speculation.quantization;
    if (!name)
        name = exact || draft->quantization.method ? "none" : "int8";
    dn_options own = {.kv_cache_dtype = options->kv_cache_dtype,
                      .dtype = exact ? DN_DTYPE_FLOAT32 : DN_DTYPE_AUTO,
                      .quantization = strcmp(name, "none") == 0 ? NULL : name};
    dunlin_status status = dn_target_setup(draft, &own, setup, error);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "speculative_config");
    return status;
}
