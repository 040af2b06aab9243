/* GPTQ: input-major codes with neighbouring columns in a word, and groups that may be scattered. */
#include "quant/formats/format.h"

typedef struct {
    size_t bits, group;
    bool symmetric, activation_order, zeros_less_one;
} settings;

/* What `fields` leaves out stays as in `given`. */
static settings read_settings(dn_fields *fields, settings given)
{
    given.bits = (size_t)dn_field_integer(fields, "bits", (int64_t)given.bits, 1, 64);
    if (given.bits != 4 && given.bits != 8)
        dn_unsupported(fields, "bits", "gptq with 4 or 8 bits");
    given.group = dn_read_group_size(fields, "group_size", given.group);
    given.symmetric = dn_field_bool(fields, "sym", given.symmetric);
    given.activation_order = dn_field_bool(fields, "desc_act", given.activation_order);
    return given;
}

static const dn_scheme *make_scheme(dn_quantization *quantization, settings chosen)
{
    dn_scheme scheme = {chosen.bits == 4 ? DN_CLASS_INT4 : DN_CLASS_INT8,
                        .asymmetric = !chosen.symmetric, .zero_offset = chosen.zeros_less_one};
    dn_block_shape group = {1, chosen.group};
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_CODES, ".qweight", "I32", DN_ONE_EACH,
                                       .input_major = true, .field_bits = chosen.bits});
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_ZEROS, ".qzeros", "I32", group, .input_major = true,
                                       .field_bits = chosen.bits, .packs_rows = true});
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_SCALES, ".scales", "F16, BF16, F32", group,
                                       .input_major = true});
    bool scattered = chosen.activation_order && chosen.group != DN_WHOLE;
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_GROUP_INDEX,
                                       ".g_idx",
                                       "I32",
                                       {DN_WHOLE, 1},
                                       .optional = !scattered,
                                       .input_major = true});
    return dn_keep_scheme(quantization, &scheme);
}

/* Modules outside modules_in_block_to_quantize, a list of lists of path endings, are floats. */
static void read_block_modules(dn_quantization *quantization)
{
    static const char key[] = "modules_in_block_to_quantize";
    dn_fields *fields = &quantization->fields;
    json_object *lists = dn_field_array(fields, key);
    if (!dn_json_length(lists))
        return;
    dn_buffer pattern = {0};
    dn_buffer_append_text(&pattern, "(?!.*(lm_head");
    for (size_t i = 0; i < dn_json_length(lists); i++) {
        json_object *list = json_object_array_get_idx(lists, i);
        /* vLLM also takes a flat list of paths, which says no more than the tensors do. */
        if (!json_object_is_type(list, json_type_array)) {
            dn_buffer_free(&pattern);
            return;
        }
        for (size_t j = 0; j < dn_json_length(list); j++)
            dn_buffer_printf(&pattern, "|\\Q%s\\E", dn_read_item(fields, key, list, j));
    }
    dn_buffer_append_text(&pattern, ")$)");
    if (pattern.failed)
        dn_fields_fail_memory(fields);
    dn_add_hint(quantization, DN_MATCH_REGEX, pattern.data);
    dn_buffer_free(&pattern);
}

/* `dynamic` maps patterns to other settings, or with "-:" to floats. */
static void read_overrides(dn_quantization *quantization, settings usual)
{
    dn_fields *fields = &quantization->fields;
    const json_object *config = fields->object;
    json_object *overrides = dn_field_object(fields, "dynamic");
    if (!overrides)
        return;
    json_object_iter entry;
    json_object_object_foreachC(overrides, entry)
    {
        bool excluded = strncmp(entry.key, "-:", 2) == 0;
        const char *pattern = entry.key + (excluded || strncmp(entry.key, "+:", 2) == 0 ? 2 : 0);
        if (!excluded && !json_object_is_type(entry.val, json_type_object))
            dn_fields_reject(fields, "dynamic", "an object from patterns to settings", overrides);
        fields->object = entry.val;
        dn_add_rule(quantization, DN_MATCH_REGEX, pattern,
                    excluded ? NULL : make_scheme(quantization, read_settings(fields, usual)));
    }
    fields->object = config;
}

void dn_read_gptq(dn_quantization *quantization)
{
    dn_fields *fields = &quantization->fields;
    const char *format_key = dn_either_key(fields, "checkpoint_format", "format");
    dn_require_one_of(fields, format_key, "gptq, gptq_v2");
    if (dn_field_bool(fields, "is_marlin_format", false))
        dn_unsupported(fields, "is_marlin_format", "the layouts gptq and gptq_v2");
    dn_field_require(fields, "bits");
    bool first_version = dn_is_listed("gptq", dn_field_string(fields, format_key, "gptq"));
    settings usual = read_settings(fields, (settings){4, 128, true, false, first_version});
    read_block_modules(quantization);
    read_overrides(quantization, usual);
    dn_add_default(quantization, make_scheme(quantization, usual),
                   dn_field_bool(fields, "lm_head", false));
}
