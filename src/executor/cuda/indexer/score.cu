/* The indexer's score of every key, for the tokens that gather. A score's bits depend only on its
 * token and its key. */
#include "executor/cuda/device/device.cuh"

#include "executor/cuda/indexer/arguments.h"

namespace
{

/* Consecutive tokens of one sequence, against DN_CUDA_SCORING_THREADS of its keys. */
struct piece {
    const dn_cuda_row &row; /* of the first */
    uint32_t token, tokens, first_key;
};

/* The second axis of the grid goes along the tokens. The blocks of the first take their pieces in
 * turn, so the work follows the real lengths. */
template <typename Score> DN_DEVICE void for_own_pieces(const dn_cuda_indexing &a, Score score)
{
    constexpr uint32_t KEYS = DN_CUDA_SCORING_THREADS;
    dn_cuda_row *rows = dn_shared<dn_cuda_row>();
    uint32_t first = a.first_token + blockIdx.y * DN_CUDA_SCORING_TOKENS;
    uint32_t end =
        min(min(first + DN_CUDA_SCORING_TOKENS, a.first_token + a.tokens), *a.batch.count);
    if (first + threadIdx.x < end)
        rows[threadIdx.x] = a.batch.row_T[first + threadIdx.x];
    __syncthreads();
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    uint32_t own = blockIdx.x;
    for (uint32_t token = first, tokens; token < end; token += tokens) {
        const dn_cuda_row &row = rows[token - first];
        tokens = 1;
        if (!dn_cuda_gathers(&row, a.chosen))
            continue;
        tokens = min(row.span_end - row.position, end - token);
        uint32_t skipped = row.first_key / KEYS;
        uint32_t pieces = (row.position + tokens - 1) / KEYS + 1 - skipped;
        for (; own < pieces; own += gridDim.x)
            score(piece{row, token, tokens, (skipped + own) * KEYS});
        own -= pieces;
    }
}

/* NULL if no token of the piece sees the page with this key. */
DN_DEVICE const char *page_with(const dn_cuda_indexing &a, const piece &p, uint32_t key)
{
    uint32_t page = key / DN_CUDA_PAGE_KEYS;
    if (page < p.row.first_key / DN_CUDA_PAGE_KEYS ||
        page > (p.row.position + p.tokens - 1) / DN_CUDA_PAGE_KEYS)
        return nullptr;
    return dn_cuda_cached_head(&a.cache, dn_cuda_page_of(a.batch, &p.row, a.cache.table, key), 0);
}

DN_DEVICE float *scores_of(const dn_cuda_indexing &a, uint32_t token)
{
    return a.score_TS + (size_t)(token - a.first_token) * a.score_stride;
}

DN_DEVICE const float *weights_of(const dn_cuda_indexing &a, uint32_t token)
{
    return a.weights.at + (size_t)token * a.weights.stride;
}

/* A warp holds a page's keys in registers, as the M side of mma.sync, and heads are the N side. So
 * the sum over heads is mostly within a lane. A lane has eight neighbouring numbers of both keys
 * and queries, which permutes the depth alike on both sides. A stale key spoils only its own
 * score, which nothing reads. */
template <int DIMS> struct tensor_scorer {
    static constexpr int LOADS = DIMS / 32, CHUNKS = DIMS / 8;
    const dn_cuda_indexing &a;
    uint32_t heads; /* with padding */
    uint32_t keys[2][2 * LOADS][4];

    DN_METHOD char *stage(uint32_t turn) const
    {
        return dn_shared<char>() + DN_CUDA_SCORING_ROWS_BYTES +
               turn % 2 * (uint32_t)dn_cuda_index_stage_bytes(heads, DIMS);
    }

    DN_METHOD float *weights_in(char *queries) const
    {
        return reinterpret_cast<float *>(queries + heads * dn_cuda_index_head_bytes(DIMS));
    }

    DN_METHOD void fetch(uint32_t token, char *to) const
    {
        const uint4 *from =
            static_cast<const uint4 *>(a.queries) + (size_t)token * a.heads * CHUNKS;
        for (uint32_t i = threadIdx.x; i < heads * CHUNKS; i += DN_CUDA_SCORING_THREADS)
            dn_copy_async<16>(to + i / CHUNKS * dn_cuda_index_head_bytes(DIMS) + i % CHUNKS * 16,
                              from + min(i, a.heads * CHUNKS - 1), i < a.heads * CHUNKS);
        if (threadIdx.x < heads)
            dn_copy_async<4>(weights_in(to) + threadIdx.x,
                             weights_of(a, token) + min(threadIdx.x, a.heads - 1),
                             threadIdx.x < a.heads);
        dn_commit_copies();
    }

    DN_METHOD void load_keys(const char *page)
    {
        const char *own = page + dn_lane() / 4 * DIMS * 2 + dn_lane() % 4 * 16;
        DN_UNROLL
        for (int i = 0; i < 4 * LOADS; i++) {
            int eight = i / LOADS, load = i % LOADS;
            uint4 x = dn_load<uint4>(own + eight * 8 * DIMS * 2 + load * 64);
            uint32_t *near = keys[eight / 2][2 * load], *far = keys[eight / 2][2 * load + 1];
            near[eight % 2] = x.x, near[eight % 2 + 2] = x.y;
            far[eight % 2] = x.z, far[eight % 2 + 2] = x.w;
        }
    }

    DN_METHOD void score(char *queries, float *score_S) const
    {
        uint32_t g = dn_lane() / 4, t = dn_lane() % 4;
        float sums[4] = {};
        DN_NO_UNROLL
        for (uint32_t first = 0; first < heads; first += DN_CUDA_INDEX_HEAD_UNIT) {
            float dots[2][2][4] = {};
            DN_UNROLL
            for (int i = 0; i < 2 * LOADS; i++) {
                int octet = i % 2, load = i / 2;
                uint4 q = dn_load<uint4>(queries +
                                         (first + 8 * octet + g) * dn_cuda_index_head_bytes(DIMS) +
                                         load * 64 + t * 16);
                DN_UNROLL
                for (int half = 0; half < 2; half++)
                    dn_mma_bf16(dots[octet][half], keys[half][2 * load], q.x, q.y);
                DN_UNROLL
                for (int half = 0; half < 2; half++)
                    dn_mma_bf16(dots[octet][half], keys[half][2 * load + 1], q.z, q.w);
            }
            DN_UNROLL
            for (int octet = 0; octet < 2; octet++) {
                float2 weight = dn_load<float2>(weights_in(queries) + first + 8 * octet + 2 * t);
                DN_UNROLL
                for (int eight = 0; eight < 4; eight++) {
                    const float *pair = dots[octet][eight / 2] + eight % 2 * 2;
                    sums[eight] = fmaf(weight.y, fmaxf(pair[1], 0),
                                       fmaf(weight.x, fmaxf(pair[0], 0), sums[eight]));
                }
            }
        }
        /* Each lane of the four ends with the total of one key. */
        float upper = (t & 2 ? sums[2] : sums[0]) + dn_shuffle_xor(t & 2 ? sums[0] : sums[2], 2);
        float lower = (t & 2 ? sums[3] : sums[1]) + dn_shuffle_xor(t & 2 ? sums[1] : sums[3], 2);
        score_S[8 * t + g] = (t & 1 ? lower : upper) + dn_shuffle_xor(t & 1 ? upper : lower, 1);
    }

    DN_METHOD void run(const piece &p)
    {
        uint32_t first_key = p.first_key + dn_warp() * DN_CUDA_PAGE_KEYS;
        fetch(p.token, stage(0));
        const char *page = page_with(a, p, first_key);
        if (page)
            load_keys(page);
        DN_NO_UNROLL
        for (uint32_t i = 0; i < p.tokens; i++) {
            dn_wait_for_copies<0>();
            __syncthreads();
            if (i + 1 < p.tokens)
                fetch(p.token + i + 1, stage(i + 1));
            if (page && first_key <= p.row.position + i)
                score(stage(i), scores_of(a, p.token + i) + first_key);
        }
        __syncthreads();
    }
};

template <int DIMS> DN_DEVICE void score_on_tensor_cores(const dn_cuda_indexing &a)
{
    uint32_t heads = (uint32_t)dn_round_up(a.heads, DN_CUDA_INDEX_HEAD_UNIT);
    for_own_pieces(a, [&](const piece &p) { tensor_scorer<DIMS>{a, heads, {}}.run(p); });
}

} // namespace

