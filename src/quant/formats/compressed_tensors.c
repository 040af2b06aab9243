/* compressed-tensors, which llmcompressor writes: groups of modules, each with its own description
 * of weights and activations. */
#include "quant/formats/format.h"

#include <stdlib.h>

#define PLAIN_FORMATS "int-quantized, float-quantized, naive-quantized"
#define FP4_FORMATS "mxfp4-pack-quantized, nvfp4-pack-quantized"
#define FORMATS PLAIN_FORMATS ", pack-quantized, " FP4_FORMATS ", mixed-precision, dense"
#define SCALE_DTYPES "BF16, F16, F32"

enum { MX_GROUP = 32, NV_GROUP = 16 };

/* The members of `weights` or `input_activations`. */
typedef struct {
    size_t bits;
    bool is_float, symmetric, dynamic;
    bool global_scale; /* NVFP4's two levels */
    dn_block_shape block;
} numbers;

static dn_block_shape read_strategy(dn_fields *fields)
{
    dn_require_one_of(fields, "strategy", "tensor, channel, token, group, tensor_group, block");
    size_t group = dn_read_group_size(fields, "group_size", 0);
    const char *strategy = dn_field_string(fields, "strategy", group ? "group" : "tensor");
    if (dn_is_listed("channel, token", strategy))
        return (dn_block_shape){1, DN_WHOLE};
    if (dn_is_listed("block", strategy) && dn_field_require(fields, "block_structure"))
        return dn_read_block(fields, "block_structure");
    if (dn_is_listed("group, tensor_group", strategy) && dn_field_require(fields, "group_size"))
        return (dn_block_shape){1, group};
    return DN_ONE_FOR_ALL;
}

static numbers read_numbers(dn_fields *fields)
{
    dn_require_one_of(fields, "type", "int, float");
    numbers read = {
        .bits = (size_t)dn_field_integer(fields, "num_bits", 8, 1, 64),
        .is_float = dn_is_listed("float", dn_field_string(fields, "type", "int")),
        .symmetric = dn_field_bool(fields, "symmetric", true),
        .global_scale = dn_is_listed("tensor_group", dn_field_string(fields, "strategy", "")),
        .block = read_strategy(fields),
    };
    const char *dynamic = dn_json_text(fields->object, "dynamic");
    read.dynamic =
        (dynamic && strcmp(dynamic, "local") == 0) || dn_field_bool(fields, "dynamic", false);
    bool fp4 = read.is_float && read.bits == 4;
    if (read.bits != 4 && read.bits != 8)
        dn_unsupported(fields, "num_bits", "compressed-tensors with 4 or 8 bits");
    if (read.is_float && !read.symmetric)
        dn_unsupported(fields, "symmetric", "zero points only with integers");
    if (read.global_scale && !fp4)
        dn_unsupported(fields, "strategy", "tensor_group only with 4-bit floats");
    if (fp4 && read.block.columns != (read.global_scale ? NV_GROUP : MX_GROUP))
        dn_unsupported(fields, "group_size", "4-bit floats as MXFP4 (32) or NVFP4 (16)");
    return read;
}

static void add_fp4_weights(dn_scheme *scheme, numbers weights)
{
    scheme->weight_class = DN_CLASS_FP4;
    dn_add_layout(scheme,
                  (dn_layout){DN_ROLE_CODES, "_packed", "U8", DN_ONE_EACH, .field_bits = 4});
    dn_add_layout(scheme,
                  (dn_layout){DN_ROLE_SCALES, "_scale",
                              weights.global_scale ? "F8_E4M3" : "U8, F8_E8M0", weights.block});
    if (weights.global_scale)
        dn_add_scalar(scheme, DN_ROLE_GLOBAL_SCALE, "_global_scale", false);
}

