/* E4M3 weights with a scale for each tensor, row or block: fp8, which is DeepSeek-V3's own format,
 * and fbgemm_fp8. */
#include "quant/formats/format.h"

#include <float.h>

static const dn_block_shape ROW = {1, DN_WHOLE};

static dn_scheme plain_scheme(void)
{
    dn_scheme scheme = {DN_CLASS_FP8, .rounding.type = DN_ROUND_FP8};
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_CODES, "", "F8_E4M3", DN_ONE_EACH});
    return scheme;
}

/* Despite its name, weight_scale_inv multiplies too. */
static void add_scales(dn_scheme *scheme, const char *dtypes, dn_block_shape block)
{
    bool blocks = block.columns != DN_WHOLE;
    dn_add_layout(scheme,
                  (dn_layout){DN_ROLE_SCALES, blocks ? "_scale_inv" : "_scale", dtypes, block});
    dn_add_layout(scheme,
                  (dn_layout){DN_ROLE_SCALES, blocks ? "_scale" : "_scale_inv", dtypes, block});
}

static void add_rules(dn_quantization *quantization, const dn_scheme *scheme)
{
    dn_add_skip_list(quantization, "ignored_layers");
    dn_add_skip_list(quantization, "modules_to_not_convert");
    dn_add_default(quantization, dn_keep_both_ways(quantization, scheme), false);
}

void dn_read_fp8(dn_quantization *quantization)
{
    dn_fields *fields = &quantization->fields;
    dn_require_one_of(fields, "fmt", "e4m3, float8_e4m3fn");
    dn_require_one_of(fields, "scale_fmt", "float, ue8m0");
    dn_require_one_of(fields, "activation_scheme", "dynamic, static");
    bool ue8m0 = dn_is_listed("ue8m0", dn_field_string(fields, "scale_fmt", ""));
    bool is_static = dn_is_listed("static", dn_field_string(fields, "activation_scheme", ""));
    dn_block_shape block = dn_read_block(fields, "weight_block_size");

    dn_scheme scheme = plain_scheme();
    add_scales(&scheme, ue8m0 ? DN_FLOAT_DTYPES ", F8_E8M0, U8" : DN_FLOAT_DTYPES ", F8_E8M0",
               block);
    if (block.columns == DN_WHOLE) {
        add_scales(&scheme, DN_FLOAT_DTYPES, ROW);
    } else if (!is_static) {
        scheme.rounding.group = block.columns;
        scheme.rounding.least_peak = 1e-4F;
        scheme.rounding.power_of_two = ue8m0;
    }
    dn_tensor_role role = is_static ? DN_ROLE_INPUT_SCALE : DN_ROLE_UNUSED;
    dn_add_scalar(&scheme, role, ".input_scale", !is_static);
    dn_add_scalar(&scheme, role, ".activation_scale", !is_static);
    add_rules(quantization, &scheme);
}

void dn_read_fbgemm_fp8(dn_quantization *quantization)
{
    dn_scheme scheme = plain_scheme();
    scheme.rounding.most_peak =
        (float)dn_field_number(&quantization->fields, "activation_scale_ub", 1200, 0, FLT_MAX);
    add_scales(&scheme, DN_FLOAT_DTYPES, ROW);
    dn_add_scalar(&scheme, DN_ROLE_UNUSED, ".input_scale_ub", true);
    add_rules(quantization, &scheme);
}
