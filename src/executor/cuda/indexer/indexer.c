#include "executor/cuda/indexer/indexer.h"

enum {
    MOST_SCORES = 64 << 20, /* of a wave */
    MOST_TENSOR_HEADS = 128,
    BLOCKS_EACH = 4,   /* that score, for a multiprocessor */
    CHOOSER_KEYS = 32, /* for a thread that chooses, while the block may grow */
    LEAST_CHOOSERS = 64
};

dn_cuda_index_shape dn_cuda_index_shape_of(const dn_indexer *indexer, dn_float_type cache_type,
                                           dn_float_type operands)
{
    dn_cuda_index_shape shape = {"dn_score_keys_plainly", dn_round_up(indexer->head_dim, 8),
                                 cache_type == DN_F32 ? DN_F32 : DN_BF16, DN_F32,
                                 .shared_bytes = DN_CUDA_SCORING_ROWS_BYTES};
    if (shape.key_type == DN_BF16 && operands == DN_BF16 && shape.dims <= 128 &&
        indexer->heads <= MOST_TENSOR_HEADS) {
        shape.scorer = shape.dims <= 32 ? "dn_score_keys_32" : "dn_score_keys_128";
        shape.dims = shape.dims <= 32 ? 32 : 128;
        shape.query_type = DN_BF16;
        shape.shared_bytes +=
            2 * dn_cuda_index_stage_bytes((uint32_t)indexer->heads, (uint32_t)shape.dims);
    }
    shape.page_bytes = DN_PAGE_TOKENS * shape.dims * dn_float_bytes(shape.key_type);
    return shape;
}

static size_t score_stride(dn_step_limits limits)
{
    return dn_round_up(limits.length, DN_PAGE_TOKENS);
}

static size_t wave_tokens(dn_step_limits limits)
{
    size_t tiles = MOST_SCORES / score_stride(limits) / DN_CUDA_SCORING_TOKENS;
    return dn_min(dn_max(tiles, 1) * DN_CUDA_SCORING_TOKENS, limits.tokens);
}

size_t dn_cuda_score_floats(dn_step_limits limits)
{
    return dn_size_product(wave_tokens(limits), score_stride(limits));
}

static size_t choosing_threads(size_t length)
{
    size_t threads = dn_round_up(dn_divide_up(length, CHOOSER_KEYS), LEAST_CHOOSERS);
    return dn_min(threads, DN_CUDA_MOST_CHOOSING_THREADS);
}

void dn_cuda_choose_keys(dn_cuda_context *cuda, const dn_cuda_index_shape *shape,
                         dn_step_limits limits, size_t tokens, dn_cuda_indexing indexing)
{
    size_t blocks = BLOCKS_EACH * dn_cuda_device_of(cuda)->multiprocessors;
    indexing.score_stride = (uint32_t)score_stride(limits);
    for (size_t first = 0; first < tokens; first += indexing.tokens) {
        indexing.first_token = (uint32_t)first;
        indexing.tokens = (uint32_t)dn_min(wave_tokens(limits), tokens - first);
        size_t tiles = dn_divide_up(indexing.tokens, DN_CUDA_SCORING_TOKENS);
        size_t pieces = dn_min(indexing.tokens, DN_CUDA_SCORING_TOKENS) *
                        dn_divide_up(limits.length, DN_CUDA_SCORING_THREADS);
        dn_cuda_grid scoring = {{dn_min(dn_divide_up(blocks, tiles), pieces), tiles},
                                DN_CUDA_SCORING_THREADS,
                                shape->shared_bytes,
                                .overlaps = true};
        dn_cuda_grid choosing = {{indexing.tokens},
                                 choosing_threads(limits.length),
                                 DN_CUDA_CHOOSING_BYTES,
                                 .overlaps = true};
        dn_cuda_launch(cuda, dn_cuda_find_kernel(cuda, shape->scorer), scoring, &indexing,
                       sizeof indexing);
        dn_cuda_launch(cuda, dn_cuda_find_kernel(cuda, "dn_choose_keys"), choosing, &indexing,
                       sizeof indexing);
    }
}
