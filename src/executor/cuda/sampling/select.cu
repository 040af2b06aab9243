/* The passes of a draw that have one block for a row: top-k, top-p, the rank and the top-n. They
 * find a place in the row's order 11 bits at a time, with histograms of whole numbers, whose sums
 * do not depend on the order of the atomics. */
#include "executor/cuda/sampling/rows.cuh"

enum { DIGIT_BITS = 11, PER_LANE = DN_SELECT_BUCKETS / DN_WARP, LOADS = 8 };
static_assert(DN_SELECT_BUCKETS == 1 << DIGIT_BITS && PER_LANE == 2 * DN_WARP);

typedef dn_cuda_select_shared histogram;

template <typename F> DN_DEVICE void for_each_logit(const float *row, uint32_t count, F visit)
{
    for (uint32_t first = threadIdx.x; first < count; first += LOADS * blockDim.x) {
        float logits[LOADS];
        DN_UNROLL
        for (int i = 0; i < LOADS; i++)
            logits[i] = first + i * blockDim.x < count ? row[first + i * blockDim.x] : 0;
        DN_UNROLL
        for (int i = 0; i < LOADS; i++)
            if (first + i * blockDim.x < count)
                visit(logits[i], first + i * blockDim.x);
    }
}

/* Shared memory has no quick atomic of 64 bits. */
DN_DEVICE void add_weight(histogram *h, uint32_t bucket, uint64_t weight)
{
    uint32_t low = (uint32_t)weight, high = weight >> 32;
    if (low)
        high += atomicAdd(&h->low[bucket], low) + low < low;
    if (high)
        atomicAdd(&h->high[bucket], high);
}

DN_DEVICE uint64_t weight_in(const histogram *h, uint32_t bucket)
{
    return (uint64_t)h->high[bucket] << 32 | h->low[bucket];
}

/* The first lane at which the weights reach `missing`, from which it takes those before. */
DN_DEVICE uint32_t lane_that_reaches(uint64_t weight, uint64_t *missing)
{
    uint64_t through = weight;
    DN_UNROLL
    for (unsigned distance = 1; distance < DN_WARP; distance *= 2) {
        uint64_t earlier = dn_shuffle(through, (dn_lane() - distance) % DN_WARP);
        through += dn_lane() >= distance ? earlier : 0;
    }
    uint32_t lane = __popc(dn_ballot(through < *missing));
    *missing -= dn_shuffle(through - weight, lane);
    return lane;
}

/* By one warp. If nothing is `missing` yet, `share` of the total is. */
DN_DEVICE void choose_bucket(histogram *h, uint64_t missing, float share)
{
    uint64_t weight = 0;
    for (uint32_t i = 0; i < PER_LANE; i++)
        weight += weight_in(h, dn_lane() * PER_LANE + (i + dn_lane()) % PER_LANE);
    if (!missing)
        missing = (uint64_t)fmax(ceil((double)dn_warp_sum(weight) * share), 1.0);
    uint32_t bucket = lane_that_reaches(weight, &missing) * PER_LANE, own = bucket + 2 * dn_lane();
    bucket += 2 * lane_that_reaches(weight_in(h, own) + weight_in(h, own + 1), &missing);
    if (weight_in(h, bucket) < missing)
        missing -= weight_in(h, bucket++);
    if (dn_lane() == 0) {
        h->bucket = bucket;
        h->missing = missing;
        h->is_exact = weight_in(h, bucket) == missing;
    }
}

/* The last place to keep, so that the weights of those kept reach `wanted`, or if that is 0,
 * `share` of them all. Only its first `bits` are chosen, so 32 keeps ties together. */
template <typename F>
DN_DEVICE uint64_t last_place(const float *row, uint32_t count, uint64_t wanted, float share,
                              int bits, F weight_of)
{
    histogram *h = dn_shared<histogram>();
    uint64_t first = 0, span = UINT64_MAX;
    for (int known = 0; known < bits;) {
        known = min(known + (int)DIGIT_BITS, bits);
        int shift = 64 - known;
        for (uint32_t bucket = threadIdx.x; bucket < DN_SELECT_BUCKETS; bucket += blockDim.x)
            h->low[bucket] = h->high[bucket] = 0;
        __syncthreads();
        for_each_logit(row, count, [&](float logit, uint32_t index) {
            uint64_t offset = place_of(logit, index) - first;
            if (offset <= span)
                add_weight(h, offset >> shift, weight_of(logit));
        });
        __syncthreads();
        if (dn_warp() == 0)
            choose_bucket(h, wanted, share);
        __syncthreads();
        first += (uint64_t)h->bucket << shift;
        span = ((uint64_t)1 << shift) - 1;
        wanted = h->missing;
        if (h->is_exact)
            break;
    }
    return first + span;
}

DN_DEVICE uint64_t last_of_top(const float *row, uint32_t count, uint32_t top, int bits)
{
    return top && top < count ? last_place(row, count, top, 0, bits, [](float) { return 1U; })
                              : UINT64_MAX;
}

DN_KERNEL(draw_filter, dn_cuda_draw_arguments, DN_SELECT_THREADS, 1)
{
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    const dn_cuda_draw &draw = a.draws[blockIdx.x];
    dn_cuda_draw_state *state = &a.states[blockIdx.x];
    if (!state->needs_noise)
        return;
    const float *row = adjusted_row(a, draw, blockIdx.x);
    float peak = state->adjusted_peak, scale = 1 / draw.temperature;
    uint32_t last = state->last_kept;
    last = min(last, (uint32_t)(last_of_top(row, a.vocabulary, draw.top_k, 32) >> 32));
    if (draw.top_p < 1) {
        auto mass = [=](float logit) {
            bool counts = logit > -INFINITY && key_of(logit) <= last;
            return counts ? (uint64_t)(expf(scaled(logit, peak, scale)) * 0x1p36F) : 0;
        };
        last = min(last, (uint32_t)(last_place(row, a.vocabulary, 0, draw.top_p, 32, mass) >> 32));
    }
    __syncthreads();
    if (threadIdx.x == 0)
        state->last_kept = last;
}

DN_KERNEL(draw_rank, dn_cuda_draw_arguments, DN_SELECT_THREADS, 1)
{
    dn_wait_for_earlier_kernels();
    const dn_cuda_draw &draw = a.draws[blockIdx.x];
    int32_t winner = a.states[blockIdx.x].index;
    if (!draw.wants_logprobs || winner < 0)
        return;
    histogram *h = dn_shared<histogram>();
    const float *row = raw_row(a, draw);
    uint64_t last = last_of_top(row, a.vocabulary, draw.top_count, 64);
    if (threadIdx.x == 0)
        h->greater = h->gathered = 0;
    __syncthreads();

    dunlin_logprob *top = draw.top;
    float own = row[winner];
    uint32_t greater = 0;
    for_each_logit(row, a.vocabulary, [&](float logit, uint32_t index) {
        greater += logit > own;
        if (top && place_of(logit, index) <= last)
            dn_store(top + atomicAdd(&h->gathered, 1U), make_uint2(index, __float_as_uint(logit)));
    });
    greater = dn_warp_sum(greater);
    if (dn_lane() == 0)
        atomicAdd(&h->greater, greater);
    __syncthreads();
    if (threadIdx.x == 0) {
        a.results[blockIdx.x].logit = own;
        a.results[blockIdx.x].rank = h->greater + 1;
    }
}
