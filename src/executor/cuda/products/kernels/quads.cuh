/* Four neighbouring values of a row of activations, and the deferred norm over them. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_QUADS_CUH
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_QUADS_CUH

#include "executor/cuda/device/device.cuh"
#include "executor/cuda/products/arguments.h"

/* Waits for the kernel before, and lets the one after fetch its weights. In this order, so that
 * when a kernel starts, all but the last one are complete. */
DN_DEVICE void dn_take_turn()
{
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
}

DN_DEVICE uint32_t dn_token_count(const dn_cuda_tokens &tokens)
{
    uint32_t most = static_cast<uint32_t>(tokens.most);
    return tokens.count ? min(*tokens.count, most) : most;
}

DN_DEVICE uint8_t *dn_value_at(const dn_cuda_rows &rows, uint32_t row, uint32_t column)
{
    size_t index = static_cast<size_t>(row) * static_cast<uint32_t>(rows.stride) + column;
    return static_cast<uint8_t *>(rows.at) + index * (rows.type == DN_F32 ? 4 : 2);
}

DN_DEVICE float dn_load_value(const dn_cuda_rows &rows, uint32_t row, uint32_t column)
{
    const uint8_t *at = dn_value_at(rows, row, column);
    return rows.type == DN_F32 ? dn_load<float>(at) : dn_low_bf16(dn_load<uint16_t>(at));
}

DN_DEVICE void dn_store_value(const dn_cuda_rows &rows, uint32_t row, uint32_t column, float value)
{
    if (rows.type == DN_F32)
        dn_store(dn_value_at(rows, row, column), value);
    else
        dn_store(dn_value_at(rows, row, column), static_cast<uint16_t>(dn_pack_bf16(value, 0)));
}

DN_DEVICE bool dn_is_aligned(const void *address, size_t bytes)
{
    return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

/* Only the first `valid` values exist, which may be none or more than four. The others are 0. */
DN_DEVICE float4 dn_load_quad(const void *floats, int valid)
{
    const float *x = static_cast<const float *>(floats);
    if (valid >= 4 && dn_is_aligned(x, sizeof(float4)))
        return dn_load<float4>(x);
    return {valid > 0 ? x[0] : 0, valid > 1 ? x[1] : 0, valid > 2 ? x[2] : 0, valid > 3 ? x[3] : 0};
}

DN_DEVICE float4 dn_trim_quad(float4 x, int valid)
{
    return {valid > 0 ? x.x : 0, valid > 1 ? x.y : 0, valid > 2 ? x.z : 0, valid > 3 ? x.w : 0};
}

DN_DEVICE uint2 dn_pack_quad(float4 x)
{
    return {dn_pack_bf16(x.x, x.y), dn_pack_bf16(x.z, x.w)};
}

DN_DEVICE void dn_store_quad(const dn_cuda_rows &rows, uint32_t row, uint32_t column, float4 x,
                             int valid)
{
    uint8_t *at = dn_value_at(rows, row, column);
    if (valid >= 4 && rows.type == DN_F32 && dn_is_aligned(at, sizeof(float4))) {
        dn_store(at, x);
    } else if (valid >= 4 && rows.type == DN_BF16 && dn_is_aligned(at, sizeof(uint2))) {
        dn_store(at, dn_pack_quad(x));
    } else {
        DN_NO_UNROLL
        for (int i = 0; i < min(valid, 4); i++) {
            dn_store_value(rows, row, column + i, x.x);
            x = {x.y, x.z, x.w, 0};
        }
    }
}

DN_DEVICE float4 dn_quad_sum(float4 x, float4 y)
{
    return {x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w};
}

DN_DEVICE float4 dn_quad_product(float4 x, float4 y)
{
    return {x.x * y.x, x.y * y.y, x.z * y.z, x.w * y.w};
}

/* x * factor + y */
DN_DEVICE float4 dn_quad_fma(float4 x, float factor, float4 y)
{
    return {fmaf(x.x, factor, y.x), fmaf(x.y, factor, y.y), fmaf(x.z, factor, y.z),
            fmaf(x.w, factor, y.w)};
}

DN_DEVICE float dn_quad_dot(float4 x, float4 y, float sum)
{
    return fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, sum))));
}

DN_DEVICE float dn_norm_scale(float squares, float columns, float epsilon)
{
    return 1 / sqrtf(squares / columns + epsilon);
}

/* For all lanes of a warp, which hold neighbouring quads with zeros past the row's end. Writes the
 * quad if `writes`, and gives the sum of squares of its 16 columns. */
DN_DEVICE float dn_defer_quad(const dn_deferred_norm &norm, uint32_t token, uint32_t column,
                              float4 x, float4 weight, bool writes)
{
    if (writes && column < norm.stride)
        dn_store(norm.rows + static_cast<size_t>(token) * norm.stride + column,
                 dn_pack_quad(dn_quad_product(x, weight)));
    return dn_warp_sum<4>(dn_quad_dot(x, x, 0));
}

enum { DN_TOTAL_LANES = 8 };

/* For all lanes of a warp. Each DN_TOTAL_LANES of them add up one token's `count` sums. */
DN_DEVICE float dn_total_squares(const float *sums, uint32_t count)
{
    constexpr int LOADS = 8;
    float total = 0;
    for (uint32_t first = dn_lane() % DN_TOTAL_LANES * 4; first < count;
         first += LOADS * DN_TOTAL_LANES * 4) {
        float4 quads[LOADS];
        DN_UNROLL
        for (int i = 0; i < LOADS; i++) {
            uint32_t at = first + i * DN_TOTAL_LANES * 4;
            quads[i] = at < count ? dn_load<float4>(sums + at) : float4{0, 0, 0, 0};
        }
        DN_UNROLL
        for (int i = 0; i < LOADS; i++)
            total += (quads[i].x + quads[i].y) + (quads[i].z + quads[i].w);
    }
    return dn_warp_sum<DN_TOTAL_LANES>(total);
}

/* For a block that makes one token's row: calls quad_at(column, valid) for all of it, and leaves
 * the deferred norm of what that gives, if there is one. */
template <typename Source>
DN_DEVICE void dn_walk_row(uint32_t token, uint32_t columns, const dn_deferred_norm &norm,
                           Source quad_at)
{
    float *sums = dn_shared<float>();
    uint32_t count = dn_square_sums(columns);
    for (uint32_t first = dn_warp() * DN_WARP * 4; first < columns; first += blockDim.x * 4) {
        uint32_t column = first + dn_lane() * 4;
        int valid = static_cast<int>(columns - column);
        float4 weight =
            dn_load_quad(norm.weight + (norm.weight ? column : 0), norm.weight ? valid : 0);
        float4 x = quad_at(column, valid);
        if (!norm.weight)
            continue;
        float sum = dn_defer_quad(norm, token, column, x, weight, true);
        if (column % 16 == 0 && column / 16 < count)
            sums[column / 16] = sum;
    }
    if (!norm.weight)
        return;
    __syncthreads();
    if (dn_warp() == 0) {
        float total = dn_total_squares(sums, count);
        if (dn_lane() == 0)
            norm.squares[token] = total;
    }
}

#endif
