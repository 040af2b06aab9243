/* The passes of a draw that have a block for each chunk of each row. The last block of a row adds
 * up its chunks, always in one order. */
#include "executor/cuda/sampling/rows.cuh"

enum { PER_THREAD = DN_CHUNK_LOGITS / DN_CHUNK_THREADS };

typedef dn_cuda_draw_summary summary;

DN_DEVICE summary empty_summary()
{
    return {UINT64_MAX, -INFINITY, 0};
}

/* A NaN or +infinity leaves a sum that is NaN. */
DN_DEVICE float share(float value, float peak)
{
    return value == -INFINITY ? 0 : expf(value - peak);
}

DN_DEVICE summary merge_lanes(summary own)
{
    DN_UNROLL
    for (int distance = DN_WARP / 2; distance; distance /= 2)
        own.best = min(own.best, dn_shuffle_xor(own.best, distance));
    float peak = dn_warp_max(own.peak);
    return {own.best, peak, dn_warp_sum(own.sum * share(own.peak, peak))};
}

/* By one warp. */
DN_DEVICE summary merge_all(const summary *parts, uint32_t count)
{
    summary own = empty_summary();
    for (uint32_t i = dn_lane(); i < count; i += DN_WARP) {
        summary part = parts[i];
        float peak = fmaxf(own.peak, part.peak);
        own = {min(own.best, part.best), peak,
               own.sum * share(own.peak, peak) + part.sum * share(part.peak, peak)};
    }
    return merge_lanes(own);
}

/* True in the one thread of a row's blocks that gets the summary of them all. */
DN_DEVICE bool merge_row(const dn_cuda_draw_arguments &a, summary *own)
{
    summary *warps = dn_shared<dn_cuda_chunk_shared>()->warps;
    summary *chunks = a.summaries + (size_t)blockIdx.x * gridDim.y;
    summary of_warp = merge_lanes(*own);
    if (dn_lane() == 0)
        warps[dn_warp()] = of_warp;
    __syncthreads();
    if (dn_warp() == 0) {
        summary of_chunk = merge_all(warps, blockDim.x / DN_WARP);
        if (threadIdx.x == 0)
            chunks[blockIdx.y] = of_chunk;
    }
    if (!dn_is_last_block(&a.states[blockIdx.x].arrived_blocks, gridDim.y) || dn_warp() != 0)
        return false;
    *own = merge_all(chunks, gridDim.y);
    return threadIdx.x == 0;
}

DN_DEVICE uint32_t own_offset(int i)
{
    return i * blockDim.x + threadIdx.x;
}

DN_DEVICE uint32_t own_index(int i)
{
    return blockIdx.y * DN_CHUNK_LOGITS + own_offset(i);
}

DN_DEVICE void load_chunk(float (&logits)[PER_THREAD], const float *row, uint32_t vocabulary)
{
    DN_UNROLL
    for (int i = 0; i < PER_THREAD; i++)
        logits[i] = own_index(i) < vocabulary ? row[own_index(i)] : -INFINITY;
}

DN_DEVICE void adjust(float (&logits)[PER_THREAD], const dn_cuda_draw &draw, uint32_t vocabulary)
{
    dn_cuda_chunk_shared *chunk = dn_shared<dn_cuda_chunk_shared>();
    uint32_t first = blockIdx.y * DN_CHUNK_LOGITS;
    DN_UNROLL
    for (int i = 0; i < PER_THREAD; i++)
        chunk->logits[own_offset(i)] = logits[i];
    if (threadIdx.x < blockDim.x * PER_THREAD / 32) {
        uint32_t word = first / 32 + threadIdx.x;
        chunk->mask[threadIdx.x] = draw.mask && word * 32 < vocabulary ? draw.mask[word] : ~0U;
    }
    __syncthreads();
    if (draw.edits) {
        uint32_t end = draw.edit_ends[blockIdx.y + 1];
        for (uint32_t e = draw.edit_ends[blockIdx.y] + threadIdx.x; e < end; e += blockDim.x) {
            dn_logit_edit edit = draw.edits[e];
            float *logit = &chunk->logits[edit.token - first];
            *logit = dn_edited_logit(*logit, &edit, draw.repetition_penalty);
        }
    }
    __syncthreads();
    DN_UNROLL
    for (int i = 0; i < PER_THREAD; i++) {
        bool is_allowed = chunk->mask[own_offset(i) / 32] >> own_offset(i) % 32 & 1;
        logits[i] = is_allowed ? chunk->logits[own_offset(i)] : -INFINITY;
    }
}

