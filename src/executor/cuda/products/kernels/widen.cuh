/* Turns packed values into BF16 fragments. pack.c lays the bits out for this.
 *
 * A byte in the low bits of a BF16 number is that many times 2^-133, and a small float's bits in
 * their places are a power of two times its value. So a mask and one fma widen a pair. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_WIDEN_CUH
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_WIDEN_CUH

#include "executor/cuda/device/device.cuh"
#include "executor/cuda/products/matrix.h"

template <int packing> struct dn_format {
    static constexpr dn_packing PACKING = static_cast<dn_packing>(packing);
    static constexpr int BITS = DN_PACKINGS[packing].bits;
    static constexpr int SLAB_COLUMNS = DN_PACKINGS[packing].slab_columns;
    static constexpr int SLAB_BYTES = DN_STRIP_ROWS * SLAB_COLUMNS * BITS / 8;
    static constexpr int SCALE_BYTES = DN_PACKINGS[packing].scale_bytes;
    static constexpr int SCALE_COLUMNS = DN_PACKINGS[packing].scale_columns;
    static constexpr int SLAB_SCALE_BYTES =
        SLAB_COLUMNS / SCALE_COLUMNS * DN_STRIP_ROWS * SCALE_BYTES;
    static constexpr bool SCALES_SUMS = SCALE_BYTES == 4;
    static constexpr bool IS_FP8 = packing == DN_PACKED_FP8 || packing == DN_PACKED_FINE_FP8;

    /* Columns are widened and multiplied two steps at a time, in a *run*. */
    static constexpr int RUN_STEPS = 2, RUN_COLUMNS = RUN_STEPS * DN_STEP_COLUMNS;
    static constexpr int RUNS = SLAB_COLUMNS / RUN_COLUMNS;
    static constexpr int TERMS = packing == DN_PACKED_F16 ? 2 : 1; /* fragments of a step */
    /* A load of 16 bytes may hold two runs. */
    static constexpr int STEP_WORDS = BITS / 4;
    static constexpr int WORDS = RUN_STEPS * STEP_WORDS < 4 ? 4 : RUN_STEPS * STEP_WORDS;
};

/* What widening needs of a matrix. */
struct dn_widening {
    uint32_t scale_shift, levels[4], minus_centre;
};

constexpr uint32_t DN_PAIR = 0x00010001;

DN_DEVICE uint32_t dn_power_pair(int exponent)
{
    return DN_PAIR * ((exponent + 127) << 7);
}

/* -zero / DN_INTEGER_DIVISOR, twice, for the zero in the lowest byte. */
DN_DEVICE uint32_t dn_zero_offset(uint32_t word)
{
    return dn_fma_bf16x2(dn_permute_bytes(word, 0, 0x4040), dn_power_pair(127) | DN_PAIR << 15, 0);
}

DN_DEVICE dn_widening dn_widening_of(const dn_cuda_matrix &matrix)
{
    return {matrix.scale_shift,
            {matrix.levels[0], matrix.levels[1], matrix.levels[2], matrix.levels[3]},
            DN_PAIR * (0x8000 | matrix.centre)};
}

/* The first eight bits of each significand, and the other three. */
DN_DEVICE void dn_split_f16(uint32_t pair, uint32_t &high, uint32_t &low)
{
    float first = dn_widen_f16(static_cast<uint16_t>(pair));
    float second = dn_widen_f16(static_cast<uint16_t>(pair >> 16));
    high = dn_permute_bytes(__float_as_uint(first), __float_as_uint(second), 0x7632);
    low = dn_permute_bytes(__float_as_uint(first - dn_low_bf16(high)),
                           __float_as_uint(second - dn_high_bf16(high)), 0x7632);
}

/* Below, even registers of a fragment belong to the lane's first row and odd ones to its second. */

DN_DEVICE void dn_widen_fp8(const uint32_t *words, uint32_t (&out)[4])
{
    DN_UNROLL
    for (int i = 0; i < 2; i++) {
        uint32_t word = words[i];
        uint32_t rest = dn_and_or(word << 4, DN_PAIR * 0x80f0, word >> 4 & DN_PAIR * 0x0700);
        out[2 * i] = dn_fma_bf16x2(word & DN_PAIR * 0x87f0, dn_power_pair(120), 0);
        out[2 * i + 1] = dn_fma_bf16x2(rest, dn_power_pair(120), 0);
    }
}

/* byte * 2^-133 * factor + offset, with a factor and an offset for each row. */
DN_DEVICE void dn_widen_bytes(uint32_t word, const uint32_t (&factors)[2],
                              const uint32_t (&offsets)[2], uint32_t *out)
{
    out[0] = dn_fma_bf16x2(word & DN_PAIR * 0xff, factors[0], offsets[0]);
    out[1] = dn_fma_bf16x2(dn_permute_bytes(word, 0, 0x4341), factors[1], offsets[1]);
}

