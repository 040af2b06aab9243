#include "quant/blocks.h"

#include "base/error.h"

#include <string.h>

/* `count` bytes hold as many codes in their low halves, and the next ones in their high halves. */
static inline void split_nibbles(uint8_t *restrict codes, const uint8_t *restrict bytes,
                                 size_t count)
{
    for (size_t i = 0; i < count; i++) {
        codes[i] = bytes[i] & 15;
        codes[count + i] = bytes[i] >> 4;
    }
}

/* 32 bytes hold `bits` bits each for several runs of 32 codes, which go above the codes' `low`. */
static inline void add_fields(uint8_t *restrict codes, const uint8_t *restrict bytes, unsigned bits,
                              unsigned low)
{
    unsigned runs = 8 / bits;
#pragma GCC unroll 8
    for (unsigned run = 0; run < runs; run++)
        for (size_t i = 0; i < 32; i++)
            codes[32 * run + i] |= (uint8_t)((bytes[i] >> run * bits & ((1U << bits) - 1)) << low);
}

static void add_fifth_bits(uint8_t *restrict codes, const uint8_t *restrict bytes)
{
    for (size_t i = 0; i < 4; i++) {
        uint64_t eight, each = bytes[i] * UINT64_C(0x0101010101010101) & 0x8040201008040201;
        memcpy(&eight, codes + 8 * i, sizeof eight);
        eight |= ((each + 0x7f7f7f7f7f7f7f7f) & 0x8080808080808080) >> 3;
        memcpy(codes + 8 * i, &eight, sizeof eight);
    }
}

static void unpack_q8_0(const uint8_t *restrict block, dn_block_values to)
{
    for (size_t i = 0; i < 32; i++)
        to.codes[i] = block[2 + i] ^ 0x80;
}

static void unpack_mxfp4(const uint8_t *restrict block, dn_block_values to)
{
    split_nibbles(to.codes, block + 1, 16);
}

static void unpack_q4_0(const uint8_t *restrict block, dn_block_values to)
{
    split_nibbles(to.codes, block + 2, 16);
}

static void unpack_q4_1(const uint8_t *restrict block, dn_block_values to)
{
    split_nibbles(to.codes, block + 4, 16);
}

static void unpack_q5_0(const uint8_t *restrict block, dn_block_values to)
{
    split_nibbles(to.codes, block + 6, 16);
    add_fifth_bits(to.codes, block + 2);
}

static void unpack_q5_1(const uint8_t *restrict block, dn_block_values to)
{
    unpack_q5_0(block + 2, to);
}

static void unpack_two_bits(uint8_t *restrict codes, const uint8_t *restrict bytes)
{
    memset(codes, 0, DN_SPAN);
    add_fields(codes, bytes, 2, 0);
    add_fields(codes + 128, bytes + 32, 2, 0);
}

static void unpack_q2_k(const uint8_t *restrict block, dn_block_values to)
{
    unpack_two_bits(to.codes, block + 16);
    for (size_t group = 0; group < 16; group++) {
        to.multiples[group] = (int8_t)(block[group] & 15);
        to.minimum_multiples[group] = (int8_t) - (block[group] >> 4);
    }
}

static void unpack_q3_k(const uint8_t *restrict block, dn_block_values to)
{
    const uint8_t *scales = block + 96;
    unpack_two_bits(to.codes, block + 32);
    add_fields(to.codes, block, 1, 2);
    for (size_t group = 0; group < 16; group++) {
        int low = scales[group % 8] >> group / 8 * 4 & 15;
        int high = scales[8 + group % 4] >> group / 4 * 2 & 3;
        to.multiples[group] = (int8_t)((low | high << 4) - 32);
    }
}

/* What Q4_K and Q5_K share: twelve bytes with six bits for each multiple, and the low four bits. */
static void unpack_k_nibbles(const uint8_t *restrict scales, const uint8_t *restrict nibbles,
                             dn_block_values to)
{
    for (size_t i = 0; i < 4; i++) {
        split_nibbles(to.codes + 64 * i, nibbles + 32 * i, 32);
        to.multiples[i] = (int8_t)(scales[i] & 63);
        to.multiples[4 + i] = (int8_t)((scales[8 + i] & 15) | scales[i] >> 6 << 4);
        to.minimum_multiples[i] = (int8_t) - (scales[4 + i] & 63);
        to.minimum_multiples[4 + i] = (int8_t) - (scales[8 + i] >> 4 | scales[4 + i] >> 6 << 4);
    }
}