DN_DEVICE int32_t token_at(const dn_cuda_draw_arguments &a, int32_t index)
{
    return index >= 0 && a.token_of ? a.token_of[index] : index;
}

DN_DEVICE void settle(const dn_cuda_draw_arguments &a, const dn_cuda_draw &draw, int32_t index)
{
    int32_t token = token_at(a, index);
    a.states[blockIdx.x].index = index;
    a.results[blockIdx.x].token = token;
    if (a.drawn)
        a.drawn[draw.row] = max(token, 0);
}

/* Sums the softmax, edits and masks, and settles every draw that needs no noise. */
DN_KERNEL(draw_scan, dn_cuda_draw_arguments, DN_CHUNK_THREADS, 1)
{
    dn_let_next_kernel_start();
    const dn_cuda_draw draw = a.draws[blockIdx.x];
    float logits[PER_THREAD];
    load_chunk(logits, raw_row(a, draw), a.vocabulary);
    summary own = empty_summary();
    DN_UNROLL
    for (int i = 0; i < PER_THREAD; i++)
        own.peak = fmaxf(own.peak, logits[i]);
    DN_UNROLL
    for (int i = 0; i < PER_THREAD; i++)
        own.sum += share(logits[i], own.peak);

    bool is_adjusted = draw.mask || draw.edits;
    if (is_adjusted)
        adjust(logits, draw, a.vocabulary);
    DN_UNROLL
    for (int i = 0; i < PER_THREAD; i++) {
        own.best = min(own.best, place_of(logits[i], own_index(i)));
        if (is_adjusted && draw.temperature > 0 && own_index(i) < a.vocabulary)
            a.adjusted[(size_t)blockIdx.x * a.vocabulary + own_index(i)] = logits[i];
    }
    if (!merge_row(a, &own))
        return;

    float peak = value_of(own.best >> 32);
    bool is_number = own.sum > 0, is_given = draw.given != DN_DRAW_TOKEN;
    bool has_winner = is_number && fabsf(peak) < INFINITY;
    dn_cuda_draw_state *state = &a.states[blockIdx.x];
    state->adjusted_peak = peak;
    state->last_kept =
        key_of(draw.min_p > 0 ? peak + draw.temperature * logf(draw.min_p) : -INFINITY);
    state->needs_noise = has_winner && !is_given && draw.temperature > 0;
    a.results[blockIdx.x].peak = own.peak;
    a.results[blockIdx.x].sum = own.sum;
    settle(a, draw, is_number && is_given ? draw.given : has_winner ? (int32_t)own.best : -1);
}

/* Noise is large where u is small, and there a float holds u well. */
DN_DEVICE float gumbel(uint64_t random)
{
    float u = (float)(random >> 11 | 1) * 0x1p-53F;
    return -logf(-log1pf(-fminf(u, 1 - 0x1p-24F)));
}

DN_KERNEL(draw_with_noise, dn_cuda_draw_arguments, DN_CHUNK_THREADS, 1)
{
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    const dn_cuda_draw_state *state = &a.states[blockIdx.x];
    if (!state->needs_noise)
        return;
    const dn_cuda_draw draw = a.draws[blockIdx.x];
    float logits[PER_THREAD], peak = state->adjusted_peak, scale = 1 / draw.temperature;
    uint32_t last_kept = state->last_kept;
    load_chunk(logits, adjusted_row(a, draw, blockIdx.x), a.vocabulary);
    summary own = empty_summary();
    DN_UNROLL
    for (int i = 0; i < PER_THREAD; i++)
        if (logits[i] > -INFINITY && key_of(logits[i]) <= last_kept) {
            float noise = gumbel(dn_mix(draw.noise + token_at(a, own_index(i))));
            own.best =
                min(own.best, place_of(scaled(logits[i], peak, scale) + noise, own_index(i)));
        }
    if (merge_row(a, &own))
        settle(a, draw, (int32_t)own.best);
}
