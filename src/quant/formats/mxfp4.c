/* gpt-oss's stacked experts: E2M1 codes, with a power of two for each 32. */
#include "quant/formats/format.h"

void dn_read_mxfp4(dn_quantization *quantization)
{
    dn_scheme scheme = {DN_CLASS_FP4};
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_CODES, "_blocks", "U8", DN_ONE_EACH, .field_bits = 4,
                                       .last_axis = 16});
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_SCALES, "_scales", "U8, F8_E8M0", {1, 32}});
    dn_scheme *kept = dn_keep_scheme(quantization, &scheme);
    if (kept)
        kept->for_input_major = kept;
    dn_add_skip_list(quantization, "modules_to_not_convert");
    dn_add_rule(quantization, DN_MATCH_REGEX, ".*\\.experts\\.(gate_up|down)_proj$", kept);
}
