/* The product in FP32 alone, for `--dtype float32` and for forms that have no tensor-core packing.
 * A thread has one row and every other eight columns. */
#include "executor/cuda/products/kernels/tile.cuh"

DN_KERNEL(dn_product_plain, dn_product_arguments, DN_PLAIN_THREADS, 4)
{
    using tile_type = dn_tile<DN_PLAIN_ROWS, DN_PLAIN_TOKENS, DN_PLAIN_THREADS>;
    static_assert(DN_PLAIN_THREADS == 2 * DN_PLAIN_ROWS);
    tile_type tile(a);
    dn_take_turn();
    tile.count_tokens();
    if (!tile.tokens || tile.matrix_of(0).packing != DN_PACKED_PLAIN)
        return;
    tile.load_row_terms();
    tile.load_token_scales();

    uint32_t tile_row = threadIdx.x % DN_PLAIN_ROWS, half = threadIdx.x / DN_PLAIN_ROWS;
    uint32_t row = tile.row_of(tile_row);
    const dn_cuda_matrix matrix = tile.matrix_of(tile_row);
    const float *inputs[DN_PLAIN_TOKENS];
    float sums[DN_PLAIN_TOKENS] = {};
    DN_UNROLL
    for (uint32_t t = 0; t < DN_PLAIN_TOKENS; t++)
        inputs[t] = reinterpret_cast<const float *>(dn_value_at(
            a.input, tile.input_row(min(t, tile.tokens - 1)), tile.member * a.input_step));
    for (uint32_t unit = half; unit < matrix.slabs; unit += 2) {
        float w[DN_PLAIN_COLUMNS];
        dn_read_plain(matrix, row, unit, w);
        DN_UNROLL
        for (uint32_t t = 0; t < DN_PLAIN_TOKENS; t++)
            if (t < tile.tokens) {
                const float *x = inputs[t] + unit * DN_PLAIN_COLUMNS;
                float low = dn_quad_dot({w[0], w[1], w[2], w[3]}, dn_load<float4>(x), 0);
                sums[t] += dn_quad_dot({w[4], w[5], w[6], w[7]}, dn_load<float4>(x + 4), low);
            }
    }

    float *to = tile.sums() + tile_row;
    for (uint32_t turn = 0; turn < 2; turn++) {
        DN_UNROLL
        for (uint32_t t = 0; t < DN_PLAIN_TOKENS; t++)
            if (half == turn && t < tile.tokens)
                to[t * tile_type::SUM_STRIDE] =
                    sums[t] + (turn ? to[t * tile_type::SUM_STRIDE] : 0);
        __syncthreads();
    }
    tile.finish<true>();
}
