/* Takes a block's output to the stream, and prepares the norm that follows. A thread keeps its
 * columns in every pass, so it reads back only what it wrote itself. */
#include "executor/cuda/products/kernels/quads.cuh"

#include "executor/cuda/device/block_sum.cuh"
#include "executor/cuda/products/row_arguments.h"

namespace
{

DN_DEVICE float4 quad_of(const dn_cuda_rows &rows, uint32_t column, int valid)
{
    return dn_load_quad(dn_value_at(rows, blockIdx.x, column), valid);
}

DN_DEVICE float4 scaled(float4 x, float factor)
{
    return dn_quad_product(x, {factor, factor, factor, factor});
}

/* What the norm multiplies the row by, beside its weight. */
template <typename Source>
DN_DEVICE float factor_for(const dn_norm_arguments &norm, uint32_t columns, float *words,
                           Source quad_at)
{
    if (!norm.weight)
        return 1;
    float squares = 0;
    for (uint32_t column = threadIdx.x * 4; column < columns; column += blockDim.x * 4) {
        float4 x = quad_at(column, static_cast<int>(columns - column));
        squares = dn_quad_dot(x, x, squares);
    }
    return dn_norm_scale(dn_block_sum(squares, words), static_cast<float>(columns), norm.epsilon);
}

DN_DEVICE float4 normalized(float4 x, const dn_norm_arguments &norm, float factor, uint32_t column,
                            int valid)
{
    return norm.weight
               ? dn_quad_product(scaled(x, factor), dn_load_quad(norm.weight + column, valid))
               : x;
}

} // namespace

DN_KERNEL(dn_end_branch, dn_branch_arguments, DN_ROW_THREADS, 1)
{
    dn_take_turn();
    uint32_t token = blockIdx.x;
    if (token >= dn_token_count(a.tokens))
        return;
    float *words = dn_shared<float>() + dn_square_sums(a.columns);
    auto given = [&](uint32_t column, int valid) {
        return quad_of(a.output, column, a.output.at ? valid : 0);
    };
    float factor = factor_for(a.norm, a.columns, words, given);
    auto summed = [&](uint32_t column, int valid) {
        return dn_quad_sum(normalized(given(column, valid), a.norm, factor, column, valid),
                           quad_of(a.held, column, a.sum_norm.weight ? valid : 0));
    };
    float sum_factor = factor_for(a.sum_norm, a.columns, words + DN_ROW_THREADS / DN_WARP, summed);
    float stream_scale = a.stream_scale ? *a.stream_scale : 1;

    dn_walk_row(token, a.columns, a.next, [&](uint32_t column, int valid) {
        float4 x = quad_of(a.stream, column, valid), y = summed(column, valid);
        if (a.is_held)
            dn_store_quad(a.held, token, column, y, valid);
        else
            x = dn_quad_fma(normalized(y, a.sum_norm, sum_factor, column, valid), a.scale, x);
        x = dn_trim_quad(scaled(x, stream_scale), valid);
        dn_store_quad(a.stream, token, column, x, valid);
        return x;
    });
}
