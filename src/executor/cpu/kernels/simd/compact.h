/* Making compact panels, and their products with float activations. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_COMPACT_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_COMPACT_H

#include "executor/cpu/kernels/simd/multiply.h"

enum { PLAIN_PAIR_BYTES = 4 * PANEL_ROWS, COMPACT_PAIR_BYTES = DN_COMPACT_PAIR_BYTES * PANEL_ROWS };

typedef uint16_t bf16_pairs __attribute__((vector_size(sizeof(ivec))));
typedef uint8_t half_of_bytes __attribute__((vector_size(sizeof(ivec) / 2)));

static uint32_t compact(char *out, const char *block, uint8_t least_high)
{
    uint32_t escaped = 0;
    for (size_t pair = 0; pair < DN_BLOCK / 2; pair++, out += COMPACT_PAIR_BYTES) {
        bf16_pairs low[2], code[2], outside = {0};
        DN_UNROLL
        for (size_t half = 0; half < 2; half++) {
            bf16_pairs bits =
                (bf16_pairs)ivec_load(block + pair * PLAIN_PAIR_BYTES + half * sizeof(ivec));
            bf16_pairs step = (bits >> 8 & 0x7f) - least_high, inside = (bf16_pairs)(step < 8);
            low[half] = bits & 0xff & inside;
            code[half] = (step | (bits >> 12 & 8)) & inside;
            outside |= ~inside;
        }
        half_of_bytes nibbles[2];
        ivec_store(nibbles, ivec_narrow((ivec)code[0], (ivec)code[1]));
        nibbles[0] |= nibbles[1] << 4;
        ivec_store(out, ivec_narrow((ivec)low[0], (ivec)low[1]));
        memcpy(out + sizeof(ivec), nibbles, sizeof nibbles[0]);
        uint64_t words[sizeof outside / sizeof(uint64_t)], any = 0;
        memcpy(words, &outside, sizeof words);
        DN_UNROLL
        for (size_t i = 0; i < DN_COUNT(words); i++)
            any |= words[i];
        escaped |= (uint32_t)(any != 0) << pair;
    }
    return escaped;
}

static void unpack_compact(void *plain, dn_float_type type, const char *panel,
                           const uint8_t *high_bytes, size_t blocks)
{
    float *out = plain;
    for (size_t pair = 0; pair < blocks * DN_BLOCK / 2; pair++, panel += COMPACT_PAIR_BYTES) {
        ivec pairs[2] = {load_compact(panel, high_bytes, 0), load_compact(panel, high_bytes, 1)};
        if (type == DN_BF16) {
            ivec_store(out + 2 * pair * LANES, pairs[0]);
            ivec_store(out + (2 * pair + 1) * LANES, pairs[1]);
            continue;
        }
        DN_UNROLL
        for (size_t i = 0; i < 4; i++)
            vec_store(out + (4 * pair + i) * LANES, widen_pairs(pairs[i % 2], i / 2));
    }
}

static void multiply_compact(const dn_tile *tile)
{
    multiply_tile(tile, (tile_form){DN_BF16, true, sizeof(float)});
}

static void add_compact(dn_kernels *kernels)
{
    kernels->compact = compact;
    kernels->unpack_compact = unpack_compact;
    kernels->multiply_compact = multiply_compact;
}

#endif
