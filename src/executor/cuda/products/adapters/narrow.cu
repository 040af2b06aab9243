/* The first half of the adapters' products: `down` times the input, for all tokens and parts of a
 * launch. The order of a sum follows from the matrix's columns alone. */
#include "executor/cuda/products/kernels/changes.cuh"
#include "executor/cuda/products/kernels/quads.cuh"

#include "executor/cuda/products/adapters/arguments.h"

namespace
{

/* In a *run* of 32 columns a lane has eight neighbours of both operands, for two instructions. */
enum {
    RUN_COLUMNS = 32,
    RUNS = DN_NARROWED_COLUMNS / RUN_COLUMNS,
    OCTETS = DN_NARROWED_TOKENS / 8,
    WARP_FLOATS = DN_NARROWED_TOKENS * DN_NARROWED_STRIDE
};
static_assert(DN_NARROWED_TOKENS * DN_TOTAL_LANES == DN_NARROWING_THREADS &&
                  DN_STRIP_ROWS == 2 * DN_TOTAL_LANES,
              "at the end a thread has two ranks of a token");

DN_DEVICE uint32_t own_column(uint32_t first, int run)
{
    return first + run * RUN_COLUMNS + dn_lane() % 4 * 8;
}

/* The warps of all segments take the columns in turn. Leaves each one's sums in shared memory. */
DN_DEVICE void sum_columns(const dn_narrowing_arguments &a, dn_token_tile tile,
                           const uint16_t *down_RI)
{
    const uint16_t *inputs[OCTETS];
    DN_UNROLL
    for (int o = 0; o < OCTETS; o++) {
        uint32_t token = a.sorted_T[tile.first + min(o * 8 + dn_lane() / 4, tile.tokens - 1)];
        inputs[o] = reinterpret_cast<const uint16_t *>(dn_value_at(a.input, token, 0));
    }
    uint4 weights[RUNS][2];
    auto load_weights = [&](uint32_t first) {
        DN_UNROLL
        for (int i = 0; i < 2 * RUNS; i++) {
            uint32_t column = own_column(first, i / 2), row = dn_fragment_row(i % 2 * 2);
            weights[i / 2][i % 2] = column < a.columns
                                        ? dn_load_weights(down_RI + row * a.columns + column)
                                        : uint4{0, 0, 0, 0};
        }
    };
    uint32_t first = (blockIdx.y * DN_NARROWING_WARPS + dn_warp()) * DN_NARROWED_COLUMNS;
    load_weights(first);
    dn_take_turn();

    float sums[OCTETS][4] = {};
    while (first < a.columns) {
        DN_UNROLL
        for (int o = 0; o < OCTETS; o++) {
            if (o * 8U >= tile.tokens)
                continue;
            uint4 x[RUNS];
            DN_UNROLL
            for (int run = 0; run < RUNS; run++) {
                uint32_t column = own_column(first, run);
                x[run] =
                    column < a.columns ? dn_load<uint4>(inputs[o] + column) : uint4{0, 0, 0, 0};
            }
            DN_UNROLL
            for (int run = 0; run < RUNS; run++) {
                uint4 upper = weights[run][0], lower = weights[run][1];
                dn_mma_bf16(sums[o], {upper.x, lower.x, upper.y, lower.y}, x[run].x, x[run].y);
                dn_mma_bf16(sums[o], {upper.z, lower.z, upper.w, lower.w}, x[run].z, x[run].w);
            }
        }
        first += gridDim.y * DN_NARROWING_WARPS * DN_NARROWED_COLUMNS;
        load_weights(first);
    }
    float *own = dn_shared<float>() + dn_warp() * WARP_FLOATS;
    DN_UNROLL
    for (int i = 0; i < OCTETS * 4; i++)
        own[(i / 4 * 8 + dn_fragment_token(i)) * DN_NARROWED_STRIDE + dn_fragment_row(i % 4)] =
            sums[i / 4][i % 4];
}

/* Of a deferred norm, as a product finds it. All lanes call this. */
DN_DEVICE float scale_of(const dn_narrowing_arguments &a, uint32_t token)
{
    if (!a.squares)
        return 1;
    float squares = a.square_sums <= 1 ? a.squares[token]
                                       : dn_total_squares(a.squares + (size_t)token * a.square_sums,
                                                          a.square_sums);
    return dn_norm_scale(squares, a.norm_columns, a.epsilon);
}

/* `count` of them lie `stride` floats apart. */
template <uint32_t MOST>
DN_DEVICE float2 add_pairs(const float *at, uint32_t stride, uint32_t count)
{
    float2 pairs[MOST], sum = {0, 0};
    DN_UNROLL
    for (uint32_t i = 0; i < MOST; i++)
        pairs[i] = i < count ? dn_load<float2>(at + i * stride) : float2{0, 0};
    DN_UNROLL
    for (const float2 &pair : pairs)
        sum = {sum.x + pair.x, sum.y + pair.y};
    return sum;
}

} // namespace