DN_KERNEL(dn_score_keys_32, dn_cuda_indexing, DN_CUDA_SCORING_THREADS, 2)
{
    score_on_tensor_cores<32>(a);
}

DN_KERNEL(dn_score_keys_128, dn_cuda_indexing, DN_CUDA_SCORING_THREADS, 2)
{
    score_on_tensor_cores<128>(a);
}

/* For `float32` and for larger indexers. A thread has one key. */
DN_KERNEL(dn_score_keys_plainly, dn_cuda_indexing, DN_CUDA_SCORING_THREADS, 2)
{
    for_own_pieces(a, [&](const piece &p) {
        uint32_t key = p.first_key + threadIdx.x, dims = a.cache.dims;
        const char *page = page_with(a, p, key);
        for (uint32_t token = p.token; page && token < p.token + p.tokens; token++) {
            const float *query =
                static_cast<const float *>(a.queries) + (size_t)token * a.heads * dims;
            float score = 0;
            for (uint32_t head = 0; head < a.heads; head++, query += dims) {
                float dot = 0;
                for (uint32_t d = 0; d < dims; d++)
                    dot = fmaf(query[d], dn_load_float(page, dn_lane() * dims + d, a.cache.type),
                               dot);
                score = fmaf(weights_of(a, token)[head], fmaxf(dot, 0), score);
            }
            scores_of(a, token)[key] = score;
        }
    });
}
