/* Kernels that make rows for products to read: norms, a matrix's recipe, and embeddings. */
#include "executor/cuda/products/kernels/tile.cuh"

#include "executor/cuda/device/block_sum.cuh"
#include "executor/cuda/products/row_arguments.h"
#include "quant/rounding_steps.h"

enum { ROTATED = 64 }; /* values, as in quant/rotation.h */

/* Of the 64 values that a warp holds in pairs. */
DN_DEVICE float2 rotate(float2 x)
{
    float scale = 0.125F;
    DN_UNROLL
    for (unsigned distance = DN_WARP / 2; distance; distance /= 2, scale = 1) {
        float sign = dn_lane() & distance ? -1 : 1;
        x = {(dn_shuffle_xor(x.x, distance) + sign * x.x) * scale,
             (dn_shuffle_xor(x.y, distance) + sign * x.y) * scale};
    }
    return {x.x + x.y, x.x - x.y};
}

/* Gives take(k, value) the value_at(k) of each k below `end`, rotated if asked, where whole runs of
 * them are among the `columns`. */
template <typename Source, typename Sink>
DN_DEVICE void walk_pairs(uint32_t columns, uint32_t end, bool rotated, Source value_at, Sink take)
{
    for (uint32_t first = dn_warp() * ROTATED; first < end; first += 2 * blockDim.x) {
        uint32_t k = first + 2 * dn_lane();
        float2 x = {k < columns ? value_at(k) : 0, k + 1 < columns ? value_at(k + 1) : 0};
        if (rotated && first + ROTATED <= columns)
            x = rotate(x);
        if (k < end)
            take(k, x.x);
        if (k + 1 < end)
            take(k + 1, x.y);
    }
}

template <typename Source> DN_DEVICE float sum_of_squares(uint32_t columns, Source value_at)
{
    float sum = 0;
    for (uint32_t k = threadIdx.x; k < columns; k += blockDim.x) {
        float x = value_at(k);
        sum = fmaf(x, x, sum);
    }
    return dn_block_sum(sum, dn_shared<float>());
}

/* Each group's largest magnitudes below and above zero, as bits, which order as they do. */
template <typename Source>
DN_DEVICE void find_extremes(uint32_t columns, uint32_t group, uint32_t *extremes, Source value_at)
{
    for (uint32_t i = threadIdx.x; i < (columns + group - 1) / group * 2; i += blockDim.x)
        extremes[i] = 0;
    __syncthreads();
    uint32_t most[2] = {};
    for (uint32_t k = threadIdx.x; k < columns; k += blockDim.x) {
        uint32_t bits = __float_as_uint(value_at(k));
        most[0] = max(most[0], bits >> 31 ? bits & INT32_MAX : 0);
        most[1] = max(most[1], bits >> 31 ? 0 : bits);
        if (k + blockDim.x >= columns || (k + blockDim.x) / group != k / group) {
            atomicMax(extremes + k / group * 2, most[0]);
            atomicMax(extremes + k / group * 2 + 1, most[1]);
            most[0] = most[1] = 0;
        }
    }
    __syncthreads();
}

