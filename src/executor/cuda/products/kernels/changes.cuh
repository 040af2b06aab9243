/* The second half of an adapter's product, which the end of the matrix's own product does. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_CHANGES_CUH
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_CHANGES_CUH

#include "executor/cuda/device/device.cuh"
#include "executor/cuda/products/arguments.h"

/* Where a lane's value i lies, if it has mma.sync's four of each of several strips. */
DN_DEVICE uint32_t dn_fragment_row(int i)
{
    return i / 2 * 8 + dn_lane() / 4;
}

DN_DEVICE uint32_t dn_fragment_token(int i)
{
    return dn_lane() % 4 * 2 + i % 2;
}

DN_DEVICE void dn_prefetch_change(const dn_change &change, uint32_t first_row, uint32_t end_row)
{
    constexpr size_t LINE_BYTES = 128;
    size_t row_bytes = change.rank * sizeof(uint16_t);
    DN_NO_UNROLL
    for (size_t at = first_row * row_bytes; at < end_row * row_bytes; at += LINE_BYTES)
        dn_prefetch_l2(change.up_OR + at);
}

/* A warp's `up` times `low`, for up to eight tokens, which may each have another adapter. */
template <int STRIPS> struct dn_changes {
    const dn_change_set &set;
    uint32_t part, first_token, tokens, first_row;
    uint32_t last_row; /* which stands for those past it */
    float values[STRIPS * 4];

    DN_METHOD dn_change change_of(uint32_t token) const
    {
        return dn_change_in(&set, token < tokens ? set.slot_T[first_token + token] : 0, part);
    }

    DN_METHOD size_t row_at(int i) const
    {
        return min(first_row + dn_fragment_row(i), last_row);
    }

    DN_METHOD void multiply_plainly()
    {
        DN_UNROLL
        for (int i = 0; i < STRIPS * 4; i++) {
            uint32_t token = dn_fragment_token(i);
            dn_change change = change_of(token);
            const float *up_R =
                reinterpret_cast<const float *>(change.up_OR) + row_at(i) * change.rank;
            const float *low_R =
                static_cast<const float *>(set.low) + dn_first_low(&set, first_token + token, part);
            DN_NO_UNROLL
            for (uint32_t r = 0; r < change.rank; r++)
                values[i] = fmaf(up_R[r], low_R[r], values[i]);
        }
    }

    /* Each adapter among the tokens has a turn. A lane's four ranks of a step are neighbours in
     * both operands, which only changes the order within one instruction. */
    DN_METHOD void multiply()
    {
        uint32_t token = dn_lane() / 4;
        dn_change own = change_of(token);
        auto own_up = reinterpret_cast<unsigned long long>(own.up_OR);
        const uint16_t *low_R =
            static_cast<const uint16_t *>(set.low) + dn_first_low(&set, first_token + token, part);
        for (uint32_t left = dn_ballot(own.rank > 0); left;) {
            unsigned leader = __ffs(static_cast<int>(left)) - 1;
            unsigned long long up = dn_shuffle(own_up, leader);
            // NOLINTNEXTLINE(performance-no-int-to-ptr): lanes exchange only numbers.
            const auto *up_OR = reinterpret_cast<const uint16_t *>(up);
            uint32_t rank = dn_shuffle(own.rank, leader);
            bool takes_part = own.rank > 0 && own_up == up;
            uint32_t lanes = dn_ballot(takes_part);
            float sums[STRIPS][4] = {};
            DN_NO_UNROLL
            for (uint32_t step = 0; step < rank; step += DN_STEP_COLUMNS) {
                uint32_t r = step + dn_lane() % 4 * 4;
                uint2 low = takes_part ? dn_load<uint2>(low_R + r) : uint2{0, 0}, ups[2 * STRIPS];
                DN_UNROLL
                for (int i = 0; i < 2 * STRIPS; i++)
                    ups[i] = dn_load<uint2>(up_OR + row_at(2 * i) * rank + r);
                DN_UNROLL
                for (int s = 0; s < STRIPS; s++) {
                    uint2 upper = ups[2 * s], lower = ups[2 * s + 1];
                    dn_mma_bf16(sums[s], {upper.x, lower.x, upper.y, lower.y}, low.x, low.y);
                }
            }
            DN_UNROLL
            for (int i = 0; i < STRIPS * 4; i++)
                if (lanes >> dn_fragment_token(i) * 4 & 1)
                    values[i] = sums[i / 4][i % 4];
            left &= ~lanes;
        }
    }

    /* Without an adapter a value is -0, which changes no bit of what it is added to. */
    template <bool IS_PLAIN> DN_METHOD void find()
    {
        DN_UNROLL
        for (float &value : values)
            value = -0.0F;
        if (!set.slot_T)
            return;
        if constexpr (IS_PLAIN)
            multiply_plainly();
        else
            multiply();
    }
};

#endif
