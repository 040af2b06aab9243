#include "quant/reading/dummy.h"

#include <math.h>

/* Of weights that keep the size of what they multiply. */
static int exponent_for(size_t inputs)
{
    return -1 - ilogb((double)inputs) / 2;
}

/* Random mantissas under one exponent, and with `has_signs` random signs. */
static void make_floats(uint64_t seed, dn_float_type type, int exponent, bool has_signs,
                        size_t first, size_t count, void *out)
{
    bool half = type == DN_F16;
    uint32_t random_bits = (has_signs ? 0x8000 : 0) | (half ? 0x3ff : 0x7f);
    uint32_t fixed_bits = half ? (uint32_t)(15 + exponent) << 10 : (uint32_t)(127 + exponent) << 7;
    uint64_t random = 0;
    for (size_t i = 0; i < count; i++, random >>= 16) {
        size_t index = first + i;
        if (i == 0 || index % 4 == 0)
            random = dn_mix(seed + index / 4) >> (index % 4 * 16);
        uint16_t value = (uint16_t)((random & random_bits) | fixed_bits);
        if (type == DN_F32)
            ((float *)out)[i] = dn_from_bf16(value);
        else
            ((uint16_t *)out)[i] = value;
    }
}

void dn_dummy_weights(const dn_weight_source *source, size_t first, size_t count, void *out)
{
    dn_shape shape = dn_float_shape(source);
    int exponent = source->use == DN_USE_NORM   ? -1
                   : source->use == DN_USE_BIAS ? -6
                                                : exponent_for(shape.sizes[shape.axes - 1]);
    make_floats(source->seed, source->type, exponent, source->use != DN_USE_NORM, first, count,
                out);
}

/* FP8 codes stay from 0.5 to 2, so none is NaN. */
static void make_codes(bool fp8, uint64_t seed, size_t offset, size_t bytes, uint8_t *out)
{
    uint64_t random_bits = fp8 ? 0x8f8f8f8f8f8f8f8f : UINT64_MAX;
    uint64_t fixed_bits = fp8 ? 0x3030303030303030 : 0;
    for (size_t done = 0; done < bytes;) {
        size_t skipped = (offset + done) % 8, count = dn_min(8 - skipped, bytes - done);
        uint64_t word = (dn_mix(seed + (offset + done) / 8) & random_bits) | fixed_bits;
        if (count == 8)
            memcpy(out + done, &word, 8);
        else
            memcpy(out + done, (const uint8_t *)&word + skipped, count);
        done += count;
    }
}

static void make_scales(const dn_stored *stored, uint64_t seed, size_t offset, size_t bytes,
                        uint8_t *out)
{
    static const int code_exponents[DN_CLASSES] = {
        [DN_CLASS_FP8] = 0, [DN_CLASS_INT8] = 6, [DN_CLASS_INT4] = 2, [DN_CLASS_FP4] = 2};
    int exponent = exponent_for(stored->site.columns) -
                   code_exponents[stored->scheme->weight_class] - ilogbf(stored->factor);
    dn_scales type = stored->scale_type;
    if (type == DN_SCALES_E8M0) {
        memset(out, 127 + exponent, bytes);
    } else if (type == DN_SCALES_E4M3) {
        memset(out, dn_to_fp8(ldexpf(1, exponent)), bytes);
    } else {
        dn_float_type floats = type == DN_SCALES_F32   ? DN_F32
                               : type == DN_SCALES_F16 ? DN_F16
                                                       : DN_BF16;
        size_t size = dn_float_bytes(floats);
        /* F16 has no normal numbers below 2^-14. */
        make_floats(~seed, floats, exponent < -14 ? -14 : exponent, false, offset / size,
                    bytes / size, out);
    }
}

/* Every zero is the middle code. */
static int zeros_byte(const dn_stored *stored)
{
    int field = stored->coding.centre - stored->scheme->zero_offset;
    if (stored->grids[DN_ROLE_ZEROS].is_signed)
        return 0;
    return stored->coding.codes == DN_CODES_NIBBLE ? field * 0x11 : field;
}

void dn_dummy_bytes(const dn_stored *stored, dn_tensor_role role, uint64_t seed, size_t offset,
                    size_t bytes, uint8_t *out)
{
    if (role == DN_ROLE_CODES)
        make_codes(stored->coding.codes == DN_CODES_FP8, seed, offset, bytes, out);
    else if (role == DN_ROLE_SCALES)
        make_scales(stored, seed, offset, bytes, out);
    else
        memset(out, zeros_byte(stored), bytes);
}
