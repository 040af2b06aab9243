/* Attention in F32, for `float32` and for heads that no tile fits. A warp takes a query head, a
 * page at a time, and has its sums and the keys' weights and places in shared memory. */
#include "executor/cuda/device/device.cuh"

#include "executor/cuda/attention/arguments.h"

namespace
{

/* Where a key lies. */
struct place {
    char *cached;
    uint32_t slot;
};

DN_DEVICE place place_of(const dn_cuda_cache &cache, uint32_t kv_head, uint32_t located)
{
    return {dn_cuda_cached_head(&cache, located / DN_CUDA_PAGE_KEYS, kv_head),
            located % DN_CUDA_PAGE_KEYS};
}

DN_DEVICE float scale_of(const dn_cuda_cache &cache, place key, uint32_t kv_head, bool of_value)
{
    if (cache.type == DN_I8)
        return dn_cuda_int8_scales(&cache, key.cached)[of_value * DN_CUDA_PAGE_KEYS + key.slot];
    return dn_cuda_fp8_scale(of_value ? cache.value_scale_K : cache.key_scale_K, kv_head);
}

DN_DEVICE float dot_key(const dn_cuda_cache &cache, place key, const float *query)
{
    float sum = 0;
    for (uint32_t d = 0; d < cache.dims; d++)
        sum = fmaf(query[d], dn_load_float(key.cached, key.slot * cache.dims + d, cache.type), sum);
    return sum;
}

} // namespace

DN_KERNEL(dn_attend_plainly, dn_cuda_attending, DN_CUDA_HEAD_WARPS *DN_WARP, 4)
{
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    const dn_cuda_cache &cache = a.cache;
    uint32_t warp = blockIdx.x * DN_CUDA_HEAD_WARPS + dn_warp(), lane = dn_lane();
    uint32_t token = warp / a.heads, head = warp % a.heads;
    if (token >= *a.batch.count)
        return;
    const dn_cuda_row row = a.batch.row_T[token];
    const float *query = static_cast<const float *>(a.queries) + (size_t)warp * cache.dims;
    uint32_t kv_head = head / (a.heads / cache.heads);
    uint32_t first_value_row = dn_cuda_head_rows(&cache) - DN_CUDA_PAGE_KEYS;
    float *weight_S = dn_shared<float>() + dn_warp() * (2 * DN_CUDA_PAGE_KEYS + a.value_dims);
    uint32_t *located_S = reinterpret_cast<uint32_t *>(weight_S + DN_CUDA_PAGE_KEYS);
    float *sums = weight_S + 2 * DN_CUDA_PAGE_KEYS;
    for (uint32_t d = lane; d < a.value_dims; d += DN_WARP)
        sums[d] = 0;

    float peak = a.sinks_N ? a.sinks_N[head] : -0x1.fffffep127F, total = a.sinks_N ? 1 : 0;
    bool gathers = dn_cuda_gathers(&row, a.chosen);
    uint32_t end = gathers ? a.chosen : max(row.position, dn_cuda_last_ahead(&row, a.window)) + 1;
    uint32_t begin = dn_cuda_first_seen(row.position, a.window, dn_cuda_first_key(&row, a.window));
    for (uint32_t key = gathers ? 0 : begin, keys; key < end; key += keys) {
        uint32_t first = key % DN_CUDA_PAGE_KEYS;
        keys = min(DN_CUDA_PAGE_KEYS - first, end - key);
        uint32_t located =
            gathers ? a.chosen_TS[(size_t)token * a.chosen + min(key + lane, end - 1)]
                    : dn_cuda_page_of(a.batch, &row, cache.table, key) * DN_CUDA_PAGE_KEYS + lane;
        place own = place_of(cache, kv_head, located);
        bool is_seen = lane - first < keys;
        float score =
            is_seen ? dot_key(cache, own, query) * scale_of(cache, own, kv_head, false) * a.scale
                    : -INFINITY;
        float higher = fmaxf(peak, dn_warp_max(score));
        float fade = expf(peak - higher), weight = expf(score - higher);
        peak = higher;
        total = total * fade + dn_warp_sum(weight);
        weight_S[lane] = is_seen ? weight * scale_of(cache, own, kv_head, true) : 0;
        located_S[lane] = located;
        __syncwarp();
        for (uint32_t d = lane; d < a.value_dims; d += DN_WARP) {
            float sum = sums[d] * fade;
            for (uint32_t slot = first; slot < first + keys; slot++) {
                place value =
                    gathers ? place_of(cache, kv_head, located_S[slot]) : place{own.cached, slot};
                size_t index = (first_value_row + value.slot) * cache.dims + d;
                sum = fmaf(weight_S[slot], dn_load_float(value.cached, index, cache.type), sum);
            }
            sums[d] = sum;
        }
        __syncwarp();
    }
    for (uint32_t d = lane; d < a.value_dims; d += DN_WARP) {
        size_t index = (size_t)token * a.out_stride + head * a.out_step + d;
        float result = sums[d] / total;
        if (a.gates)
            result /= 1 + expf(-a.gates[(size_t)token * a.gate_stride + head * a.out_step + d]);
        if (a.out_type == DN_F32)
            static_cast<float *>(a.out)[index] = result;
        else
            static_cast<uint16_t *>(a.out)[index] = dn_to_bf16(result);
    }
}
