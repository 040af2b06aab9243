/* Head norms, RoPE and the write to the cache. A warp takes a query head, or a KV head. */
#include "executor/cuda/device/device.cuh"

#include "executor/cuda/attention/arguments.h"
#include "executor/cuda/device/block_sum.cuh"

namespace
{

/* The bits of the least magnitude that is not finite in BF16. */
constexpr uint32_t UNSOUND = 0x7f7f8000;

struct head {
    const float *front, *back, *norm, *bias;
    float mean, factor;
    const float *turn; /* NULL: no RoPE */
};

DN_DEVICE const float *locate(const dn_cuda_heads &heads, uint32_t token, uint32_t index)
{
    return heads.at ? heads.at + (size_t)token * heads.stride + index * heads.step : nullptr;
}

DN_DEVICE head open_head(const dn_cuda_placing &a, const dn_cuda_head_parts &parts, uint32_t token,
                         uint32_t index)
{
    head x = {locate(parts.front, token, index),
              locate(parts.back, token, index),
              parts.norm,
              parts.bias,
              0,
              1,
              a.turns + (size_t)token * a.turned_dims};
    if (!x.norm)
        return x;
    if (parts.squares_T) {
        x.norm += index * a.front_dims;
        x.factor = 1 / sqrtf(parts.squares_T[token] / (float)parts.spanned + parts.epsilon);
        return x;
    }
    if (parts.is_centred) {
        for (uint32_t d = dn_lane(); d < a.front_dims; d += DN_WARP)
            x.mean += x.front[d];
        x.mean = dn_warp_sum(x.mean) / (float)a.front_dims;
    }
    float squares = 0;
    for (uint32_t d = dn_lane(); d < a.front_dims; d += DN_WARP)
        squares = fmaf(x.front[d] - x.mean, x.front[d] - x.mean, squares);
    x.factor = 1 / sqrtf(dn_warp_sum(squares) / (float)a.front_dims + parts.epsilon);
    return x;
}

DN_DEVICE float normalized(const dn_cuda_placing &a, const head &x, uint32_t d)
{
    if (d < a.front_dims)
        return x.norm ? (x.front[d] - x.mean) * x.factor * x.norm[d] + (x.bias ? x.bias[d] : -0.0F)
                      : x.front[d];
    return d < a.key_dims ? x.back[d - a.front_dims] : 0;
}

DN_DEVICE float number(const dn_cuda_placing &a, const head &x, uint32_t d)
{
    uint32_t r = d - a.first_turned, half = a.turned_dims / 2;
    float own = normalized(a, x, d);
    if (!x.turn || r >= a.turned_dims)
        return own;
    bool is_second = a.interleaved ? r % 2 : r >= half;
    uint32_t apart = a.interleaved ? 1 : half, pair = a.interleaved ? r / 2 : r - is_second * half;
    float other = normalized(a, x, is_second ? d - apart : d + apart);
    return own * x.turn[pair] + (is_second ? other : -other) * x.turn[half + pair];
}

/* As bits, among which NaN is the largest. */
DN_DEVICE uint32_t largest_magnitude(const dn_cuda_placing &a, const head &x)
{
    uint32_t largest = 0;
    for (uint32_t d = dn_lane(); d < a.key_dims; d += DN_WARP)
        largest = max(largest, __float_as_uint(number(a, x, d)) & 0x7fffffff);
    return dn_warp_max(largest);
}

DN_DEVICE void store_number(void *rows, size_t index, dn_float_type type, float value, float scale)
{
    if (type == DN_F32)
        static_cast<float *>(rows)[index] = value;
    else if (type == DN_BF16)
        static_cast<uint16_t *>(rows)[index] = (uint16_t)dn_pack_bf16(value, 0);
    else if (type == DN_FP8)
        static_cast<uint8_t *>(rows)[index] = dn_to_fp8(value / scale);
    else
        static_cast<int8_t *>(rows)[index] = (int8_t)rintf(value / scale);
}

DN_DEVICE float scale_for(const dn_cuda_cache &cache, const float *fp8_scale_K, uint32_t kv_head,
                          uint32_t largest)
{
    if (cache.type == DN_I8)
        return fmaxf(__uint_as_float(largest), 127 * 0x1p-126F) / 127;
    return dn_cuda_fp8_scale(fp8_scale_K, kv_head);
}

DN_DEVICE void store_key_and_value(const dn_cuda_placing &a, uint32_t token, uint32_t kv_head,
                                   char *cached, uint32_t slot)
{
    const dn_cuda_cache &cache = a.cache;
    head key = open_head(a, a.key, token, kv_head);
    head value = open_head(a, a.value, token, kv_head);
    value.turn = nullptr;
    uint32_t largest_key = largest_magnitude(a, key);
    uint32_t largest_value = cache.is_latent ? largest_key : largest_magnitude(a, value);
    bool is_sound = max(largest_key, largest_value) < UNSOUND;
    float key_scale = scale_for(cache, cache.key_scale_K, kv_head, is_sound ? largest_key : 0);
    float value_scale =
        scale_for(cache, cache.value_scale_K, kv_head, is_sound ? largest_value : 0);

    for (uint32_t d = dn_lane(); d < cache.dims; d += DN_WARP) {
        float spoilt = d + 1 == cache.dims && cache.type != DN_I8 ? NAN : 0;
        store_number(cached, slot * cache.dims + d, cache.type,
                     is_sound ? number(a, key, d) : spoilt, key_scale);
        if (!cache.is_latent)
            store_number(cached, (DN_CUDA_PAGE_KEYS + slot) * cache.dims + d, cache.type,
                         is_sound ? number(a, value, d) : 0, value_scale);
    }
    if (cache.type == DN_I8 && dn_lane() == 0) {
        float *scales = dn_cuda_int8_scales(&cache, cached);
        scales[slot] = is_sound ? key_scale : NAN;
        scales[DN_CUDA_PAGE_KEYS + slot] = value_scale;
    }
}

DN_DEVICE float growth_of(const dn_cuda_placing &a, uint32_t token)
{
    if (a.growth_rate == 0)
        return 1;
    uint32_t periods = (a.batch.row_T[token].position + a.growth_lead) / a.growth_period;
    return 1 + a.growth_rate * log1pf((float)periods);
}

/* A lane's share of a head, in pairs of BF16. */
struct quick_head {
    static constexpr uint32_t STEP = DN_CUDA_QUICK_LANES * 4, QUADS = DN_CUDA_QUICK_DIMS / STEP;
    uint2 quads[QUADS];
    uint32_t largest; /* as in largest_magnitude */