DN_KERNEL(dn_feed, dn_feed_arguments, DN_ROW_THREADS, 1)
{
    dn_take_turn();
    uint32_t token = blockIdx.x, member = blockIdx.y;
    if (a.matrices.tiles) {
        dn_token_tile tile = a.matrices.tiles[blockIdx.x];
        if (blockIdx.y >= tile.tokens)
            return;
        token = tile.first + blockIdx.y, member = tile.member;
    } else if (token >= dn_token_count(a.tokens)) {
        return;
    }
    dn_input_recipe recipe = {};
    uint32_t columns = a.columns;
    if (a.matrices.table) {
        const dn_cuda_matrix &matrix = a.matrices.table[dn_linear_of(a.matrices, member, 0).matrix];
        recipe = matrix.recipe, columns = matrix.columns;
    }
    uint32_t end = a.pads ? (columns + 7) / 8 * 8 : columns;

    uint32_t row = a.pick ? a.pick[token] : token;
    auto given = [&](uint32_t k) { return dn_load_value(a.input, row, member * a.input_step + k); };
    float scale = a.norm_weight ? dn_norm_scale(sum_of_squares(a.columns, given),
                                                static_cast<float>(a.columns), a.epsilon)
                                : 1;
    auto normed = [&](uint32_t k) {
        float x = a.norm_weight ? given(k) * scale * a.norm_weight[k] : given(k);
        return recipe.is_bounded ? dn_clamped(x, recipe.clamp) : x;
    };

    const dn_rounding &rounding = recipe.rounding;
    uint32_t *extremes = dn_shared<uint32_t>() + DN_ROW_THREADS / DN_WARP;
    uint32_t group = rounding.group ? static_cast<uint32_t>(rounding.group) : max(a.columns, 1U);
    bool is_dynamic = rounding.type != DN_ROUND_NONE && rounding.scale == 0;
    if (is_dynamic)
        find_extremes(a.columns, group, extremes, normed);
    auto rounded = [&](uint32_t k) {
        if (rounding.type == DN_ROUND_NONE)
            return normed(k);
        float2 bounds = is_dynamic ? dn_load<float2>(extremes + k / group * 2) : float2{0, 0};
        return dn_round_value(rounding.type, dn_grid_between(&rounding, bounds.x, bounds.y),
                              normed(k));
    };

    walk_pairs(
        columns, end, recipe.rotated,
        [&](uint32_t k) {
            uint32_t from = recipe.order ? recipe.order[k] : k;
            return from < a.columns ? rounded(from) : 0;
        },
        [&](uint32_t k, float x) {
            dn_store_value(a.output, token, member * a.output_step + k, x);
        });
}

DN_KERNEL(dn_defer_norm, dn_defer_arguments, DN_ROW_THREADS, 2)
{
    dn_take_turn();
    if (blockIdx.x >= dn_token_count(a.tokens))
        return;
    uint32_t row = a.pick ? a.pick[blockIdx.x] : blockIdx.x;
    dn_walk_row(blockIdx.x, a.columns, a.norm, [&](uint32_t column, int valid) {
        return dn_load_quad(dn_value_at(a.input, row, column), valid);
    });
}

/* Each thread stands in for one of the four lanes that hold the row in a slab. */
template <int PACKING>
DN_DEVICE void read_row(const dn_cuda_matrix &matrix, uint32_t row, float *out)
{
    if constexpr (PACKING < DN_TENSOR_PACKINGS) {
        if (matrix.packing != PACKING)
            return read_row<PACKING + 1>(matrix, row, out);
        using F = dn_format<PACKING>;
        const uint8_t *strip = dn_strip(matrix, row / DN_STRIP_ROWS);
        bool is_second = row / 8 % 2;
        for (uint32_t slab = threadIdx.x / 4; slab < matrix.slabs; slab += blockDim.x / 4) {
            const uint8_t *values =
                strip + slab * F::SLAB_BYTES + (row % 8 * 4 + threadIdx.x % 4) * 16;
            const uint8_t *scales =
                strip + matrix.scales_at + slab * matrix.scale_step + row % 8 * 2 * F::SCALE_BYTES;
            float *to = out + slab * F::SLAB_COLUMNS + threadIdx.x % 4 * 2;
            dn_run<F> run;
            DN_UNROLL
            for (int index = 0; index < F::RUNS; index++) {
                dn_widen_run(values, scales, dn_widening_of(matrix), index, run);
                float scale = !F::SCALES_SUMS ? 1 : is_second ? run.scales[1] : run.scales[0];
                DN_UNROLL
                for (int eight = 0; eight < 2 * F::RUN_STEPS; eight++, to += 8) {
                    float2 x = {0, 0};
                    DN_UNROLL
                    for (int term = 0; term < F::TERMS; term++) {
                        const uint32_t *both =
                            run.fragments[eight / 2 * F::TERMS + term] + eight % 2 * 2;
                        uint32_t pair = is_second ? both[1] : both[0];
                        x = {x.x + dn_low_bf16(pair), x.y + dn_high_bf16(pair)};
                    }
                    dn_store(to, float2{x.x * scale, x.y * scale});
                }
            }
        }
    } else {
        for (uint32_t unit = threadIdx.x; unit < matrix.slabs; unit += blockDim.x) {
            float w[DN_PLAIN_COLUMNS];
            dn_read_plain(matrix, row, unit, w);
            DN_UNROLL
            for (int i = 0; i < DN_PLAIN_COLUMNS; i++)
                out[unit * DN_PLAIN_COLUMNS + i] = w[i];
        }
    }
}