/* Packed fields are offset binary, which is what the kernels take; plain ones are signed bytes. */
static void add_scaled_weights(dn_scheme *scheme, numbers weights, bool packed)
{
    const char *plain = weights.is_float ? "F8_E4M3" : "I8";
    scheme->weight_class = weights.is_float              ? DN_CLASS_FP8
                           : packed && weights.bits == 4 ? DN_CLASS_INT4
                                                         : DN_CLASS_INT8;
    scheme->asymmetric = !weights.symmetric;
    dn_add_layout(scheme, packed ? (dn_layout){DN_ROLE_CODES, "_packed", "I32", DN_ONE_EACH,
                                               .field_bits = weights.bits}
                                 : (dn_layout){DN_ROLE_CODES, "", plain, DN_ONE_EACH});
    dn_add_layout(scheme, (dn_layout){DN_ROLE_SCALES, "_scale", SCALE_DTYPES, weights.block});
    if (packed)
        dn_add_layout(scheme, (dn_layout){DN_ROLE_ZEROS, "_zero_point", "I32", weights.block,
                                          weights.symmetric, .field_bits = weights.bits,
                                          .packs_rows = true});
    dn_add_layout(
        scheme, (dn_layout){DN_ROLE_ZEROS, "_zero_point", plain, weights.block, weights.symmetric});
}

static bool groups_are_scattered(const dn_fields *fields)
{
    json_object *order = dn_json_get(fields->object, "actorder");
    return order && dn_is_listed("group, dynamic, true", json_object_get_string(order));
}

/* The formats that can hold such weights. */
static const char *formats_for(numbers weights)
{
    if (!weights.is_float)
        return "pack-quantized, int-quantized, naive-quantized";
    return weights.bits == 8      ? "float-quantized, naive-quantized"
           : weights.global_scale ? "nvfp4-pack-quantized"
                                  : "mxfp4-pack-quantized";
}

static void read_weights(dn_fields *fields, dn_scheme *scheme, const char *format, bool weight_only)
{
    numbers weights = read_numbers(fields);
    if (weights.dynamic)
        dn_unsupported(fields, "dynamic", "weights with stored scales");
    /* Without a format of its own, a group has the one that the library picks for it. */
    bool implied = dn_is_listed("mixed-precision", format);
    if (!implied && !dn_is_listed(formats_for(weights), format))
        dn_fields_fail(fields, "format", "format is %s, but %zu-bit %s weights are stored as %s",
                       format, weights.bits, weights.is_float ? "float" : "int",
                       formats_for(weights));
    bool packed =
        implied ? !weights.is_float && weight_only : dn_is_listed("pack-quantized", format);
    if (weights.is_float && weights.bits == 4)
        add_fp4_weights(scheme, weights);
    else
        add_scaled_weights(scheme, weights, packed);
    dn_add_layout(scheme, (dn_layout){DN_ROLE_SHAPE, "_shape", "I64, I32", DN_ONE_FOR_ALL, true});
    dn_add_layout(scheme, (dn_layout){DN_ROLE_GROUP_INDEX,
                                      "_g_idx",
                                      "I32",
                                      {DN_WHOLE, 1},
                                      .optional = !groups_are_scattered(fields),
                                      .input_major = true});
}

static void read_activations(dn_fields *fields, dn_scheme *scheme)
{
    numbers input = read_numbers(fields);
    if (!input.is_float && input.bits != 8)
        dn_unsupported(fields, "num_bits", "integer input_activations of 8 bits");
    if (!input.dynamic && input.block.rows != DN_WHOLE)
        dn_unsupported(fields, "strategy", "static input_activations with one scale a tensor");
    bool fp4 = input.bits == 4;
    /* A dynamic scale for a whole tensor would depend on the batch, so it is one for each token. */
    scheme->rounding = (dn_rounding){
        .type = !input.is_float ? DN_ROUND_INT8
                : fp4           ? DN_ROUND_FP4
                                : DN_ROUND_FP8,
        .group = input.block.columns == DN_WHOLE ? 0 : input.block.columns,
        .asymmetric = !input.symmetric,
        .power_of_two = fp4 && !input.global_scale,
    };
    if (input.global_scale)
        dn_add_scalar(scheme, DN_ROLE_INPUT_GLOBAL_SCALE, ".input_global_scale", false);
    if (input.dynamic)
        return;
    dn_add_scalar(scheme, DN_ROLE_INPUT_SCALE, ".input_scale", false);
    dn_add_layout(scheme, (dn_layout){DN_ROLE_INPUT_ZERO, ".input_zero_point", "I8, I32, F8_E4M3",
                                      DN_ONE_FOR_ALL, input.symmetric});
}

