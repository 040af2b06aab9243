/* AWQ's gemm layout: 4-bit codes and zeros, input-major, with eight rows to a word. */
#include "quant/formats/format.h"

void dn_read_awq(dn_quantization *quantization)
{
    dn_fields *fields = &quantization->fields;
    const char *bits_key = dn_either_key(fields, "bits", "w_bit");
    if (dn_field_integer(fields, bits_key, 4, 1, 64) != 4)
        dn_unsupported(fields, bits_key, "awq with 4 bits");
    if (!dn_field_bool(fields, "zero_point", true))
        dn_unsupported(fields, "zero_point", "awq with zero points");
    dn_require_one_of(fields, "version", "gemm");
    dn_require_one_of(fields, "format", "gemm");
    if (dn_is_listed("llm-awq", dn_field_string(fields, "backend", "")))
        dn_unsupported(fields, "backend", "the gemm layout of autoawq");
    dn_block_shape group = {
        1, dn_read_group_size(fields, dn_either_key(fields, "group_size", "q_group_size"), 128)};

    dn_scheme scheme = {DN_CLASS_INT4, .asymmetric = true};
    dn_layout packed = {DN_ROLE_CODES,
                        ".qweight",
                        "I32",
                        DN_ONE_EACH,
                        .input_major = true,
                        .field_bits = 4,
                        .packs_rows = true,
                        .even_ones_first = true};
    dn_add_layout(&scheme, packed);
    packed.role = DN_ROLE_ZEROS;
    packed.suffix = ".qzeros";
    packed.block = group;
    dn_add_layout(&scheme, packed);
    dn_add_layout(&scheme, (dn_layout){DN_ROLE_SCALES, ".scales", "F16, BF16, F32", group,
                                       .input_major = true});
    dn_add_skip_list(quantization, "modules_to_not_convert");
    dn_add_default(quantization, dn_keep_scheme(quantization, &scheme), false);
}