    DN_METHOD static uint32_t number_of(uint32_t quad)
    {
        return quad * STEP + dn_lane() % DN_CUDA_QUICK_LANES * 4;
    }

    /* Of `dims` numbers, the first `turned` are turned. */
    DN_METHOD quick_head(const float *x, uint32_t dims, const float *turn, uint32_t turned)
        : largest(0)
    {
        DN_UNROLL
        for (uint32_t i = 0; i < QUADS; i++) {
            uint32_t d = number_of(i), half = turned / 2;
            float4 own = d < dims ? dn_load<float4>(x + d) : float4{0, 0, 0, 0};
            if (d < turned) {
                uint32_t pair = d < half ? d : d - half;
                float4 other = dn_load<float4>(x + (d < half ? d + half : pair));
                float4 cosine = dn_load<float4>(turn + pair);
                float4 sine = dn_load<float4>(turn + half + pair);
                float sign = d < half ? -1 : 1;
                own = {own.x * cosine.x + sign * other.x * sine.x,
                       own.y * cosine.y + sign * other.y * sine.y,
                       own.z * cosine.z + sign * other.z * sine.z,
                       own.w * cosine.w + sign * other.w * sine.w};
            }
            quads[i] = {dn_pack_bf16(own.x, own.y), dn_pack_bf16(own.z, own.w)};
            auto size = [](float number) { return __float_as_uint(number) & 0x7fffffff; };
            largest =
                max(max(largest, max(size(own.x), size(own.y))), max(size(own.z), size(own.w)));
        }
    }

