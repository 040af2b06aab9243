/* The instructions of a whole warp, and those on pairs of 16-bit floats. Fragments are laid out as
 * in the PTX manual's "Matrix Fragments for mma.m16n8k16" and "mma.m16n8k32". */
#include "emulator/accesses.h"
#include "emulator/grid.h"

#include <math.h>

#if defined(__x86_64__)
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif
#define INLINE static inline __attribute__((always_inline))

typedef float row_of_8 __attribute__((vector_size(32)));

static void shuffle(emu_thread *lanes)
{
    for (unsigned lane = 0; lane < EMU_LANES; lane++)
        lanes[lane].c = lanes[lanes[lane].a[2] % EMU_LANES].a;
}

uint64_t emu_shuffle(uint64_t value, unsigned from_lane, int line)
{
    emu_thread *self = emu_grid.thread;
    self->a = (emu_words){value, value >> 32, from_lane};
    emu_meet(shuffle, line);
    return (uint64_t)self->c[1] << 32 | self->c[0];
}

static void ballot(emu_thread *lanes)
{
    uint32_t votes = 0;
    for (unsigned lane = 0; lane < EMU_LANES; lane++)
        votes |= lanes[lane].a[0] << lane;
    for (unsigned lane = 0; lane < EMU_LANES; lane++)
        lanes[lane].c[0] = votes;
}

uint32_t emu_ballot(bool vote, int line)
{
    emu_grid.thread->a[0] = vote;
    emu_meet(ballot, line);
    return emu_grid.thread->c[0];
}

INLINE uint32_t half_of(uint32_t pair, unsigned half)
{
    return pair >> 16 * half & 0xffff;
}

/* Lane 8m + r holds row r of matrix m. */
static void spread_rows(emu_thread *lanes)
{
    for (unsigned lane = 0; lane < EMU_LANES; lane++)
        for (unsigned m = 0; m < 4; m++)
            lanes[lane].c[m] = lanes[8 * m + lane / 4].a[lane % 4];
}

static void spread_columns(emu_thread *lanes)
{
    for (unsigned lane = 0; lane < EMU_LANES; lane++)
        for (unsigned m = 0, column = lane / 4; m < 4; m++) {
            const emu_thread *rows = &lanes[8 * m + 2 * (lane % 4)];
            lanes[lane].c[m] = half_of(rows[0].a[column / 2], column % 2) |
                               half_of(rows[1].a[column / 2], column % 2) << 16;
        }
}

emu_words emu_load_matrices(const void *row, int count, bool transposed, int line)
{
    emu_thread *self = emu_grid.thread;
    if (self->index % EMU_LANES < 8U * count) {
        emu_grid.caller = __builtin_return_address(0);
        emu_check_matrix_row(row);
        self->a = *(const emu_words *)row;
    }
    emu_meet(transposed ? spread_columns : spread_rows, line);
    return self->c;
}

static void transpose(emu_thread *lanes)
{
    for (unsigned lane = 0; lane < EMU_LANES; lane++) {
        unsigned column = lane / 4;
        const emu_thread *holder = &lanes[8 * (lane % 4) + column / 2];
        lanes[lane].c[0] = half_of(holder[0].a[0], column % 2) | half_of(holder[4].a[0], column % 2)
                                                                     << 16;
    }
}

uint32_t emu_transpose_matrix(uint32_t pair, int line)
{
    emu_grid.thread->a[0] = pair;
    emu_meet(transpose, line);
    return emu_grid.thread->c[0];
}

INLINE float element(emu_operand_type type, uint32_t word, unsigned index)
{
    return type == EMU_INT8   ? (float)(int8_t)(word >> 8 * index)
           : type == EMU_BF16 ? dn_from_bf16(half_of(word, index))
                              : dn_from_f16(half_of(word, index));
}

/* A card rounds its sum in a way that is not published. Here the products are added first, so that
 * sums that are grouped differently differ here too. Those of bytes are exact in a float. */