DN_DEVICE void dn_widen_nibbles(uint32_t word, const uint32_t (&offsets)[2], uint32_t (&out)[4])
{
    DN_UNROLL
    for (int i = 0; i < 2; i++) {
        uint32_t bytes = word >> 8 * i;
        out[2 * i] = dn_fma_bf16x2(bytes & DN_PAIR * 0x0f, dn_power_pair(127), offsets[0]);
        out[2 * i + 1] = dn_fma_bf16x2(bytes & DN_PAIR * 0xf0, dn_power_pair(123), offsets[1]);
    }
}

/* The levels of the four lowest nibbles. prmt gives a byte's sign for a selector of 8 or more, and
 * that is 0 for every level, so each half of the table answers only for its own codes. */
DN_DEVICE uint32_t dn_look_up_levels(const uint32_t (&levels)[4], uint32_t codes, uint32_t flipped)
{
    return dn_permute_bytes(levels[0], levels[1], codes) +
           dn_permute_bytes(levels[2], levels[3], flipped);
}

/* `scales` has those of both rows. */
DN_DEVICE void dn_widen_levels(uint32_t word, uint32_t scales, const dn_widening &with,
                               uint32_t (&out)[4])
{
    uint32_t flipped = word ^ 0x88888888, both = dn_fma_bf16x2(scales, with.minus_centre, 0);
    uint32_t factors[2] = {dn_low_twice(scales), dn_high_twice(scales)};
    uint32_t offsets[2] = {dn_low_twice(both), dn_high_twice(both)};
    dn_widen_bytes(dn_look_up_levels(with.levels, word, flipped), factors, offsets, out);
    dn_widen_bytes(dn_look_up_levels(with.levels, word >> 16, flipped >> 16), factors, offsets,
                   out + 2);
}

DN_DEVICE void dn_widen_fp4(uint32_t word, uint32_t scales, uint32_t (&out)[4])
{
    constexpr uint32_t SIGNS = DN_PAIR << 15, SIZES = DN_PAIR * 0x01c0;
    uint32_t pairs[4] = {word & (SIGNS | SIZES), word << 3 & (SIGNS | SIZES),
                         dn_and_or(word << 1, SIGNS, word >> 3 & SIZES),
                         dn_and_or(word << 2, SIGNS, word << 6 & SIZES)};
    uint32_t both = dn_permute_bytes(scales, 0, 0x4140) * 16 + dn_power_pair(126 - 31);
    DN_UNROLL
    for (int i = 0; i < 4; i++)
        out[i] = dn_fma_bf16x2(pairs[i], i % 2 ? dn_high_twice(both) : dn_low_twice(both), 0);
}

/* One lane's share of a run of one strip. */
template <typename F> struct dn_run {
    uint32_t words[F::WORDS], offsets[2];
    uint32_t fragments[F::RUN_STEPS * F::TERMS][4];
    float scales[2];
};

template <typename F> DN_DEVICE bool dn_run_rescales(int index)
{
    return F::SCALES_SUMS && index * F::RUN_COLUMNS % F::SCALE_COLUMNS == 0;
}

template <typename F> DN_DEVICE void dn_read_scales(const uint8_t *scales, dn_run<F> &run)
{
    uint2 both = dn_load<uint2>(scales);
    uint32_t words[2] = {both.x, both.y};
    DN_UNROLL
    for (int row = 0; row < 2; row++) {
        run.scales[row] = __uint_as_float(F::IS_FP8 ? words[row] : words[row] & ~0xffU);
        run.offsets[row] = F::IS_FP8 ? 0 : dn_zero_offset(words[row]);
    }
}

/* Takes the runs of a slab in order. `values` and `scales` are the slab's, plus the lane's offset:
 * 16 bytes for each lane, and two scales for each four. */
