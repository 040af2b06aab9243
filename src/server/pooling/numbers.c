#include "server/pooling/numbers.h"

#include <math.h>
#include <openssl/evp.h>

dn_vector_style dn_vector_style_read(dn_fields *fields)
{
    static const char *const formats[] = {"float", "base64"};
    static const char *const orders[] = {"native", "little", "big"};
    static const char *const types[] = {
        [DN_F32] = "float32", [DN_BF16] = "bfloat16", [DN_F16] = "float16", [DN_FP8] = "fp8_e4m3"};
    dn_vector_style style;
    style.is_base64 = dn_field_choice(fields, "encoding_format", 0, formats, DN_COUNT(formats));
    style.is_big_endian = dn_field_choice(fields, "endianness", 0, orders, DN_COUNT(orders)) == 2;
    style.type = dn_field_choice(fields, "embed_dtype", DN_F32, types, DN_COUNT(types));
    return style;
}

/* printf would take longer than a small model does. Most values are a fraction, whose first nine
 * digits are those of an integer. */
void dn_write_float(dn_buffer *out, float value)
{
    double scaled = fabs((double)value) * 1e9;
    if (scaled >= 1e9 || scaled < 1e3) {
        dn_buffer_printf(out, value == truncf(value) ? "%.1f" : "%.9g", (double)value);
        return;
    }
    char text[24] = "-0.";
    size_t length = 3;
    while (scaled < 1e8) {
        text[length++] = '0';
        scaled *= 10;
    }
    uint32_t digits = (uint32_t)dn_min((size_t)(scaled + 0.5), 999999999);
    for (size_t i = 9; i-- > 0; digits /= 10)
        text[length + i] = (char)('0' + digits % 10);
    dn_buffer_append(out, text + (value > 0), length + 9 - (value > 0));
}

static uint32_t to_f16(float value)
{
    enum { INFINITE = 0x7c00 };
    float size = fabsf(value);
    int exponent = size < 0x1p-14F ? -14 : ilogbf(size);
    /* A mantissa that rounds up carries into the exponent. */
    uint32_t bits = (uint32_t)(exponent + 14) * 1024 + (uint32_t)rintf(ldexpf(size, 10 - exponent));
    return (signbit(value) ? 0x8000U : 0) | (uint32_t)dn_min(bits, INFINITE);
}

static void write_base64(dn_buffer *out, const float *values, size_t count, dn_vector_style style)
{
    enum { PIECE = 384 }; /* values, whose bytes make whole groups of three */
    size_t width = dn_float_bytes(style.type);
    dn_buffer_append_byte(out, '"');
    for (size_t first = 0; first < count; first += PIECE) {
        unsigned char bytes[PIECE * sizeof(float)], text[sizeof bytes / 3 * 4 + 1];
        size_t length = 0;
        for (size_t i = first; i < dn_min(first + PIECE, count); i++) {
            uint32_t bits = style.type == DN_F32    ? dn_float_bits(values[i])
                            : style.type == DN_BF16 ? dn_to_bf16(values[i])
                            : style.type == DN_F16  ? to_f16(values[i])
                                                    : dn_to_fp8(values[i]);
            for (size_t b = 0; b < width; b++)
                bytes[length++] = (uint8_t)(bits >> 8 * (style.is_big_endian ? width - 1 - b : b));
        }
        dn_buffer_append(out, text, (size_t)EVP_EncodeBlock(text, bytes, (int)length));
    }
    dn_buffer_append_byte(out, '"');
}

void dn_write_values(dn_buffer *out, const dunlin_output *output, dn_vector_style style,
                     bool by_token)
{
    if (style.is_base64) {
        write_base64(out, output->values, output->value_count, style);
        return;
    }
    dn_buffer_append_text(out, by_token ? "[[" : "[");
    for (size_t i = 0; i < output->value_count; i++) {
        if (i && i % output->value_width == 0)
            dn_buffer_append_text(out, "],[");
        else if (i)
            dn_buffer_append_byte(out, ',');
        dn_write_float(out, output->values[i]);
    }
    dn_buffer_append_text(out, by_token ? "]]" : "]");
}