INLINE void multiply(emu_thread *lanes, emu_operand_type type)
{
    const unsigned in_word = type == EMU_INT8 ? 4 : 2, half_depth = 4 * in_word;
    float a[16][32];
    row_of_8 b[32], sums[16];
    for (unsigned lane = 0; lane < EMU_LANES; lane++)
        for (unsigned i = 0; i < in_word; i++) {
            unsigned group = lane / 4, depth = lane % 4 * in_word + i;
            for (unsigned r = 0; r < 4; r++)
                a[group + 8 * (r % 2)][depth + half_depth * (r / 2)] =
                    element(type, lanes[lane].a[r], i);
            for (unsigned r = 0; r < 2; r++)
                b[depth + half_depth * r][group] = element(type, lanes[lane].b[r], i);
        }
    for (unsigned row = 0; row < 16; row++) {
        row_of_8 sum = {0};
        for (unsigned depth = 0; depth < 2 * half_depth; depth++)
            sum += a[row][depth] * b[depth];
        sums[row] = sum;
    }
    for (unsigned lane = 0; lane < EMU_LANES; lane++)
        for (unsigned r = 0; r < 4; r++) {
            float sum = sums[lane / 4 + 8 * (r / 2)][2 * (lane % 4) + r % 2];
            uint32_t old = lanes[lane].c[r];
            lanes[lane].c[r] = type == EMU_INT8 ? old + (uint32_t)(int32_t)sum
                                                : dn_float_bits(dn_float_from_bits(old) + sum);
        }
}

VECTORIZED static void multiply_bf16(emu_thread *lanes)
{
    multiply(lanes, EMU_BF16);
}

VECTORIZED static void multiply_f16(emu_thread *lanes)
{
    multiply(lanes, EMU_F16);
}

VECTORIZED static void multiply_int8(emu_thread *lanes)
{
    multiply(lanes, EMU_INT8);
}

emu_words emu_mma(emu_operand_type type, emu_words c, emu_words a, uint32_t b0, uint32_t b1,
                  int line)
{
    emu_thread *self = emu_grid.thread;
    self->c = c;
    self->a = a;
    self->b = emu_grid.is_made_wrong ? (emu_words){b1, b0} : (emu_words){b0, b1};
    emu_meet(type == EMU_BF16  ? multiply_bf16
             : type == EMU_F16 ? multiply_f16
                               : multiply_int8,
             line);
    return self->c;
}

static uint32_t to_f16(float value)
{
    uint32_t sign = dn_float_bits(value) >> 16 & 0x8000, size = dn_float_bits(fabsf(value));
    if (fabsf(value) >= 65520)
        return sign | 0x7c00;
    /* Below 2^-14 the steps are 2^-24, which is the last place of a sum with a half. */
    if (fabsf(value) < 0x1p-14F)
        return sign | (dn_float_bits(fabsf(value) + 0.5F) & 0x7ff);
    return sign | (((size + 0xfff + (size >> 13 & 1)) >> 13) - (112 << 10));
}

static uint32_t narrow(emu_operand_type type, float value)
{
    return isnan(value) ? 0x7fff : type == EMU_BF16 ? dn_to_bf16(value) : to_f16(value);
}

uint32_t emu_pack_pair(emu_operand_type type, float low, float high)
{
    return narrow(type, low) | narrow(type, high) << 16;
}

/* Rounded to odd, so that narrowing it is the only rounding that shows. */
static float fused(float a, float b, float c)
{
    double exact = (double)a * b + c;
    float nearest = (float)exact;
    uint32_t bits = dn_float_bits(nearest);
    if (nearest == exact || !isfinite(nearest) || bits % 2)
        return nearest;
    return dn_float_from_bits(fabs(exact) > fabsf(nearest) ? bits + 1 : bits - 1);
}

uint32_t emu_fma_pair(emu_operand_type type, uint32_t a, uint32_t b, uint32_t c)
{
    return emu_pack_pair(type, fused(element(type, a, 0), element(type, b, 0), element(type, c, 0)),
                         fused(element(type, a, 1), element(type, b, 1), element(type, c, 1)));
}
