/* NVIDIA's ModelOpt. hf_quant_config.json has the settings under "quantization"; newer exports
 * repeat them in config.json, without that level and with `ignore` for `exclude_modules`. */
#include "quant/formats/format.h"

#define ALGORITHMS "FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO, NVFP4, W4A16_NVFP4"

enum { NV_GROUP = 16, FP8_BLOCK = 128 };

static dn_scheme fp8_scheme(bool by_token)
{
    dn_scheme scheme = {DN_CLASS_FP8, .rounding.type = DN_ROUND_FP8};
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_CODES, "", "F8_E4M3", DN_ONE_EACH});
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_SCALES, ".weight_scale", DN_FLOAT_DTYPES,
                                       by_token ? (dn_block_shape){1, DN_WHOLE} : DN_ONE_FOR_ALL});
    dn_add_scalar(&scheme, by_token ? DN_ROLE_UNUSED : DN_ROLE_INPUT_SCALE, ".input_scale",
                  by_token);
    return scheme;
}

/* By blocks, and for the weights only. */
static dn_scheme fp8_block_scheme(void)
{
    dn_scheme scheme = {DN_CLASS_FP8};
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_CODES, "", "F8_E4M3", DN_ONE_EACH});
    dn_layout scales = {DN_ROLE_SCALES, ".weight_scale", DN_FLOAT_DTYPES, {FP8_BLOCK, FP8_BLOCK}};
    dn_add_layout(&scheme, scales);
    scales.has_block_axes = true;
    dn_add_layout(&scheme, scales);
    dn_add_scalar(&scheme, DN_ROLE_UNUSED, ".input_scale", true);
    return scheme;
}

static dn_scheme nvfp4_scheme(dn_fields *fields, bool weight_only)
{
    if (dn_read_group_size(fields, "group_size", NV_GROUP) != NV_GROUP)
        dn_unsupported(fields, "group_size", "NVFP4 with groups of 16");
    dn_scheme scheme = {DN_CLASS_FP4, .global_scales_multiply = true};
    if (!weight_only)
        scheme.rounding = (dn_rounding){.type = DN_ROUND_FP4, .group = NV_GROUP};
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_CODES, "", "U8", DN_ONE_EACH, .field_bits = 4});
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_SCALES, ".weight_scale", "F8_E4M3", {1, NV_GROUP}});
    dn_add_scalar(&scheme, DN_ROLE_GLOBAL_SCALE, ".weight_scale_2", false);
    dn_add_scalar(&scheme, weight_only ? DN_ROLE_UNUSED : DN_ROLE_INPUT_GLOBAL_SCALE,
                  ".input_scale", weight_only);
    return scheme;
}

static void add_exclusions(dn_quantization *quantization)
{
    dn_fields *fields = &quantization->fields;
    const char *key = dn_either_key(fields, "ignore", "exclude_modules");
    json_object *list = dn_field_array(fields, key);
    for (size_t i = 0; i < dn_json_length(list); i++) {
        const char *entry = dn_read_item(fields, key, list, i);
        dn_add_hint(quantization, strpbrk(entry, "*?[") ? DN_MATCH_WILDCARDS : DN_MATCH_PARTS,
                    entry);
    }
}

static const dn_scheme *read_scheme(dn_quantization *quantization)
{
    dn_fields *fields = &quantization->fields;
    dn_field_require(fields, "quant_algo");
    dn_require_one_of(fields, "quant_algo", ALGORITHMS);
    if (dn_field_bool(fields, "pre_quant_scale", false))
        dn_unsupported(fields, "pre_quant_scale", "ModelOpt checkpoints without smoothing");
    const char *algorithm = dn_field_string(fields, "quant_algo", "");
    dn_scheme scheme = dn_is_listed("NVFP4, W4A16_NVFP4", algorithm)
                           ? nvfp4_scheme(fields, dn_is_listed("W4A16_NVFP4", algorithm))
                       : dn_is_listed("FP8_PB_WO", algorithm)
                           ? fp8_block_scheme()
                           : fp8_scheme(!dn_is_listed("FP8", algorithm));
    return dn_keep_both_ways(quantization, &scheme);
}

/* Each quantised module, or all of a layer's experts, is listed with its own settings. */
static void read_mixture(dn_quantization *quantization)
{
    dn_fields *fields = &quantization->fields;
    dn_field_require(fields, "quantized_layers");
    json_object *layers = dn_field_object(fields, "quantized_layers");
    if (!layers)
        return;
    json_object_iter entry;
    json_object_object_foreachC(layers, entry)
    {
        if (!json_object_is_type(entry.val, json_type_object))
            dn_fields_reject(fields, "quantized_layers", "an object of objects", entry.val);
        fields->object = entry.val;
        dn_add_rule(quantization, DN_MATCH_START, entry.key, read_scheme(quantization));
    }
}

void dn_read_modelopt(dn_quantization *quantization)
{
    dn_fields *fields = &quantization->fields;
    json_object *inner = dn_field_object(fields, "quantization");
    if (inner)
        fields->object = inner;
    /* Only the cache may be quantised. Its scales are found among the tensors. */
    const char *cache_key = dn_either_key(fields, "kv_cache_scheme", "kv_cache_quant_algo");
    if (!dn_json_get(fields->object, "quant_algo") && dn_json_get(fields->object, cache_key))
        return;
    add_exclusions(quantization);
    if (dn_is_listed("MIXED_PRECISION", dn_field_string(fields, "quant_algo", "")))
        read_mixture(quantization);
    else
        dn_add_default(quantization, read_scheme(quantization), false);
}