static void unpack_q4_k(const uint8_t *restrict block, dn_block_values to)
{
    unpack_k_nibbles(block + 4, block + 16, to);
}

static void unpack_q5_k(const uint8_t *restrict block, dn_block_values to)
{
    unpack_k_nibbles(block + 4, block + 48, to);
    add_fields(to.codes, block + 16, 1, 4);
}

static void unpack_q6_k(const uint8_t *restrict block, dn_block_values to)
{
    for (size_t half = 0; half < 2; half++) {
        split_nibbles(to.codes + 128 * half, block + 64 * half, 64);
        add_fields(to.codes + 128 * half, block + 128 + 32 * half, 2, 4);
    }
    memcpy(to.multiples, block + 192, 16);
}

static void unpack_iq4_xs(const uint8_t *restrict block, dn_block_values to)
{
    for (size_t group = 0; group < 8; group++) {
        int low = block[4 + group / 2] >> group % 2 * 4 & 15;
        int high = block[2 + group / 4] >> group % 4 * 2 & 3;
        to.multiples[group] = (int8_t)((low | high << 4) - 32);
        split_nibbles(to.codes + 32 * group, block + 8 + 16 * group, 16);
    }
}

// clang-format off
#define NIBBLES(scales, group) DN_CODES_NIBBLE, scales, group, .table = DN_INT4_TABLE
#define BYTES(scales, group) DN_CODES_BYTE, scales, group
#define IQ4(scales) DN_CODES_NIBBLE, scales, 32, .centre = 128, .bits = 4, \
    .table = {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241}
#define F16 DN_SCALES_F16
#define F32 DN_SCALES_F32

static const dn_block_format FORMATS[] = {
    {"Q8_0", "q8_0", {BYTES(F16, 32), .centre = 128}, unpack_q8_0},
    {"Q4_0", "q4_0", {NIBBLES(F16, 32), .centre = 8}, unpack_q4_0},
    {"Q4_1", "q4_1", {NIBBLES(F16, 32), .bits = 4, .has_minimums = true}, unpack_q4_1},
    {"Q5_0", "q5_0", {BYTES(F16, 32), .bits = 5, .centre = 16}, unpack_q5_0},
    {"Q5_1", "q5_1", {BYTES(F16, 32), .bits = 5, .has_minimums = true}, unpack_q5_1},
    {"Q2_K", "q2_k", {NIBBLES(F32, 16), .bits = 2, .has_minimums = true, .has_spans = true}, unpack_q2_k, 80},
    {"Q3_K", "q3_k", {NIBBLES(F32, 16), .bits = 3, .centre = 4, .has_spans = true}, unpack_q3_k, 108},
    {"Q4_K", "q4_k", {NIBBLES(F32, 32), .bits = 4, .has_minimums = true, .has_spans = true}, unpack_q4_k},
    {"Q5_K", "q5_k", {BYTES(F32, 32), .bits = 5, .has_minimums = true, .has_spans = true}, unpack_q5_k},
    {"Q6_K", "q6_k", {BYTES(F32, 16), .bits = 6, .centre = 32, .has_spans = true}, unpack_q6_k, 208},
    {"IQ4_NL", "iq4_nl", {IQ4(F16)}, unpack_q4_0},
    {"IQ4_XS", "iq4_xs", {IQ4(F32), .has_spans = true}, unpack_iq4_xs},
    {"MXFP4", "fp4", {DN_CODES_NIBBLE, DN_SCALES_E8M0, 32, .centre = 12, .table = DN_FP4_TABLE}, unpack_mxfp4, .factor = 0.5F},
};
// clang-format on

const dn_block_format *dn_block_format_named(const char *name)
{
    for (size_t i = 0; name && i < DN_COUNT(FORMATS); i++)
        if (strcmp(FORMATS[i].name, name) == 0)
            return &FORMATS[i];
    return NULL;
}