/* The scheme of the group that `fields` reads, or NULL if its weights are floats. */
static const dn_scheme *read_group(dn_quantization *quantization, const char *usual_format)
{
    dn_fields *fields = &quantization->fields;
    dn_require_one_of(fields, "format", FORMATS);
    const char *format = dn_field_string(fields, "format", usual_format);
    json_object *weights = dn_field_object(fields, "weights");
    json_object *input = dn_field_object(fields, "input_activations");
    if (!weights || dn_is_listed("dense", format)) {
        quantization->has_spare_scales = true;
        return NULL;
    }
    if (dn_field_object(fields, "output_activations"))
        dn_unsupported(fields, "output_activations", "quantised weights and input_activations");
    dn_scheme scheme = {0};
    fields->object = weights;
    read_weights(fields, &scheme, format, !input);
    fields->object = input;
    if (input)
        read_activations(fields, &scheme);
    return dn_keep_scheme(quantization, &scheme);
}

typedef struct {
    dn_match match;
    const char *text;
    const dn_scheme *scheme;
    size_t place;
} target;

typedef struct {
    target *items;
    size_t count, capacity;
} targets;

static void collect(dn_fields *fields, const char *key, const dn_scheme *scheme, targets *found)
{
    json_object *list = dn_field_array(fields, key);
    for (size_t i = 0; i < dn_json_length(list) && fields->status == DUNLIN_OK; i++) {
        target next = {DN_MATCH_PATH, dn_read_item(fields, key, list, i), scheme, found->count};
        if (strncmp(next.text, "re:", 3) == 0) {
            next.match = DN_MATCH_REGEX;
            next.text += 3;
        } else if (strcmp(next.text, "Linear") == 0 || strcmp(next.text, "Embedding") == 0) {
            next.match = DN_MATCH_CLASS;
        }
        if (dn_reserve(&found->items, &found->capacity, found->count + 1, sizeof next))
            found->items[found->count++] = next;
        else
            dn_fields_fail_memory(fields);
    }
}

/* The library's order: paths, then patterns by the alphabet, then classes. The last group to name
 * a target has it. */
static int compare_targets(const void *first, const void *second)
{
    const target *a = first, *b = second;
    int order = a->match != b->match ? (int)a->match - (int)b->match : strcmp(a->text, b->text);
    return order ? order : (a->place < b->place) - (a->place > b->place);
}

static void add_targets(dn_quantization *quantization, targets *found)
{
    if (found->count)
        qsort(found->items, found->count, sizeof *found->items, compare_targets);
    for (const target *item = found->items; found->count; found->count--, item++)
        dn_add_rule(quantization, item->match, item->text, item->scheme);
}

static void refuse_other_compression(dn_fields *fields)
{
    const json_object *config = fields->object;
    json_object *transforms = dn_field_object(fields, "transform_config");
    json_object *groups = dn_json_get(transforms, "config_groups");
    if (groups &&
        !(json_object_is_type(groups, json_type_object) && !json_object_object_length(groups)))
        dn_unsupported(fields, "transform_config", "checkpoints without rotations");
    fields->object = dn_field_object(fields, "sparsity_config");
    if (fields->object && !dn_is_listed("dense", dn_field_string(fields, "format", "dense")))
        dn_unsupported(fields, "format", "a sparsity_config only with the format dense");
    fields->object = config;
}

void dn_read_compressed_tensors(dn_quantization *quantization)
{
    dn_fields *fields = &quantization->fields;
    refuse_other_compression(fields);
    json_object *groups = dn_field_object(fields, "config_groups");
    if (!groups || !json_object_object_length(groups))
        return;
    dn_require_one_of(fields, "format", FORMATS);
    const char *format = dn_field_string(fields, "format", "mixed-precision");
    quantization->has_spare_scales =
        !dn_is_listed("compressed", dn_field_string(fields, "quantization_status", "compressed"));

    targets found = {0};
    collect(fields, "ignore", NULL, &found);
    add_targets(quantization, &found);
    json_object_iter group;
    json_object_object_foreachC(groups, group)
    {
        if (!json_object_is_type(group.val, json_type_object))
            dn_fields_reject(fields, "config_groups", "an object of objects", groups);
        fields->object = group.val;
        const dn_scheme *scheme = read_group(quantization, format);
        fields->object = group.val;
        dn_field_require(fields, "targets");
        collect(fields, "targets", scheme, &found);
    }
    add_targets(quantization, &found);
    free(found.items);
}