template <typename F>
DN_DEVICE void dn_widen_run(const uint8_t *values, const uint8_t *scales, const dn_widening &with,
                            int index, dn_run<F> &run)
{
    constexpr int SCALE_STEP = DN_STRIP_ROWS * F::SCALE_BYTES;
    int first_word = index * F::RUN_STEPS * F::STEP_WORDS;
    if (first_word % F::WORDS == 0) {
        DN_UNROLL
        for (int i = 0; i < F::WORDS; i += 4) {
            uint4 unit = dn_load<uint4>(values + (first_word + i) / 4 * DN_UNIT_BYTES);
            run.words[i] = unit.x, run.words[i + 1] = unit.y;
            run.words[i + 2] = unit.z, run.words[i + 3] = unit.w;
        }
    }

    auto scales_of = [&](int step) {
        return scales + ((index * F::RUN_STEPS + step) * DN_STEP_COLUMNS / F::SCALE_COLUMNS >>
                         with.scale_shift) *
                            SCALE_STEP;
    };
    if (dn_run_rescales<F>(index))
        dn_read_scales(scales_of(0), run);

    DN_UNROLL
    for (int step = 0; step < F::RUN_STEPS; step++) {
        const uint32_t *words = run.words + first_word % F::WORDS + step * F::STEP_WORDS;
        uint32_t(&out)[4] = run.fragments[step * F::TERMS];
        if constexpr (F::BITS == 16) {
            DN_UNROLL
            for (int i = 0; i < 4; i++)
                if constexpr (F::TERMS == 2)
                    dn_split_f16(words[i], out[i], run.fragments[2 * step + 1][i]);
                else
                    out[i] = words[i];
        } else if constexpr (F::IS_FP8) {
            dn_widen_fp8(words, out);
        } else if constexpr (F::BITS == 8) {
            uint32_t factors[2] = {dn_power_pair(127), dn_power_pair(127)};
            dn_widen_bytes(words[0], factors, run.offsets, out);
            dn_widen_bytes(words[1], factors, run.offsets, out + 2);
        } else if constexpr (F::PACKING == DN_PACKED_LEVELS) {
            dn_widen_levels(words[0], dn_load<uint32_t>(scales_of(step)), with, out);
        } else if constexpr (F::PACKING == DN_PACKED_FP4) {
            dn_widen_fp4(words[0], dn_load<uint16_t>(scales_of(step)), out);
        } else {
            dn_widen_nibbles(words[0], run.offsets, out);
        }
    }
}

DN_DEVICE const uint8_t *dn_strip(const dn_cuda_matrix &matrix, uint32_t strip)
{
    return matrix.data + static_cast<size_t>(strip) * matrix.strip_bytes;
}

DN_DEVICE float dn_row_factor(const dn_cuda_matrix &matrix, uint32_t row)
{
    const uint8_t *factors = dn_strip(matrix, row / DN_STRIP_ROWS) + matrix.factors_at;
    return matrix.factors_at ? dn_load<float>(factors + row % DN_STRIP_ROWS * sizeof(float)) : 1;
}

/* Eight weights of a plain matrix, from column 8 * `unit` on, without the row's factor. */
DN_DEVICE void dn_read_plain(const dn_cuda_matrix &matrix, uint32_t row, uint32_t unit,
                             float (&out)[DN_PLAIN_COLUMNS])
{
    const uint8_t *strip = dn_strip(matrix, row / DN_STRIP_ROWS);
    dn_plain_values type = matrix.plain_values;
    const uint8_t *at = strip + (unit * DN_STRIP_ROWS + row % DN_STRIP_ROWS) * dn_plain_bits(type);
    if (type == DN_PLAIN_F32) {
        float4 low = dn_load<float4>(at), high = dn_load<float4>(at + sizeof low);
        out[0] = low.x, out[1] = low.y, out[2] = low.z, out[3] = low.w;
        out[4] = high.x, out[5] = high.y, out[6] = high.z, out[7] = high.w;
        return;
    }
    if (type == DN_PLAIN_BF16 || type == DN_PLAIN_F16) {
        uint4 all = dn_load<uint4>(at);
        uint32_t pairs[4] = {all.x, all.y, all.z, all.w};
        DN_UNROLL
        for (int i = 0; i < DN_PLAIN_COLUMNS; i++) {
            uint16_t value = static_cast<uint16_t>(pairs[i / 2] >> i % 2 * 16);
            out[i] = type == DN_PLAIN_BF16 ? dn_low_bf16(value) : dn_widen_f16(value);
        }
        return;
    }
    uint2 bytes;
    if (type == DN_PLAIN_LEVELS) {
        uint32_t word = dn_load<uint32_t>(at), flipped = word ^ 0x88888888;
        bytes.x = dn_look_up_levels(matrix.levels, word, flipped);
        bytes.y = dn_look_up_levels(matrix.levels, word >> 16, flipped >> 16);
    } else {
        bytes = dn_load<uint2>(at);
    }
    uint32_t group = unit / matrix.plain_group * DN_STRIP_ROWS + row % DN_STRIP_ROWS;
    float scale = dn_load<float>(strip + matrix.scales_at + group * sizeof(float));
    float zero =
        static_cast<float>(matrix.zeros_at ? strip[matrix.zeros_at + group] : matrix.centre);
    DN_UNROLL
    for (int i = 0; i < DN_PLAIN_COLUMNS; i++) {
        uint8_t code = static_cast<uint8_t>((i < 4 ? bytes.x : bytes.y) >> i % 4 * 8);
        out[i] = (type == DN_PLAIN_FP8 ? dn_from_fp8(code) : code - zero) * scale;
    }
}

#endif
