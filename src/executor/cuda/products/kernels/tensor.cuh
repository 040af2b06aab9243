/* The product on tensor cores, for every format and tile.
 *
 * Weight rows are mma.sync's M and tokens its N, in *octets*. An output's sum takes the same
 * instructions in the same order in every tile, which only decides who does them. Slabs of weights
 * and of activations come through a ring of stages in shared memory. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_TENSOR_CUH
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_TENSOR_CUH

#include "executor/cuda/products/kernels/tile.cuh"

/* Until only the copies of `pending` stages, or fewer, are under way. */
DN_DEVICE void dn_wait_for_stage(uint32_t pending)
{
    if (pending >= 4) {
        if (pending >= 6)
            dn_wait_for_copies<6>();
        else
            dn_wait_for_copies<4>();
    } else if (pending >= 2) {
        if (pending == 3)
            dn_wait_for_copies<3>();
        else
            dn_wait_for_copies<2>();
    } else if (pending == 1) {
        dn_wait_for_copies<1>();
    } else {
        dn_wait_for_copies<0>();
    }
}

/* A warp has STRIPS strips and OCTETS octets. */
template <int PACKING, int ROWS, int TOKENS, int STRIPS, int OCTETS> struct dn_tensor_product {
    using F = dn_format<PACKING>;
    static constexpr int TOKEN_WARPS = TOKENS / 8 / OCTETS, TILE_STRIPS = ROWS / DN_STRIP_ROWS;
    static constexpr int THREADS = TILE_STRIPS / STRIPS * TOKEN_WARPS * DN_WARP;
    using tile_type = dn_tile<ROWS, TOKENS, THREADS>;

    /* A stage is the tokens' rows, the strips' values, and the strips' scales. Chunk c of token t
     * lies at c ^ t % 8, so that ldmatrix meets each bank once. */
    static constexpr int TOKEN_BYTES = F::SLAB_COLUMNS * 2, CHUNKS = TOKEN_BYTES / 16;
    static constexpr int VALUES_AT = TOKENS * TOKEN_BYTES;
    static constexpr int SCALES_AT = VALUES_AT + TILE_STRIPS * F::SLAB_BYTES;
    static constexpr int STAGE_BYTES = SCALES_AT + TILE_STRIPS * F::SLAB_SCALE_BYTES;

    static constexpr int COPIED_STRIPS = STRIPS / TOKEN_WARPS; /* by a warp */
    static constexpr int TOKEN_STEP = THREADS / CHUNKS;        /* between a thread's copies */
    static constexpr int COPIED_TOKENS = (TOKENS + TOKEN_STEP - 1) / TOKEN_STEP;
    /* Octets whose sums alternate, so that no mma.sync waits for the one before it. */
    static constexpr int BUNDLE = OCTETS < 8 / STRIPS ? OCTETS : 8 / STRIPS;
    static_assert(TOKEN_STEP % 8 == 0 && STAGE_BYTES % 128 == 0);

    const dn_product_arguments &a;
    tile_type tile;
    const uint8_t *strips[COPIED_STRIPS]; /* plus the lane's offset */
    uint32_t scales_at, scale_step, slab_scale_bytes, input_chunks;
    const uint8_t *input;               /* plus the thread's chunk */
    uint32_t input_rows[COPIED_TOKENS]; /* in chunks */
    dn_widening widening;
    float sums[STRIPS][OCTETS][4];

    DN_METHOD explicit dn_tensor_product(const dn_product_arguments &arguments)
        : a(arguments), tile(arguments)
    {
    }

    DN_METHOD uint8_t *stage_at(uint32_t offset) const
    {
        return tile.shared_rest() + offset;
    }

    DN_METHOD void find_weights(const dn_cuda_matrix &matrix)
    {
        DN_UNROLL
        for (int i = 0; i < COPIED_STRIPS; i++) {
            uint32_t tile_row = (dn_warp() * COPIED_STRIPS + i) * DN_STRIP_ROWS;
            strips[i] = dn_strip(tile.matrix_of(tile_row), tile.row_of(tile_row) / DN_STRIP_ROWS) +
                        dn_lane() * 16;
        }
        scales_at = matrix.scales_at;
        scale_step = matrix.scale_step;
        slab_scale_bytes = matrix.slab_scale_bytes;
        input_chunks = (matrix.columns + 7) / 8;
        widening = dn_widening_of(matrix);
    }

    DN_METHOD void find_input()
    {
        input = dn_value_at(a.input, 0, tile.member * a.input_step + threadIdx.x % CHUNKS * 8);
        DN_UNROLL
        for (int i = 0; i < COPIED_TOKENS; i++) {
            uint32_t token = min(threadIdx.x / CHUNKS + i * TOKEN_STEP, tile.tokens - 1);
            input_rows[i] = tile.input_row(token) * static_cast<uint32_t>(a.input.stride / 8);
        }
    }

    DN_METHOD void copy_weights(uint32_t slab, uint8_t *stage) const
    {
        DN_UNROLL
        for (int i = 0; i < COPIED_STRIPS; i++) {
            uint32_t strip = dn_warp() * COPIED_STRIPS + i, own = dn_lane() * 16;
            const uint8_t *values = strips[i] + slab * F::SLAB_BYTES;
            DN_UNROLL
            for (int at = 0; at < F::SLAB_BYTES; at += DN_UNIT_BYTES)
                dn_copy_async<16>(stage + VALUES_AT + strip * F::SLAB_BYTES + own + at,
                                  values + at);
            if (F::SCALE_BYTES && own < slab_scale_bytes)
                dn_copy_async<16>(stage + SCALES_AT + strip * F::SLAB_SCALE_BYTES + own,
                                  strips[i] + (scales_at + slab * scale_step));
        }
    }

    /* Columns and tokens past the ends become zeros. */
    DN_METHOD void copy_input(uint32_t slab, uint8_t *stage) const
    {
        uint32_t token = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        if (TOKEN_STEP > TOKENS && token >= TOKENS)
            return;
        uint8_t *to = stage + token * TOKEN_BYTES + (chunk ^ token % 8) * 16;
        const uint8_t *from = input + slab * TOKEN_BYTES;
        int live = slab * CHUNKS + chunk < input_chunks ? static_cast<int>(tile.tokens - token) : 0;
        DN_UNROLL
        for (int i = 0; i < COPIED_TOKENS; i++)
            dn_copy_async<16>(to + i * TOKEN_STEP * TOKEN_BYTES,
                              from + static_cast<size_t>(input_rows[i]) * 16,
                              i * TOKEN_STEP < live);
    }

    DN_METHOD void prefetch_weights(uint32_t first_slab, uint32_t end_slab) const
    {
        DN_UNROLL
        for (int i = 0; i < COPIED_STRIPS; i++) {
            DN_NO_UNROLL
            for (uint32_t at = first_slab * F::SLAB_BYTES + dn_lane() * 128;
                 at < end_slab * F::SLAB_BYTES; at += DN_WARP * 128)
                dn_prefetch_l2(strips[i] - dn_lane() * 16 + at);
        }
    }

    DN_METHOD uint32_t first_strip() const
    {
        return dn_warp() / TOKEN_WARPS * STRIPS;
    }

    DN_METHOD uint32_t first_token() const
    {
        return dn_warp() % TOKEN_WARPS * OCTETS * 8;
    }

    /* `rows` is the lane's row of the first octet, for ldmatrix. */
    DN_METHOD void multiply_bundle(const dn_run<F> (&runs)[STRIPS], int run, int first_octet,
                                   const uint8_t *rows)
    {
        float own[STRIPS][BUNDLE][4] = {};
        DN_UNROLL
        for (int pair = 0; pair < F::RUN_STEPS / 2; pair++) {
            uint32_t x[BUNDLE][4];
            uint32_t chunk = (run * F::RUN_STEPS * 2 + pair * 4 + dn_lane() / 8) ^ dn_lane() % 8;
            DN_UNROLL
            for (int o = 0; o < BUNDLE; o++)
                dn_load_matrices(x[o], rows + (first_octet + o) * 8 * TOKEN_BYTES + chunk * 16);
            DN_UNROLL
            for (int i = 0; i < 2 * F::TERMS; i++) {
                DN_UNROLL
                for (int o = 0; o < BUNDLE; o++) {
                    DN_UNROLL
                    for (int s = 0; s < STRIPS; s++)
                        dn_mma_bf16(F::SCALES_SUMS ? own[s][o] : sums[s][first_octet + o],
                                    runs[s].fragments[pair * 2 * F::TERMS + i],
                                    x[o][i / F::TERMS * 2], x[o][i / F::TERMS * 2 + 1]);
                }
            }
        }
        if constexpr (F::SCALES_SUMS) {
            DN_UNROLL
            for (int i = 0; i < STRIPS * BUNDLE * 4; i++) {
                int o = i / 4 / STRIPS, s = i / 4 % STRIPS, c = i % 4;
                float &sum = sums[s][first_octet + o][c];
                sum = fmaf(own[s][o][c], runs[s].scales[c / 2], sum);
            }
        }
    }

    DN_METHOD void multiply_slab(const uint8_t *stage)
    {
        const uint8_t *values = stage + VALUES_AT + first_strip() * F::SLAB_BYTES + dn_lane() * 16;
        const uint8_t *scales = stage + SCALES_AT + first_strip() * F::SLAB_SCALE_BYTES +
                                dn_lane() / 4 * 2 * F::SCALE_BYTES;
        const uint8_t *rows = stage + (first_token() + dn_lane() % 8) * TOKEN_BYTES;
        dn_run<F> runs[STRIPS];
        DN_UNROLL
        for (int run = 0; run < F::RUNS; run++) {
            DN_UNROLL
            for (int s = 0; s < STRIPS; s++)
                dn_widen_run(values + s * F::SLAB_BYTES, scales + s * F::SLAB_SCALE_BYTES, widening,
                             run, runs[s]);
            DN_UNROLL
            for (int octet = 0; octet < OCTETS; octet += BUNDLE)
                multiply_bundle(runs, run, octet, rows);
        }
    }

    /* Calls act(strip, octet, sums). */
    template <typename Action> DN_METHOD void for_each_sum(Action act)
    {
        DN_UNROLL
        for (int s = 0; s < STRIPS; s++) {
            DN_UNROLL
            for (int o = 0; o < OCTETS; o++)
                act(s, o, sums[s][o]);
        }
    }

    DN_METHOD void clear()
    {
        for_each_sum([](int, int, float(&c)[4]) { c[0] = c[1] = c[2] = c[3] = 0; });
    }

    /* The thread's first quad of a segment's sums, in the scratch memory. */
    DN_METHOD float *partials(uint32_t segment) const
    {
        size_t slot = a.splits ? tile.index * a.segments + segment : tile.index;
        return a.partials + slot * (ROWS * TOKENS) + threadIdx.x * 4;
    }

    DN_METHOD void set_aside(float *to)
    {
        for_each_sum([=](int s, int o, float(&c)[4]) {
            dn_store(to + (s * OCTETS + o) * THREADS * 4, float4{c[0], c[1], c[2], c[3]});
        });
        clear();
    }

    DN_METHOD void add_back(const float *from)
    {
        for_each_sum([=](int s, int o, float(&c)[4]) {
            float4 x = dn_load<float4>(from + (s * OCTETS + o) * THREADS * 4);
            c[0] += x.x, c[1] += x.y, c[2] += x.z, c[3] += x.w;
        });
    }

    /* In the narrowest tile, with all loads under way at once. */
    DN_METHOD void add_segments()
    {
        if constexpr (STRIPS * OCTETS == 1) {
            float4 parts[DN_MOST_SEGMENTS];
            DN_UNROLL
            for (uint32_t i = 0; i < DN_MOST_SEGMENTS; i++)
                parts[i] = i < a.segments ? dn_load<float4>(partials(i)) : float4{0, 0, 0, 0};
            float(&c)[4] = sums[0][0];
            DN_UNROLL
            for (const float4 &x : parts)
                c[0] += x.x, c[1] += x.y, c[2] += x.z, c[3] += x.w;
        } else {
            DN_NO_UNROLL
            for (uint32_t i = 0; i < a.segments; i++)
                add_back(partials(i));
        }
    }

    /* Sums the block's slabs. Its first stages are on their way. */
    DN_METHOD void sum_slabs(uint32_t slab, uint32_t end, uint32_t segment_slabs)
    {
        uint32_t last_stage = (a.stages - 1) * STAGE_BYTES, full = 0, empty = last_stage;
        clear();
        DN_NO_UNROLL
        for (bool is_first = true;; is_first = false) {
            DN_NO_UNROLL
            for (uint32_t stop = min(slab + segment_slabs, end); slab < stop; slab++) {
                dn_wait_for_stage(a.stages - 2);
                __syncthreads();
                if (slab + a.stages - 1 < end) {
                    copy_weights(slab + a.stages - 1, stage_at(empty));
                    copy_input(slab + a.stages - 1, stage_at(empty));
                } else {
                    /* No sooner, so that its first loads fill the gap between the two. */
                    dn_let_next_kernel_start();
                }
                dn_commit_copies();
                multiply_slab(stage_at(full));
                empty = full;
                full = full == last_stage ? 0 : full + STAGE_BYTES;
            }
            if (!is_first)
                add_back(partials(0));
            if (slab == end && !a.splits)
                return;
            set_aside(partials(tile.segment));
            if (slab == end)
                return;
        }
    }

    /* Whether the block has tokens. If so, its first stages are on their way. */
    DN_METHOD bool start(uint32_t first, uint32_t end)
    {
        uint32_t staged = min(first + a.stages - 1, end);
        /* Only the first tokens are sure to be there, and the weights are the same for all. */
        bool is_sure = a.matrices.tiles || tile.first_token == 0;
        if (!is_sure) {
            dn_wait_for_earlier_kernels();
            tile.count_tokens();
            if (!tile.tokens)
                return false;
        }
        DN_NO_UNROLL
        for (uint32_t slab = first; slab < staged; slab++)
            copy_weights(slab, stage_at((slab - first) * STAGE_BYTES));
        prefetch_weights(staged, min(staged + a.ahead, end));
        tile.load_row_terms();

        dn_wait_for_earlier_kernels();
        find_input();
        DN_NO_UNROLL
        for (uint32_t i = 0; i < a.stages - 1; i++) {
            if (first + i < end)
                copy_input(first + i, stage_at(i * STAGE_BYTES));
            dn_commit_copies();
        }
        tile.count_tokens();
        tile.load_token_scales();
        return true;
    }

    DN_METHOD void run()
    {
        /* Experts of another format have a launch of their own. */
        if (!tile.tokens || tile.matrix_of(0).packing != PACKING) {
            dn_wait_for_earlier_kernels();
            return;
        }
        const dn_cuda_matrix &matrix = tile.matrix_of(0);
        uint32_t slabs = matrix.slabs, segment_slabs = (slabs + a.segments - 1) / a.segments;
        uint32_t first = min(tile.segment * segment_slabs, slabs);
        uint32_t end = a.splits ? min(first + segment_slabs, slabs) : slabs;
        find_weights(matrix);
        if (!start(first, end))
            return;
        sum_slabs(first, end, segment_slabs);
        if (a.splits) {
            if (!dn_is_last_block(a.counters + tile.index, a.segments))
                return;
            add_segments();
        }

        __syncthreads();
        float *to = tile.sums() + (first_token() + dn_lane() % 4 * 2) * tile_type::SUM_STRIDE +
                    first_strip() * DN_STRIP_ROWS + dn_lane() / 4;
        for_each_sum([=](int s, int o, float(&c)[4]) {
            DN_UNROLL
            for (int i = 0; i < 4; i++)
                to[(o * 8 + i % 2) * tile_type::SUM_STRIDE + s * DN_STRIP_ROWS + i / 2 * 8] = c[i];
        });
        __syncthreads();
        tile.finish();
    }
};

/* tiles.c finds a kernel by its name, and knows the same shapes. */
#define DN_PRODUCT(name, packing, rows, tokens, strips, octets, blocks)                            \
    DN_KERNEL(name, dn_product_arguments, (rows) * (tokens) / (strips) / (octets) / 4, blocks)     \
    {                                                                                              \
        dn_tensor_product<packing, rows, tokens, strips, octets>(a).run();                         \
    }

#endif
