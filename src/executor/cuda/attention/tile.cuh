/* A block's rows and pages, and their way into shared memory. */
#ifndef DUNLIN_EXECUTOR_CUDA_ATTENTION_TILE_CUH
#define DUNLIN_EXECUTOR_CUDA_ATTENTION_TILE_CUH

#include "executor/cuda/device/device.cuh"

#include "executor/cuda/attention/arguments.h"

namespace
{

/* Warps that share a tile each score some of a page's keys, and sum some of the values' numbers. */
template <int key_dims_, int value_dims_, int tiles_, int sharers_, int stages_, bool gathers_>
struct form {
    static constexpr bool gathers = gathers_;
    static constexpr int key_dims = key_dims_, value_dims = value_dims_, tiles = tiles_,
                         sharers = sharers_, stages = stages_;
    static constexpr int threads = tiles * sharers * DN_WARP, rows = tiles * DN_CUDA_TILE_ROWS;
    static constexpr int row_bytes = 2 * key_dims + DN_CUDA_ROW_PADDING_BYTES;
    /* A warp's fragments, which have 8 columns each. */
    static constexpr int key_fragments = DN_CUDA_PAGE_KEYS / 8 / sharers;
    static constexpr int value_fragments = value_dims / 8 / sharers;
    static constexpr int state_floats = value_dims + DN_CUDA_STATE_TAIL;
};

struct tile {
    dn_cuda_item item;
    uint32_t kv_head, heads_per_kv;
    uint32_t first_position, first_key, last_ahead; /* of the span */
    const uint32_t *pages;                          /* or the token's chosen keys */
};

/* The first and the last key that some rows see. */
struct sight {
    uint32_t first, last;
};

template <typename F>
DN_DEVICE sight sight_of(const dn_cuda_attending &a, const tile &t, uint32_t row)
{
    if (F::gathers)
        return {0, a.chosen - 1};
    uint32_t position =
        t.first_position + (t.item.first_row + min(row, t.item.rows - 1)) / t.heads_per_kv;
    return {dn_cuda_first_seen(position, a.window, t.first_key), max(position, t.last_ahead)};
}

DN_DEVICE bool sees(sight seen, uint32_t key)
{
    return key >= seen.first && key <= seen.last;
}

DN_DEVICE uint32_t token_of(const tile &t, uint32_t row)
{
    return t.item.first_token + (t.item.first_row + row) / t.heads_per_kv;
}

DN_DEVICE uint32_t head_of(const tile &t, uint32_t row)
{
    return t.kv_head * t.heads_per_kv + (t.item.first_row + row) % t.heads_per_kv;
}

/* Shared memory is the queries, the scores that warps pass to each other, and the stages. A stage
 * is a page's scales, keys and values. */
template <typename F> DN_DEVICE char *shared_scores()
{
    return dn_shared<char>() + F::rows * F::row_bytes;
}

template <typename F> DN_DEVICE char *shared_stage(const dn_cuda_attending &a, uint32_t stage)
{
    return shared_scores<F>() + (F::sharers > 1) * F::tiles * DN_CUDA_SCORES_BYTES +
           stage * (DN_CUDA_SCALES_BYTES + dn_cuda_head_rows(&a.cache) * F::row_bytes);
}

template <typename F> DN_DEVICE void fetch_queries(const dn_cuda_attending &a, const tile &t)
{
    constexpr uint32_t per_row = F::key_dims / 8;
    uint32_t rows = (t.item.rows + DN_CUDA_TILE_ROWS - 1) / DN_CUDA_TILE_ROWS * DN_CUDA_TILE_ROWS;
    DN_NO_UNROLL
    for (uint32_t chunk = threadIdx.x; chunk < rows * per_row; chunk += F::threads) {
        uint32_t row = chunk / per_row, source = min(row, t.item.rows - 1);
        size_t head = (size_t)token_of(t, source) * a.heads + head_of(t, source);
        dn_copy_async<16>(dn_shared<char>() + row * F::row_bytes + chunk % per_row * 16,
                          static_cast<const uint4 *>(a.queries) + head * per_row + chunk % per_row,
                          row < t.item.rows);
    }
}

/* A chunk is 16 bytes of the cache, which hold `numbers`. It lands where they will be as BF16. This
 * visits the thread's chunks of a page, with their slots and both their offsets. */
template <typename F, int numbers, typename Visit>
DN_DEVICE void for_own_chunks(const dn_cuda_cache &cache, Visit visit)
{
    constexpr uint32_t per_row = F::key_dims / numbers, chunks = DN_CUDA_PAGE_KEYS * per_row;
    auto visit_slot = [&](uint32_t slot, uint32_t column) {
        uint32_t cached = (slot * per_row + column) * 16;
        uint32_t shared = DN_CUDA_SCALES_BYTES + slot * F::row_bytes + column * 2 * numbers;
        visit(slot, cached, shared);
        if (!cache.is_latent)
            visit(slot, cached + chunks * 16, shared + DN_CUDA_PAGE_KEYS * F::row_bytes);
    };
    /* Where a thread keeps its column, all offsets are one register and a constant. More than eight
     * such copies would spill. */
    if constexpr (numbers == 8 && F::threads % per_row == 0 && chunks % F::threads == 0 &&
                  chunks / F::threads <= 8) {
        DN_UNROLL
        for (uint32_t slot = 0; slot < DN_CUDA_PAGE_KEYS; slot += F::threads / per_row)
            visit_slot(slot + threadIdx.x / per_row, threadIdx.x % per_row);
    } else {
        DN_NO_UNROLL
        for (uint32_t chunk = threadIdx.x; chunk < chunks; chunk += F::threads)
            visit_slot(chunk / per_row, chunk % per_row);
    }
}

/* The page's number. Of gathered keys, each lane gets where one of them lies. */
template <typename F>
DN_DEVICE uint32_t locate_page(const dn_cuda_attending &a, const tile &t, uint32_t page)
{
    return t.pages[F::gathers ? min(page * DN_CUDA_PAGE_KEYS + dn_lane(), a.chosen - 1) : page];
}

/* Slots that no row sees may be stale, so they become zeros. */
template <typename F>
DN_DEVICE void fetch_page(const dn_cuda_attending &a, const tile &t, uint32_t located, sight seen,
                          uint32_t first_key, char *stage)
{
    char *cached = dn_cuda_cached_head(&a.cache, F::gathers ? located / DN_CUDA_PAGE_KEYS : located,
                                       t.kv_head);
    /* A gathered key is read as if its page began so many slots later. */
    int shift = F::gathers ? (int)(located % DN_CUDA_PAGE_KEYS) - (int)dn_lane() : 0;
    long long own_offset =
        cached - a.cache.base + shift * F::key_dims * (a.cache.type == DN_BF16 ? 2 : 1);
    auto fetch = [&](uint32_t slot, uint32_t from, uint32_t to) {
        const char *page = F::gathers ? a.cache.base + dn_shuffle(own_offset, slot) : cached;
        dn_copy_async<16>(stage + to, page + from, sees(seen, first_key + slot));
    };
    if (a.cache.type == DN_BF16) {
        for_own_chunks<F, 8>(a.cache, fetch);
        return;
    }
    for_own_chunks<F, 16>(a.cache, fetch);
    if (a.cache.type == DN_I8 && threadIdx.x < 2 * DN_CUDA_PAGE_KEYS)
        dn_copy_async<4>(stage + threadIdx.x * sizeof(float),
                         dn_cuda_int8_scales(&a.cache, cached) + threadIdx.x + shift,
                         sees(seen, first_key + threadIdx.x % DN_CUDA_PAGE_KEYS));
}

/* E4M3's bits in the right place are the BF16 of 2^-120 times the value. */
DN_DEVICE uint2 widen_fp8(uint32_t codes)
{
    constexpr uint32_t TWO_TO_120 = 0x7b807b80, MINUS_ZERO = 0x80008000;
    uint32_t low = dn_permute_bytes(codes, 0, 0x1404), high = dn_permute_bytes(codes, 0, 0x3424);
    low = (low & MINUS_ZERO) | (low >> 4 & 0x07f007f0);
    high = (high & MINUS_ZERO) | (high >> 4 & 0x07f007f0);
    return {dn_fma_bf16x2(low, TWO_TO_120, MINUS_ZERO),
            dn_fma_bf16x2(high, TWO_TO_120, MINUS_ZERO)};
}

/* A byte in the last place of 2^23 needs no conversion. */
DN_DEVICE uint2 widen_int8(uint32_t codes)
{
    float x[4];
    DN_UNROLL
    for (uint32_t i = 0; i < 4; i++)
        x[i] = __uint_as_float(dn_permute_bytes(codes ^ 0x80808080, 0x4b000000, 0x7440 + i)) -
               (0x1p23F + 128);
    return {dn_pack_bf16(x[0], x[1]), dn_pack_bf16(x[2], x[3])};
}

/* Exact. A thread widens the chunks that it fetched, so it needs no barrier first. */
template <typename F> DN_DEVICE void widen_page(const dn_cuda_cache &cache, char *stage)
{
    for_own_chunks<F, 16>(cache, [&](uint32_t, uint32_t, uint32_t offset) {
        char *place = stage + offset;
        uint4 codes = dn_load<uint4>(place);
        uint32_t words[] = {codes.x, codes.y, codes.z, codes.w};
        uint2 wide[4];
        DN_UNROLL
        for (int i = 0; i < 4; i++)
            wide[i] = cache.type == DN_FP8 ? widen_fp8(words[i]) : widen_int8(words[i]);
        /* Only a key's last number can be NaN. */
        if (cache.type == DN_FP8 && (codes.w >> 24 & 0x7f) == 0x7f)
            wide[3].y |= 0x7fc00000;
        dn_store(place, uint4{wide[0].x, wide[0].y, wide[1].x, wide[1].y});
        dn_store(place + 16, uint4{wide[2].x, wide[2].y, wide[3].x, wide[3].y});
    });
}

} // namespace

#endif
