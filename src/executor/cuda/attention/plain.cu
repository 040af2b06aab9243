/* Attention in F32, for `float32` and for heads that no tile fits. A warp takes a query head, a
 * page at a time, and has its sums and the page's weights in shared memory. */
#include "executor/cuda/device/device.cuh"

#include "executor/cuda/attention/arguments.h"

namespace
{

DN_DEVICE float scale_of(const dn_cuda_cache &cache, char *cached, uint32_t kv_head, bool of_value)
{
    if (cache.type == DN_I8)
        return dn_cuda_int8_scales(&cache, cached)[of_value * DN_CUDA_PAGE_KEYS + dn_lane()];
    return dn_cuda_fp8_scale(of_value ? cache.value_scale_K : cache.key_scale_K, kv_head);
}

DN_DEVICE float dot_own_key(const dn_cuda_cache &cache, const char *cached, const float *query)
{
    float sum = 0;
    for (uint32_t d = 0; d < cache.dims; d++)
        sum = fmaf(query[d], dn_load_float(cached, dn_lane() * cache.dims + d, cache.type), sum);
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
    float *weight_S = dn_shared<float>() + dn_warp() * (DN_CUDA_PAGE_KEYS + a.value_dims);
    float *sums = weight_S + DN_CUDA_PAGE_KEYS;
    for (uint32_t d = lane; d < a.value_dims; d += DN_WARP)
        sums[d] = 0;

    float peak = a.sinks_N ? a.sinks_N[head] : -0x1.fffffep127F, total = a.sinks_N ? 1 : 0;
    for (uint32_t key = dn_cuda_first_seen(row.position, a.window, row.first_key), keys;
         key <= row.position; key += keys) {
        uint32_t first = key % DN_CUDA_PAGE_KEYS;
        keys = min(DN_CUDA_PAGE_KEYS - first, row.position + 1 - key);
        uint32_t page = dn_cuda_page_of(a.batch, &row, cache.table, key);
        char *cached = dn_cuda_cached_head(&cache, page, kv_head);
        bool is_seen = lane - first < keys;
        float score = is_seen ? dot_own_key(cache, cached, query) *
                                    scale_of(cache, cached, kv_head, false) * a.scale
                              : -INFINITY;
        float higher = fmaxf(peak, dn_warp_max(score));
        float fade = expf(peak - higher), weight = expf(score - higher);
        peak = higher;
        total = total * fade + dn_warp_sum(weight);
        weight_S[lane] = is_seen ? weight * scale_of(cache, cached, kv_head, true) : 0;
        __syncwarp();
        for (uint32_t d = lane; d < a.value_dims; d += DN_WARP) {
            float sum = sums[d] * fade;
            for (uint32_t slot = first; slot < first + keys; slot++) {
                size_t index = (first_value_row + slot) * cache.dims + d;
                sum = fmaf(weight_S[slot], dn_load_float(cached, index, cache.type), sum);
            }
            sums[d] = sum;
        }
        __syncwarp();
    }
    for (uint32_t d = lane; d < a.value_dims; d += DN_WARP) {
        size_t index = (size_t)token * a.out_stride + head * a.out_step + d;
        if (a.out_type == DN_F32)
            static_cast<float *>(a.out)[index] = sums[d] / total;
        else
            static_cast<uint16_t *>(a.out)[index] = dn_to_bf16(sums[d] / total);
    }
}
