/* Integer helpers, 16-bit floats and a bit mixer. */
#ifndef DUNLIN_BASE_NUMBERS_H
#define DUNLIN_BASE_NUMBERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A function that CUDA kernels can call too. */
#ifdef __CUDACC__
#define DN_PORTABLE static inline __host__ __device__
#else
#define DN_PORTABLE static inline
#endif

DN_PORTABLE size_t dn_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

DN_PORTABLE size_t dn_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

DN_PORTABLE size_t dn_divide_up(size_t n, size_t divisor)
{
    return (n + divisor - 1) / divisor; // NOLINT(clang-analyzer-core.DivideZero)
}

DN_PORTABLE size_t dn_round_up(size_t n, size_t multiple)
{
    return dn_divide_up(n, multiple) * multiple;
}

/* Saturating arithmetic, for sizes from outside: an overflow then fails the memory check. */
static inline size_t dn_size_product(size_t a, size_t b)
{
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t dn_size_sum(size_t a, size_t b)
{
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

/* A bijection in which every input bit reaches every output bit (SplitMix64's constants). */
DN_PORTABLE uint64_t dn_mix(uint64_t x)
{
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

/* Weights may have the first three types; the one-byte ones are for the KV cache. */
typedef enum { DN_F32, DN_BF16, DN_F16, DN_FP8, DN_I8 } dn_float_type;
#define DN_FLOAT_TYPES (DN_F16 + 1)
#define DN_VALUE_TYPES (DN_I8 + 1)

DN_PORTABLE size_t dn_float_bytes(dn_float_type type)
{
    return type == DN_F32 ? 4 : type < DN_FP8 ? 2 : 1;
}

static inline const char *dn_float_name(dn_float_type type)
{
    static const char *const names[] = {"f32", "bf16", "f16", "fp8", "int8"};
    return names[type];
}

DN_PORTABLE float dn_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

DN_PORTABLE uint32_t dn_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

DN_PORTABLE float dn_from_bf16(uint16_t value)
{
    return dn_float_from_bits((uint32_t)value << 16);
}

/* Rounds to nearest even. */
DN_PORTABLE uint16_t dn_to_bf16(float value)
{
    uint32_t bits = dn_float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return 0x7fc0;
    return (uint16_t)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

DN_PORTABLE float dn_from_f16(uint16_t value)
{
    uint32_t sign = (uint32_t)(value & 0x8000) << 16, rest = value & 0x7fffU;
    uint32_t magnitude = rest >= 0x7c00   ? rest << 13 | 0x7f800000
                         : rest >= 0x0400 ? (rest << 13) + (112U << 23)
                                          : dn_float_bits((float)rest * 0x1p-24F);
    return dn_float_from_bits(sign | magnitude);
}

/* E4M3, whose bits in the right place are the F16 of a 256th of the value. */
DN_PORTABLE float dn_from_fp8(uint8_t value)
{
    if ((value & 0x7f) == 0x7f)
        return dn_float_from_bits(0x7fc00000);
    return dn_from_f16((uint16_t)((value & 0x80) << 8 | (value & 0x7f) << 7)) * 256;
}

/* Rounds to nearest even, and stops at 448. */
DN_PORTABLE uint8_t dn_to_fp8(float value)
{
    uint32_t bits = dn_float_bits(value), sign = bits >> 24 & 0x80, size = bits & 0x7fffffff;
    if (size >= 0x43e00000)
        return (uint8_t)(sign | (size > 0x7f800000 ? 0x7f : 0x7e));
    /* Below 2^-6 the steps are 2^-9, which is the last place of a sum with 2^14. */
    if (size < 0x3c800000)
        return (uint8_t)(sign | (dn_float_bits(dn_float_from_bits(size) + 0x1p14F) & 0xf));
    return (uint8_t)(sign | (((size + 0x7ffff + (size >> 20 & 1)) >> 20) - (120 << 3)));
}

DN_PORTABLE float dn_load_float(const void *values, size_t index, dn_float_type type)
{
    if (type == DN_F32)
        return ((const float *)values)[index];
    if (type == DN_FP8)
        return dn_from_fp8(((const uint8_t *)values)[index]);
    if (type == DN_I8)
        return ((const int8_t *)values)[index];
    uint16_t value = ((const uint16_t *)values)[index];
    return type == DN_BF16 ? dn_from_bf16(value) : dn_from_f16(value);
}

typedef struct {
    size_t first, count;
} dn_range;

static inline bool dn_range_has(dn_range range, size_t index)
{
    return index - range.first < range.count;
}

/* Shares differ by at most one, and the first is never the larger. */
static inline dn_range dn_share(size_t total, size_t parts, size_t index)
{
    size_t first = total * index / parts;
    return (dn_range){first, total * (index + 1) / parts - first};
}

/* A share of a matrix's width. Cuts fall between the formats' groups of scales, if that leaves the
 * largest share within 3% of an even one. */
static inline dn_range dn_share_of_width(size_t width, size_t parts, size_t index)
{
    enum { LARGEST_UNIT = 128, SMALLEST_UNIT = 32 };
    size_t unit = LARGEST_UNIT;
    while (unit > SMALLEST_UNIT &&
           dn_round_up(dn_divide_up(width, parts), unit) * parts > width + width / 32)
        unit /= 2;
    if (width / unit < parts)
        unit = 1;
    dn_range units = dn_share(dn_divide_up(width, unit), parts, index);
    return (dn_range){units.first * unit, dn_min(units.count * unit, width - units.first * unit)};
}

#endif