DN_KERNEL(dn_narrow_inputs, dn_narrowing_arguments, DN_NARROWING_THREADS, 2)
{
    dn_token_tile tile = a.tiles[blockIdx.z];
    uint32_t part = blockIdx.x % a.changes.parts;
    uint32_t first_rank = blockIdx.x / a.changes.parts * DN_STRIP_ROWS;
    dn_change change = dn_change_in(&a.changes, tile.member, part);
    if (first_rank >= change.rank) {
        dn_take_turn();
        return;
    }
    uint32_t place = threadIdx.x / DN_TOTAL_LANES, r = threadIdx.x % DN_TOTAL_LANES * 2;
    uint32_t token = a.sorted_T[tile.first + min(place, tile.tokens - 1)];
    bool is_live = place < tile.tokens;
    sum_columns(a, tile,
                reinterpret_cast<const uint16_t *>(change.down_RI) +
                    (size_t)first_rank * a.columns);
    float scale = scale_of(a, token);
    __syncthreads();
    float2 sum = add_pairs<DN_NARROWING_WARPS>(dn_shared<float>() + place * DN_NARROWED_STRIDE + r,
                                               WARP_FLOATS, DN_NARROWING_WARPS);
    if (gridDim.y > 1) {
        constexpr uint32_t FLOATS = DN_NARROWED_TOKENS * DN_STRIP_ROWS;
        size_t index = (size_t)blockIdx.z * gridDim.x + blockIdx.x;
        float *partials = a.partials + index * gridDim.y * FLOATS + threadIdx.x * 2;
        if (is_live)
            dn_store(partials + blockIdx.y * FLOATS, sum);
        if (!dn_is_last_block(a.counters + index, gridDim.y))
            return;
        sum = add_pairs<DN_MOST_NARROWED_SEGMENTS>(partials, FLOATS, is_live ? gridDim.y : 0);
    }
    uint16_t *low_R =
        static_cast<uint16_t *>(a.changes.low) + dn_first_low(&a.changes, token, part);
    if (is_live)
        dn_store(low_R + first_rank + r, dn_pack_bf16(sum.x * scale, sum.y * scale));
}

/* In F32, before the plain product. A warp takes a rank at a time. */
DN_KERNEL(dn_narrow_plainly, dn_narrowing_arguments, DN_NARROWING_THREADS, 2)
{
    dn_take_turn();
    uint32_t token = blockIdx.x, part = blockIdx.y;
    dn_change change = dn_change_in(&a.changes, a.changes.slot_T[token], part);
    const float *x = reinterpret_cast<const float *>(dn_value_at(a.input, token, 0));
    float *low_R = static_cast<float *>(a.changes.low) + dn_first_low(&a.changes, token, part);
    for (uint32_t r = dn_warp(); r < change.rank; r += DN_NARROWING_WARPS) {
        const float *down = reinterpret_cast<const float *>(change.down_RI) + (size_t)r * a.columns;
        float sum = 0;
        for (uint32_t k = dn_lane() * 4; k < a.columns; k += DN_WARP * 4)
            sum = dn_quad_dot(dn_load<float4>(down + k), dn_load<float4>(x + k), sum);
        sum = dn_warp_sum(sum);
        if (dn_lane() == 0)
            low_R[r] = sum;
    }
}