    /* One that is not sound becomes zeros, which end in the pair `spoilt`. */
    DN_METHOD void store(uint16_t *row, uint32_t dims, bool is_sound, uint32_t spoilt) const
    {
        DN_UNROLL
        for (uint32_t i = 0; i < QUADS; i++)
            if (number_of(i) < dims)
                dn_store(row + number_of(i),
                         is_sound ? quads[i] : uint2{0, number_of(i) + 4 == dims ? spoilt : 0});
    }
};

} // namespace

DN_KERNEL(dn_place_heads, dn_cuda_placing, DN_CUDA_HEAD_WARPS *DN_WARP, 8)
{
    uint32_t warp = blockIdx.x * DN_CUDA_HEAD_WARPS + dn_warp(), all = a.heads + a.kv_heads;
    uint32_t token = warp / all, index = warp % all, count = *a.batch.count;
    char *cached = nullptr;
    uint32_t slot = 0;
    if (token < count && index >= a.heads) {
        const dn_cuda_row *row = &a.batch.row_T[token];
        uint32_t page = dn_cuda_page_of(a.batch, row, a.cache.table, row->position);
        cached = dn_cuda_cached_head(&a.cache, page, index - a.heads);
        slot = row->position % DN_CUDA_PAGE_KEYS;
    }
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    if (token >= count)
        return;
    if (index >= a.heads) {
        store_key_and_value(a, token, index - a.heads, cached, slot);
        return;
    }
    head query = open_head(a, a.query, token, index);
    size_t first = ((size_t)token * a.heads + index) * a.cache.dims;
    float growth = growth_of(a, token);
    for (uint32_t d = dn_lane(); d < a.cache.dims; d += DN_WARP)
        store_number(a.queries, first + d, a.query_type, number(a, query, d) * growth, 1);
}

DN_KERNEL(dn_place_heads_quickly, dn_cuda_placing, DN_CUDA_QUICK_THREADS, 4)
{
    uint32_t group = blockIdx.x * (DN_CUDA_QUICK_THREADS / DN_CUDA_QUICK_LANES) +
                     threadIdx.x / DN_CUDA_QUICK_LANES;
    uint32_t all = a.heads + a.kv_heads, token = group / all, index = group % all;
    bool is_live = token < *a.batch.count, is_key = is_live && index >= a.heads;
    uint32_t dims = a.cache.dims;
    uint16_t *to = static_cast<uint16_t *>(a.queries) + ((size_t)token * a.heads + index) * dims;
    if (is_key) {
        const dn_cuda_row *row = &a.batch.row_T[token];
        uint32_t page = dn_cuda_page_of(a.batch, row, a.cache.table, row->position);
        index -= a.heads;
        to = reinterpret_cast<uint16_t *>(dn_cuda_cached_head(&a.cache, page, index)) +
             row->position % DN_CUDA_PAGE_KEYS * dims;
    }
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    quick_head own(is_key ? locate(a.key.front, token, index) : locate(a.query.front, token, index),
                   is_live ? a.key_dims : 0, a.turns + (size_t)token * a.turned_dims,
                   is_live ? a.turned_dims : 0);
    quick_head value(locate(a.value.front, token, index), is_key ? a.key_dims : 0, nullptr, 0);
    bool is_sound = dn_warp_max<DN_CUDA_QUICK_LANES>(max(own.largest, value.largest)) < UNSOUND;
    own.store(to, is_live ? dims : 0, is_sound || !is_key, dn_pack_bf16(0, NAN));
    value.store(to + DN_CUDA_PAGE_KEYS * dims, is_key ? dims : 0, is_sound, 0);
}

DN_KERNEL(dn_square_heads, dn_cuda_squaring, DN_CUDA_SQUARING_THREADS, 4)
{
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    if (blockIdx.x >= *a.count)
        return;
    const auto &part = a.parts[blockIdx.y];
    const float *x = part.at + (size_t)blockIdx.x * a.stride;
    float squares = 0;
    for (uint32_t d = threadIdx.x; d < part.columns; d += DN_CUDA_SQUARING_THREADS)
        squares = fmaf(x[d], x[d], squares);
    squares = dn_block_sum(squares, dn_shared<float>());
    if (threadIdx.x == 0)
        part.squares_T[blockIdx.x] = squares;
}
