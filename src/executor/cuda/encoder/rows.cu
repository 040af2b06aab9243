/* Norms that are not deferred, and a merger's average. */
#include "executor/cuda/products/kernels/quads.cuh"

#include "executor/cuda/encoder/arguments.h"

namespace
{

/* Calls visit(column, valid, quad) for the lane's quads below `end`, with several loads under way.
 * Later passes find the row in the first-level cache. */
template <typename Visit>
DN_DEVICE void walk(const float *row, uint32_t columns, uint32_t end, Visit visit)
{
    constexpr uint32_t LOADS = 4, STEP = DN_WARP * 4;
    for (uint32_t first = dn_lane() * 4; first < end; first += LOADS * STEP) {
        float4 quads[LOADS];
        DN_UNROLL
        for (uint32_t i = 0, column = first; i < LOADS; i++, column += STEP)
            quads[i] = dn_load_quad(row + column, static_cast<int>(columns - column));
        DN_UNROLL
        for (uint32_t i = 0, column = first; i < LOADS; i++, column += STEP)
            if (column < end)
                visit(column, static_cast<int>(columns - column), quads[i]);
    }
}

} // namespace

DN_KERNEL(dn_normalize_rows, dn_cuda_norming, DN_CUDA_NORMED_ROWS *DN_WARP, 6)
{
    dn_take_turn();
    uint32_t token = blockIdx.x * DN_CUDA_NORMED_ROWS + dn_warp(), D = a.columns;
    if (token >= dn_token_count(a.tokens))
        return;
    const float *row = a.from + (size_t)(a.pick ? a.pick[token] : token) * D;
    float mean = 0, squares = 0;
    if (a.bias) {
        walk(row, D, D, [&](uint32_t, int, float4 x) { mean += (x.x + x.y) + (x.z + x.w); });
        mean = dn_warp_sum(mean) / static_cast<float>(D);
    }
    auto centred = [&](float4 x, int valid) {
        return dn_trim_quad(dn_quad_sum(x, {-mean, -mean, -mean, -mean}), valid);
    };
    if (a.weight)
        walk(row, D, D, [&](uint32_t, int valid, float4 x) {
            squares = dn_quad_dot(centred(x, valid), centred(x, valid), squares);
        });
    float scale = dn_norm_scale(dn_warp_sum(squares), static_cast<float>(D), a.epsilon);
    uint32_t padded = static_cast<uint32_t>(a.operand.stride);
    walk(row, D, max(D, padded), [&](uint32_t column, int valid, float4 x) {
        if (a.weight)
            x = dn_quad_fma(
                dn_quad_product(centred(x, valid), dn_load_quad(a.weight + column, valid)), scale,
                dn_load_quad(a.bias + (a.bias ? column : 0), a.bias ? valid : 0));
        if (a.exact)
            dn_store_quad({a.exact, D, DN_F32}, token, column, x, valid);
        dn_store_quad(a.operand, token, column, dn_trim_quad(x, valid),
                      static_cast<int>(padded - column));
    });
}

DN_KERNEL(dn_average_rows, dn_cuda_averaging, DN_CUDA_AVERAGING_THREADS, 2)
{
    dn_take_turn();
    if (blockIdx.x >= dn_token_count(a.tokens))
        return;
    const float *first = a.from + (size_t)blockIdx.x * a.rows * a.columns;
    for (uint32_t d = threadIdx.x; d < a.columns; d += DN_CUDA_AVERAGING_THREADS) {
        float sum = 0;
        for (uint32_t row = 0; row < a.rows; row++)
            sum += first[row * a.columns + d];
        float mean = sum / static_cast<float>(a.rows);
        a.to[(size_t)blockIdx.x * a.columns + d] = a.gain ? fmaf(mean, a.gain[d], a.lift[d]) : mean;
    }
}
