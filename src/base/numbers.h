/* Integer helpers, 16-bit floats and a bit mixer. */
#ifndef DUNLIN_BASE_NUMBERS_H
#define DUNLIN_BASE_NUMBERS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline size_t dn_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t dn_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t dn_divide_up(size_t n, size_t divisor)
{
    return (n + divisor - 1) / divisor; // NOLINT(clang-analyzer-core.DivideZero)
}

static inline size_t dn_round_up(size_t n, size_t multiple)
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
static inline uint64_t dn_mix(uint64_t x)
{
    x += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

typedef enum { DN_F32, DN_BF16, DN_F16, DN_FLOAT_TYPES } dn_float_type;

static inline size_t dn_float_bytes(dn_float_type type)
{
    return type == DN_F32 ? 4 : 2;
}

static inline const char *dn_float_name(dn_float_type type)
{
    return type == DN_F32 ? "f32" : type == DN_BF16 ? "bf16" : "f16";
}

static inline float dn_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t dn_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float dn_from_bf16(uint16_t value)
{
    return dn_float_from_bits((uint32_t)value << 16);
}

/* Rounds to nearest even. */
static inline uint16_t dn_to_bf16(float value)
{
    uint32_t bits = dn_float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return 0x7fc0;
    return (uint16_t)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

static inline float dn_from_f16(uint16_t value)
{
    uint32_t sign = (uint32_t)(value & 0x8000) << 16, rest = value & 0x7fffU;
    uint32_t magnitude = rest >= 0x7c00   ? rest << 13 | 0x7f800000
                         : rest >= 0x0400 ? (rest << 13) + (112U << 23)
                                          : dn_float_bits((float)rest * 0x1p-24F);
    return dn_float_from_bits(sign | magnitude);
}

static inline float dn_load_float(const void *values, size_t index, dn_float_type type)
{
    if (type == DN_F32)
        return ((const float *)values)[index];
    uint16_t value = ((const uint16_t *)values)[index];
    return type == DN_BF16 ? dn_from_bf16(value) : dn_from_f16(value);
}

#endif