/* Gives take(column, value) the first `width` values of a row, or zeros if there is no such row.
 * `weights` is shared memory. */
template <typename Sink>
DN_DEVICE void look_up(const dn_cuda_matrix &matrix, uint32_t row, uint32_t width, float *weights,
                       Sink take)
{
    if (row >= matrix.rows) {
        for (uint32_t k = threadIdx.x; k < width; k += blockDim.x)
            take(k, 0);
        return;
    }
    float factor = dn_row_factor(matrix, row);
    read_row<0>(matrix, row, weights);
    __syncthreads();
    const dn_input_recipe &recipe = matrix.recipe;
    walk_pairs(
        matrix.columns, matrix.columns, recipe.rotated,
        [&](uint32_t k) { return weights[k] * factor; },
        [&](uint32_t k, float x) {
            uint32_t column = recipe.order ? recipe.order[k] : k;
            if (column < width)
                take(column, x);
        });
}

DN_KERNEL(dn_embed, dn_embed_arguments, DN_ROW_THREADS, 1)
{
    dn_take_turn();
    uint32_t token = blockIdx.x;
    if (token >= dn_token_count(a.tokens) || a.id_T[token] < 0)
        return;
    look_up(a.matrix, static_cast<uint32_t>(a.id_T[token]) - a.first_id, a.width,
            dn_shared<float>(),
            [&](uint32_t k, float x) { dn_store_value(a.output, token, k, x * a.scale); });
}

DN_KERNEL(dn_add_lookups, dn_lookup_arguments, DN_ROW_THREADS, 1)
{
    dn_take_turn();
    uint32_t token = blockIdx.x;
    if (token >= dn_token_count(a.tokens))
        return;
    float *row_D = reinterpret_cast<float *>(dn_value_at(a.rows, token, 0));
    DN_NO_UNROLL
    for (uint32_t i = 0; i < a.count; i++) {
        dn_cuda_lookup lookup = a.lookups_TL[(size_t)token * a.count + i];
        look_up(a.table[a.lookups[i]], lookup.row, a.width, dn_shared<float>(),
                [&](uint32_t k, float x) { row_D[k] = fmaf(x, lookup.factor, row_D[k]); });
        __syncthreads();
    }
}

DN_KERNEL(dn_add_table_rows, dn_table_arguments, DN_ROW_THREADS, 1)
{
    dn_take_turn();
    uint32_t token = blockIdx.x;
    if (token >= dn_token_count(a.tokens))
        return;
    const dn_table_use use = a.uses[blockIdx.y];
    float *z = reinterpret_cast<float *>(dn_value_at(a.rows, token, use.first));
    const float *norm = reinterpret_cast<const float *>(a.table[use.norm].data);
    float scale = dn_norm_scale(sum_of_squares(use.width, [&](uint32_t k) { return z[k]; }),
                                static_cast<float>(use.width), use.epsilon);
    look_up(a.table[use.table], static_cast<uint32_t>(a.id_T[token]), use.width,
            dn_shared<float>() + DN_ROW_THREADS / DN_WARP, [&](uint32_t k, float x) {
                z[k] = fmaf(x, use.table_scale, norm ? z[k] * scale * norm[k] : z[k]) * 0.70710678F;
            });
}
