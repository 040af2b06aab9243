/* Lists a token's best keys. A block finds the lowest score that is chosen, a byte of its rank at a
 * time, and then takes all keys above that and the earliest of those that equal it. */
#include "executor/cuda/device/device.cuh"

#include "executor/cuda/indexer/arguments.h"

namespace
{

enum { LOADS = 8 };

/* Orders as the scores do. */
DN_DEVICE uint32_t rank_of(float score)
{
    uint32_t bits = __float_as_uint(score + 0.0F);
    return bits >> 31 ? ~bits : bits | 1U << 31;
}

/* The keys of a warp, which come after those of the warp before. */
struct stretch {
    const float *score_S;
    uint32_t begin, end;

    /* All lanes call visit(key, rank, exists) together, in ascending order. */
    template <typename Visit> DN_METHOD void for_each(Visit visit) const
    {
        for (uint32_t first = begin; first < end; first += LOADS * DN_WARP) {
            float scores[LOADS];
            DN_UNROLL
            for (uint32_t i = 0; i < LOADS; i++)
                scores[i] = score_S[min(first + i * DN_WARP + dn_lane(), end - 1)];
            DN_UNROLL
            for (uint32_t i = 0; i < LOADS; i++) {
                uint32_t key = first + i * DN_WARP + dn_lane();
                if (first + i * DN_WARP < end)
                    visit(key, rank_of(scores[i]), key < end);
            }
        }
    }
};

/* Gives the highest bin from which on there are `wanted` keys, and takes those above it off that.
 */
DN_DEVICE uint32_t find_bin(const uint32_t *bins, uint32_t &wanted)
{
    constexpr uint32_t OWN = DN_CUDA_RANK_BINS / DN_WARP;
    uint32_t bin = DN_CUDA_RANK_BINS - 1 - dn_lane() * OWN, own = 0;
    for (uint32_t i = 0; i < OWN; i++)
        own += bins[bin - i];
    uint32_t so_far = own;
    for (uint32_t distance = 1; distance < DN_WARP; distance *= 2) {
        uint32_t before = dn_shuffle(so_far, (dn_lane() - distance) % DN_WARP);
        so_far += dn_lane() >= distance ? before : 0;
    }
    uint32_t finder = __ffs(dn_ballot(so_far >= wanted)) - 1, left = wanted - (so_far - own);
    for (; dn_lane() == finder && bins[bin] < left; bin--)
        left -= bins[bin];
    wanted = dn_shuffle(left, finder);
    return dn_shuffle(bin, finder);
}

/* `wanted` ends as the number of chosen keys that have this rank. */
DN_DEVICE uint32_t find_lowest_rank(const stretch &keys, uint32_t &wanted)
{
    uint32_t *bins = dn_shared<uint32_t>(), lowest = 0, known = 0;
    for (uint32_t i = threadIdx.x; i < DN_CUDA_RANK_DIGITS * DN_CUDA_RANK_BINS; i += blockDim.x)
        bins[i] = 0;
    __syncthreads();
    DN_NO_UNROLL
    for (int shift = 24; shift >= 0; shift -= 8, bins += DN_CUDA_RANK_BINS) {
        keys.for_each([&](uint32_t, uint32_t rank, bool exists) {
            if (exists && (rank & known) == lowest)
                atomicAdd(bins + (rank >> shift & 0xff), 1U);
        });
        __syncthreads();
        lowest |= find_bin(bins, wanted) << shift;
        known |= 0xffU << shift;
    }
    return lowest;
}

/* The keys of earlier warps that are above the lowest rank, and that have it. */
DN_DEVICE uint2 count_before(const stretch &keys, uint32_t lowest)
{
    uint2 *counts =
        reinterpret_cast<uint2 *>(dn_shared<uint32_t>() + DN_CUDA_RANK_DIGITS * DN_CUDA_RANK_BINS);
    uint2 count = {0, 0};
    keys.for_each([&](uint32_t, uint32_t rank, bool exists) {
        count.x += exists && rank > lowest, count.y += exists && rank == lowest;
    });
    count = {dn_warp_sum(count.x), dn_warp_sum(count.y)};
    if (dn_lane() == 0)
        counts[dn_warp()] = count;
    __syncthreads();
    count = dn_lane() < dn_warp() ? counts[dn_lane()] : uint2{0, 0};
    return {dn_warp_sum(count.x), dn_warp_sum(count.y)};
}

} // namespace

DN_KERNEL(dn_choose_keys, dn_cuda_indexing, DN_CUDA_MOST_CHOOSING_THREADS, 1)
{
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    uint32_t token = a.first_token + blockIdx.x;
    if (token >= *a.batch.count || !dn_cuda_gathers(&a.batch.row_T[token], a.chosen))
        return;
    const dn_cuda_row row = a.batch.row_T[token];
    uint32_t end = row.position + 1;
    uint32_t each = (end - row.first_key + blockDim.x - 1) / blockDim.x * DN_WARP;
    uint32_t begin = row.first_key + dn_warp() * each;
    stretch keys = {a.score_TS + (size_t)blockIdx.x * a.score_stride, begin,
                    min(begin + each, end)};

    uint32_t ties = a.chosen, lowest = find_lowest_rank(keys, ties);
    uint2 before = count_before(keys, lowest);
    uint32_t *chosen_S = a.chosen_TS + (size_t)token * a.chosen,
             lower_lanes = (1U << dn_lane()) - 1;
    keys.for_each([&](uint32_t key, uint32_t rank, bool exists) {
        uint32_t above = dn_ballot(exists && rank > lowest);
        uint32_t equal = dn_ballot(exists && rank == lowest);
        uint32_t earlier_ties = before.y + __popc(equal & lower_lanes);
        if (exists && (rank > lowest || (rank == lowest && earlier_ties < ties)))
            chosen_S[before.x + __popc(above & lower_lanes) + min(earlier_ties, ties)] =
                dn_cuda_page_of(a.batch, &row, a.cache.table, key) * DN_CUDA_PAGE_KEYS +
                key % DN_CUDA_PAGE_KEYS;
        before.x += __popc(above), before.y += __popc(equal);
    });
}
