/* Paged attention on tensor cores. A row goes through the same operations in every form: a running
 * softmax a page at a time, started anew in each segment. So its bits depend neither on its
 * neighbours in the tile, nor on whether the tile is split. */
#ifndef DUNLIN_EXECUTOR_CUDA_ATTENTION_ATTEND_CUH
#define DUNLIN_EXECUTOR_CUDA_ATTENTION_ATTEND_CUH

#include "executor/cuda/attention/merge.cuh"

namespace
{

enum { PAGE_FRAGMENTS = DN_CUDA_PAGE_KEYS / 8 };

/* In a fragment, a thread has two numbers of an upper row and two of the row eight below. */
template <typename F> struct segment {
    float sums[F::value_fragments][4];
    softmax rows[2]; /* a sum is only of this thread's keys */
};

template <typename F> DN_DEVICE uint32_t first_warp_row()
{
    return dn_warp() / F::sharers * DN_CUDA_TILE_ROWS;
}

template <typename F> DN_DEVICE uint32_t thread_row(int half)
{
    return first_warp_row<F>() + half * 8 + dn_lane() / 4;
}

DN_DEVICE uint32_t thread_column(int fragment)
{
    return fragment * 8 + dn_lane() % 4 * 2;
}

template <typename F> DN_DEVICE uint32_t first_warp_dim()
{
    return dn_warp() % F::sharers * F::value_fragments * 8;
}

template <typename F> DN_DEVICE void clear(segment<F> &s)
{
    DN_UNROLL
    for (int i = 0; i < F::value_fragments * 4; i++)
        s.sums[i / 4][i % 4] = 0;
    s.rows[0] = s.rows[1] = {NO_PEAK, 0};
}

template <typename F> DN_DEVICE void score_own_keys(const char *keys, float (*scores)[4])
{
    uint32_t lane = dn_lane(), first_key = dn_warp() % F::sharers * F::key_fragments * 8;
    const char *query_row =
        dn_shared<char>() + (first_warp_row<F>() + lane % 16) * F::row_bytes + lane / 16 * 16;
    const char *key_row = keys + (first_key + lane % 8) * F::row_bytes + lane / 8 * 16;
    DN_UNROLL
    for (int i = 0; i < F::key_fragments * 4; i++)
        scores[i / 4][i % 4] = 0;
    DN_UNROLL
    for (int d = 0; d < F::key_dims; d += 32) {
        uint32_t near[4], far[4];
        dn_load_matrices(near, query_row + 2 * d);
        dn_load_matrices(far, query_row + 2 * d + 32);
        DN_UNROLL
        for (int j = 0; j < F::key_fragments; j++) {
            uint32_t key[4];
            dn_load_matrices(key, key_row + j * 8 * F::row_bytes + 2 * d);
            dn_mma_bf16(scores[j], near, key[0], key[1]);
            dn_mma_bf16(scores[j], far, key[2], key[3]);
        }
    }
}

/* Every warp of the block calls this. The barrier of the next page frees the buffer. */
template <typename F> DN_DEVICE void share_scores(bool is_active, float (*scores)[4])
{
    float4 *shared = reinterpret_cast<float4 *>(shared_scores<F>()) +
                     dn_warp() / F::sharers * PAGE_FRAGMENTS * DN_WARP + dn_lane();
    DN_UNROLL
    for (int j = 0; j < F::key_fragments; j++)
        if (is_active)
            dn_store(shared + (dn_warp() % F::sharers * F::key_fragments + j) * DN_WARP,
                     float4{scores[j][0], scores[j][1], scores[j][2], scores[j][3]});
    __syncthreads();
    DN_UNROLL
    for (int j = 0; j < PAGE_FRAGMENTS; j++)
        if (is_active) {
            float4 x = dn_load<float4>(shared + j * DN_WARP);
            scores[j][0] = x.x, scores[j][1] = x.y, scores[j][2] = x.z, scores[j][3] = x.w;
        }
}

DN_DEVICE void scale_by_key(float (*scores)[4], const float *scale_S)
{
    DN_UNROLL
    for (int j = 0; j < PAGE_FRAGMENTS; j++) {
        float2 scale = dn_load<float2>(scale_S + thread_column(j));
        scores[j][0] *= scale.x, scores[j][1] *= scale.y;
        scores[j][2] *= scale.x, scores[j][3] *= scale.y;
    }
}

template <typename F>
DN_DEVICE void mask(const dn_cuda_attending &a, const tile &t, uint32_t first_key,
                    float (*scores)[4])
{
    DN_UNROLL
    for (int half = 0; half < 2; half++) {
        sight seen = sight_of<F>(a, t, thread_row<F>(half));
        DN_UNROLL
        for (int i = 0; i < 2 * PAGE_FRAGMENTS; i++)
            if (!sees(seen, first_key + thread_column(i / 2) + i % 2))
                scores[i / 2][2 * half + i % 2] = -INFINITY;
    }
}

/* Turns scores into weights, and fades what was summed under a lower peak. */
template <typename F> DN_DEVICE void exponentiate(segment<F> &s, float (*scores)[4])
{
    DN_UNROLL
    for (int half = 0; half < 2; half++) {
        softmax &row = s.rows[half];
        float peak = row.peak;
        DN_UNROLL
        for (int i = 0; i < 2 * PAGE_FRAGMENTS; i++)
            peak = fmaxf(peak, scores[i / 2][2 * half + i % 2]);
        peak = dn_warp_max<4>(peak);
        float fade = dn_fast_exp2(row.peak - peak);
        row = {peak, row.sum * fade};
        DN_UNROLL
        for (int i = 0; i < 2 * PAGE_FRAGMENTS; i++) {
            float &score = scores[i / 2][2 * half + i % 2];
            score = dn_fast_exp2(score - peak);
            row.sum += score;
        }
        DN_UNROLL
        for (int i = 0; i < 2 * F::value_fragments; i++)
            s.sums[i / 2][2 * half + i % 2] *= fade;
    }
}

template <typename F>
DN_DEVICE void weigh_values(segment<F> &s, const float (*weights)[4], const char *values)
{
    uint32_t packed[2][4];
    DN_UNROLL
    for (int i = 0; i < 2 * PAGE_FRAGMENTS; i++)
        packed[i / 4][i % 4] =
            dn_pack_bf16(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
    const char *value_row = values + dn_lane() * F::row_bytes + 2 * first_warp_dim<F>();
    DN_UNROLL
    for (int j = 0; j < F::value_fragments; j++) {
        uint32_t value[4];
        dn_load_matrices<true>(value, value_row + j * 16);
        dn_mma_bf16(s.sums[j], packed[0], value[0], value[1]);
        dn_mma_bf16(s.sums[j], packed[1], value[2], value[3]);
    }
}

/* `top` and `bottom` are what the warp's first and last rows see. */
template <typename F>
DN_DEVICE void attend_page(const dn_cuda_attending &a, const tile &t, segment<F> &s, float scale,
                           sight top, sight bottom, uint32_t page, const char *stage)
{
    uint32_t first_key = page * DN_CUDA_PAGE_KEYS, last_key = first_key + DN_CUDA_PAGE_KEYS - 1;
    bool is_active =
        first_warp_row<F>() < t.item.rows && first_key <= bottom.last && last_key >= top.first;
    const float *scales = reinterpret_cast<const float *>(stage);
    const char *keys = stage + DN_CUDA_SCALES_BYTES;
    float scores[PAGE_FRAGMENTS][4];
    if (is_active)
        score_own_keys<F>(keys, scores);
    if constexpr (F::sharers > 1)
        share_scores<F>(is_active, scores);
    if (!is_active)
        return;
    if (a.cache.type == DN_I8)
        scale_by_key(scores, scales);
    DN_UNROLL
    for (int i = 0; i < PAGE_FRAGMENTS * 4; i++)
        scores[i / 4][i % 4] *= scale;
    if (first_key < bottom.first || last_key > top.last)
        mask<F>(a, t, first_key, scores);
    exponentiate(s, scores);
    if (a.cache.type == DN_I8)
        scale_by_key(scores, scales + DN_CUDA_PAGE_KEYS);
    weigh_values(s, scores, keys + (a.cache.is_latent ? 0 : DN_CUDA_PAGE_KEYS * F::row_bytes));
}

template <typename F> DN_DEVICE softmax whole_row(const segment<F> &s, int half)
{
    return {s.rows[half].peak, dn_warp_sum<4>(s.rows[half].sum)};
}

template <typename F>
DN_DEVICE void leave_state(const dn_cuda_attending &a, const tile &t, const segment<F> &s)
{
    DN_UNROLL
    for (int half = 0; half < 2; half++) {
        softmax row = whole_row(s, half);
        if (thread_row<F>(half) >= t.item.rows)
            continue;
        float *state = state_of<F>(a, t, t.item.part, thread_row<F>(half));
        DN_UNROLL
        for (int j = 0; j < F::value_fragments; j++)
            dn_store(state + first_warp_dim<F>() + thread_column(j),
                     float2{s.sums[j][2 * half], s.sums[j][2 * half + 1]});
        if (first_warp_dim<F>() + thread_column(0) == 0)
            dn_store(state + F::value_dims, float2{row.peak, row.sum});
    }
}

/* Merges a segment into the totals, or after the last one writes the results. The totals wait in
 * global memory, since they are needed so rarely and would double the registers. */
template <typename F>
DN_DEVICE void end_segment(const dn_cuda_attending &a, const tile &t, segment<F> &s, bool is_first,
                           bool is_last)
{
    float4 *kept = reinterpret_cast<float4 *>(a.totals) +
                   blockIdx.x * (F::value_fragments + 1) * F::threads + threadIdx.x;
    float4 *kept_rows = kept + F::value_fragments * F::threads;
    softmax totals[2];
    if (is_first) {
        totals[0] = first_total(a, t, thread_row<F>(0));
        totals[1] = first_total(a, t, thread_row<F>(1));
    } else {
        float4 rows = dn_load<float4>(kept_rows);
        totals[0] = {rows.x, rows.y}, totals[1] = {rows.z, rows.w};
    }
    blend upper = merge(totals[0], whole_row(s, 0)), lower = merge(totals[1], whole_row(s, 1));
    DN_UNROLL
    for (int j = 0; j < F::value_fragments; j++) {
        float4 total = is_first ? float4{0, 0, 0, 0} : dn_load<float4>(kept + j * F::threads);
        float(&sums)[4] = s.sums[j];
        sums[0] = mix(upper, total.x, sums[0]), sums[1] = mix(upper, total.y, sums[1]);
        sums[2] = mix(lower, total.z, sums[2]), sums[3] = mix(lower, total.w, sums[3]);
    }
    if (!is_last) {
        DN_UNROLL
        for (int j = 0; j < F::value_fragments; j++)
            dn_store(kept + j * F::threads,
                     float4{s.sums[j][0], s.sums[j][1], s.sums[j][2], s.sums[j][3]});
        dn_store(kept_rows, float4{totals[0].peak, totals[0].sum, totals[1].peak, totals[1].sum});
        return;
    }
    DN_UNROLL
    for (int half = 0; half < 2; half++) {
        if (thread_row<F>(half) >= t.item.rows)
            continue;
        /* Before any store, so that the gates' loads overlap. */
        if (a.gates) {
            const float *gate_H = gates_of(a, t, thread_row<F>(half));
            DN_UNROLL
            for (int i = 0; i < 2 * F::value_fragments; i++)
                s.sums[i / 2][2 * half + i % 2] *=
                    opening(a, gate_H, first_warp_dim<F>() + thread_column(i / 2) + i % 2);
        }
        result to = result_of(a, t, thread_row<F>(half), totals[half]);
        DN_UNROLL
        for (int j = 0; j < F::value_fragments; j++)
            write_pair(a, to, first_warp_dim<F>() + thread_column(j), s.sums[j][2 * half],
                       s.sums[j][2 * half + 1]);
    }
}

template <typename F> DN_DEVICE void attend_tile(const dn_cuda_attending &a, const tile &t)
{
    const uint32_t begin = t.item.begin, end = t.item.end;
    sight seen = {sight_of<F>(a, t, 0).first, sight_of<F>(a, t, F::rows).last};
    /* Each page's number is loaded a turn before its copies need it. */
    uint32_t upcoming = locate_page<F>(a, t, begin);
    auto fetch = [&](uint32_t page) {
        if (page < end)
            fetch_page<F>(a, t, upcoming, seen, page * DN_CUDA_PAGE_KEYS,
                          shared_stage<F>(a, page % F::stages));
        dn_commit_copies();
        upcoming = locate_page<F>(a, t, min(page + 1, end - 1));
    };
    fetch_queries<F>(a, t);
    DN_NO_UNROLL
    for (uint32_t page = begin; page < begin + F::stages - 1; page++)
        fetch(page);

    sight top = sight_of<F>(a, t, first_warp_row<F>());
    sight bottom = sight_of<F>(a, t, first_warp_row<F>() + DN_CUDA_TILE_ROWS - 1);
    float scale = a.scale * LOG2_E * dn_cuda_fp8_scale(a.cache.key_scale_K, t.kv_head);
    for (uint32_t page = begin; page < end;) {
        bool is_first = page == begin;
        segment<F> s;
        clear(s);
        for (uint32_t stop = min(dn_cuda_segment_end(page), end); page < stop; page++) {
            char *stage = shared_stage<F>(a, page % F::stages);
            if constexpr (F::stages == 1) {
                __syncthreads();
                fetch(page);
            }
            dn_wait_for_copies<(F::stages > 1 ? F::stages - 2 : 0)>();
            if (a.cache.type != DN_BF16)
                widen_page<F>(a.cache, stage);
            __syncthreads();
            if constexpr (F::stages > 1)
                fetch(page + F::stages - 1);
            attend_page(a, t, s, scale, top, bottom, page, stage);
        }
        if (first_warp_row<F>() >= t.item.rows)
            continue;
        if (t.item.parts > 1)
            leave_state(a, t, s);
        else
            end_segment(a, t, s, is_first, page == end);
    }
    if (t.item.parts == 1)
        __syncthreads();
    else if (dn_is_last_block(a.arrivals + t.item.first_state * a.cache.heads + t.kv_head,
                              t.item.parts))
        merge_parts<F>(a, t);
}

template <typename F> DN_DEVICE tile find_tile(const dn_cuda_attending &a, uint32_t index)
{
    const dn_cuda_item *items = reinterpret_cast<const dn_cuda_item *>(
        reinterpret_cast<const char *>(a.items) + a.items->offset);
    dn_cuda_item item = items[index / a.cache.heads];
    const dn_cuda_row &first = a.batch.row_T[item.first_token];
    return {item,
            index % a.cache.heads,
            a.heads / a.cache.heads,
            first.position,
            dn_cuda_first_key(&first, a.window),
            dn_cuda_last_ahead(&first, a.window),
            F::gathers ? a.chosen_TS + (size_t)item.first_token * a.chosen
                       : a.batch.pages + first.first_page + a.cache.table * first.table_pages};
}

/* While the kernel before still writes the step's keys, memory is idle. When few blocks have work,
 * their first segments fit in the L2 cache, and one stream's attention is then all there. */
template <typename F>
DN_DEVICE void warm_up(const dn_cuda_attending &a, const tile &t, bool are_few)
{
    constexpr uint32_t LINE_BYTES = 128;
    uint32_t end =
        min(t.item.end, t.item.begin + (are_few ? DN_CUDA_SHORT_SEGMENT : F::stages - 1));
    for (uint32_t page = t.item.begin; page < end; page++) {
        const char *cached = dn_cuda_cached_head(&a.cache, t.pages[page], t.kv_head);
        for (uint32_t at = threadIdx.x * LINE_BYTES; at < a.cache.head_bytes;
             at += F::threads * LINE_BYTES)
            dn_prefetch_l2(cached + at);
    }
}

/* The items are sorted by length, and blocks take them to and fro, which evens out their sums. */
template <typename F> DN_DEVICE void attend(const dn_cuda_attending &a)
{
    uint32_t count = a.items->count * a.cache.heads;
    for (uint32_t round = 0;; round++) {
        uint32_t index = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
        tile t;
        if (index < count)
            t = find_tile<F>(a, index);
        if (round == 0) {
            if (F::tiles == 1 && !F::gathers && index < count)
                warm_up<F>(a, t, 2 * count <= gridDim.x);
            dn_wait_for_earlier_kernels();
            dn_let_next_kernel_start();
        }
        if (index >= count)
            return;
        attend_tile<F>(a, t);
    }
}

} // namespace

#define DN_ATTENTION(gathers, name, key_dims, value_dims, tiles, sharers, stages, blocks)          \
    DN_KERNEL(name, dn_cuda_attending, (tiles) * (sharers)*DN_WARP, blocks)                        \
    {                                                                                              \
        attend<form<key_dims, value_dims, tiles, sharers, stages, gathers>>(a);                    \
    }

#endif
