/* The product on tensor cores, for every format and tile.
 *
 * Weight rows are mma.sync's M and tokens its N, in *octets*. An output's sum takes the same
 * instructions in the same order in every tile, which only decides who does them. Slabs of weights
 * and of activations come through a ring of stages in shared memory. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_TENSOR_CUH
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_TENSOR_CUH

#include "executor/cuda/products/kernels/tile.cuh"

/* Until the copies of only `pending` stages are under way, and of at most `most`. */
template <int most> DN_DEVICE void dn_wait_for_stage(uint32_t pending)
{
    dn_wait_for_copies<most>();
    if constexpr (most > 0)
        if (pending < most)
            dn_wait_for_stage<(most > 4 ? most - 2 : most - 1)>(pending);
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
    /* So many threads share a token's row, and a thread's tokens lie so far apart. */
    static constexpr int SHARERS = TOKENS == 8 ? CHUNKS : 8, TOKEN_STEP = THREADS / SHARERS;
    static constexpr int COPIED_TOKENS = (TOKENS + TOKEN_STEP - 1) / TOKEN_STEP;
    /* Octets whose sums alternate, so that no mma.sync waits for the one before it. */
    static constexpr int BUNDLE = OCTETS < 8 / STRIPS ? OCTETS : 8 / STRIPS;
    /* The second half of 16 octets is skipped if it has no tokens. That branch also keeps ptxas
     * from loading all their fragments at once, which would spill. */
    static constexpr bool HAS_HALVES = OCTETS == 16;
    static constexpr int MOST_PENDING = TOKENS <= 32 ? 6 : 2;
    static_assert(TOKEN_STEP % 8 == 0 && STAGE_BYTES % 128 == 0);

    const dn_product_arguments &a;
    tile_type tile;
    /* Where the thread's copies of the next slab come from, and how much is left. */
    const uint8_t *values[COPIED_STRIPS], *input;
    uint32_t to_scales, scale_step;
    uint32_t input_rows[COPIED_TOKENS]; /* in chunks */
    int slabs_left, chunks_left, tokens_left;
    uint32_t full, empty; /* the offsets of two stages */
    /* Where in a stage the thread writes and reads. */
    uint32_t values_to, scales_to, input_to, values_from, scales_from, input_from;
    bool copies_scales;
    dn_widening widening;
    /* Sums count in units of the row's current scale, so that they need no second set of registers
     * for a group's own sum. */
    float sums[STRIPS][OCTETS][4], units[STRIPS][2];

    DN_METHOD explicit dn_tensor_product(const dn_product_arguments &arguments)
        : a(arguments), tile(arguments)
    {
    }

    DN_METHOD uint8_t *stage_at(uint32_t offset) const
    {
        return tile.shared_rest() + offset;
    }

    DN_METHOD void find_offsets()
    {
        uint32_t copied = dn_warp() * COPIED_STRIPS, token = threadIdx.x / SHARERS,
                 lane = dn_lane();
        values_to = dn_pin(VALUES_AT + copied * F::SLAB_BYTES + lane * 16);
        scales_to = dn_pin(SCALES_AT + copied * F::SLAB_SCALE_BYTES + lane * 16);
        input_to = dn_pin(token * TOKEN_BYTES + (threadIdx.x % SHARERS ^ token % 8) * 16);
        values_from = TOKEN_WARPS == 1
                          ? values_to
                          : dn_pin(VALUES_AT + first_strip() * F::SLAB_BYTES + lane * 16);
        scales_from =
            dn_pin(SCALES_AT + first_strip() * F::SLAB_SCALE_BYTES + lane / 4 * 2 * F::SCALE_BYTES);
        input_from = dn_pin((first_token() + lane % 8) * TOKEN_BYTES + (lane / 8 ^ lane % 8) * 16);
    }

    DN_METHOD void find_weights(const dn_cuda_matrix &matrix, uint32_t first, uint32_t end)
    {
        DN_UNROLL
        for (int i = 0; i < COPIED_STRIPS; i++) {
            uint32_t tile_row = (dn_warp() * COPIED_STRIPS + i) * DN_STRIP_ROWS;
            values[i] = dn_strip(tile.matrix_of(tile_row), tile.row_of(tile_row) / DN_STRIP_ROWS) +
                        first * F::SLAB_BYTES + dn_lane() * 16;
        }
        scale_step = matrix.scale_step;
        to_scales = matrix.scales_at + first * scale_step - first * F::SLAB_BYTES;
        copies_scales = dn_lane() * 16 < matrix.slab_scale_bytes;
        widening = dn_widening_of(matrix);
        slabs_left = static_cast<int>(end - first);
        chunks_left = static_cast<int>(min((matrix.columns + 7) / 8, end * CHUNKS) -
                                       first * CHUNKS - threadIdx.x % SHARERS);
    }

    DN_METHOD void find_input(uint32_t first)
    {
        uint32_t column = first * F::SLAB_COLUMNS + threadIdx.x % SHARERS * 8;
        input = dn_value_at(a.input, 0, tile.member * a.input_step + column);
        DN_UNROLL
        for (int i = 0; i < COPIED_TOKENS; i++) {
            uint32_t token = min(threadIdx.x / SHARERS + i * TOKEN_STEP, tile.tokens - 1);
            input_rows[i] = tile.input_row(token) * static_cast<uint32_t>(a.input.stride / 8);
        }
        tokens_left = static_cast<int>(tile.tokens - threadIdx.x / SHARERS);
    }

    /* Past the ends these two write zeros. So they need no branch, and their instructions can go
     * between those of the tensor cores. */
    DN_METHOD void copy_weights(uint8_t *stage)
    {
        DN_UNROLL
        for (int i = 0; i < COPIED_STRIPS; i++) {
            DN_UNROLL
            for (int at = 0; at < F::SLAB_BYTES; at += DN_UNIT_BYTES)
                dn_copy_async<16>(stage + values_to + i * F::SLAB_BYTES + at, values[i] + at,
                                  slabs_left > 0);
            if (F::SCALE_BYTES && copies_scales)
                dn_copy_async<16>(stage + scales_to + i * F::SLAB_SCALE_BYTES,
                                  values[i] + to_scales, slabs_left > 0);
            values[i] += F::SLAB_BYTES;
        }
        to_scales += scale_step - F::SLAB_BYTES;
        slabs_left--;
    }

    DN_METHOD void copy_input(uint8_t *stage)
    {
        DN_UNROLL
        for (int i = 0; i < COPIED_TOKENS; i++) {
            const uint8_t *from = input + static_cast<size_t>(input_rows[i]) * 16;
            uint8_t *to = stage + input_to + i * TOKEN_STEP * TOKEN_BYTES;
            DN_UNROLL
            for (int chunk = 0; chunk < CHUNKS; chunk += SHARERS)
                if (TOKEN_STEP <= TOKENS || input_to < VALUES_AT)
                    dn_copy_async<16>(to + chunk * 16, from + chunk * 16,
                                      chunk < chunks_left && i * TOKEN_STEP < tokens_left);
        }
        input += TOKEN_BYTES;
        chunks_left -= CHUNKS;
    }

    DN_METHOD void prefetch_weights() const
    {
        int bytes = min(slabs_left, static_cast<int>(a.ahead)) * F::SLAB_BYTES;
        DN_UNROLL
        for (int i = 0; i < COPIED_STRIPS; i++) {
            DN_NO_UNROLL
            for (int at = static_cast<int>(dn_lane()) * 128; at < bytes; at += DN_WARP * 128)
                dn_prefetch_l2(values[i] - dn_lane() * 16 + at);
        }
    }

    DN_METHOD void await_stage() const
    {
        dn_wait_for_stage<MOST_PENDING>(a.stages - 2);
        __syncthreads();
    }

    DN_METHOD uint32_t first_strip() const
    {
        return dn_warp() / TOKEN_WARPS * STRIPS;
    }

    DN_METHOD uint32_t first_token() const
    {
        return dn_warp() % TOKEN_WARPS * OCTETS * 8;
    }

    DN_METHOD void scale_row(int strip, int row, float factor)
    {
        DN_UNROLL
        for (int o = 0; o < OCTETS; o++)
            sums[strip][o][2 * row] *= factor, sums[strip][o][2 * row + 1] *= factor;
    }

    DN_METHOD void change_units(int strip, const float (&scales)[2])
    {
        DN_UNROLL
        for (int row = 0; row < 2; row++) {
            scale_row(strip, row, units[strip][row] * dn_fast_reciprocal(scales[row]));
            units[strip][row] = scales[row];
        }
    }

    DN_METHOD void multiply_bundle(const dn_run<F> (&runs)[STRIPS], int run, int first_octet)
    {
        uint32_t x[BUNDLE][4];
        int at = run * F::RUN_COLUMNS * 2;
        const uint8_t *row = stage_at(full) + (input_from ^ at % 128) + at / 128 * 128;
        DN_UNROLL
        for (int o = 0; o < BUNDLE; o++)
            dn_load_matrices(x[o], row + (first_octet + o) * 8 * TOKEN_BYTES);
        /* After the stage's last read, so that the warps that come first have work left. */
        if (!HAS_HALVES && run == F::RUNS - 1 && first_octet + BUNDLE == OCTETS)
            await_stage();
        DN_UNROLL
        for (int i = 0; i < F::RUN_STEPS * F::TERMS; i++) {
            DN_UNROLL
            for (int o = 0; o < BUNDLE; o++) {
                DN_UNROLL
                for (int s = 0; s < STRIPS; s++)
                    dn_mma_bf16(sums[s][first_octet + o], runs[s].fragments[i],
                                x[o][i / F::TERMS * 2], x[o][i / F::TERMS * 2 + 1]);
            }
        }
    }

    DN_METHOD void multiply_slab()
    {
        const uint8_t *weights = stage_at(full) + values_from,
                      *scales = stage_at(full) + scales_from;
        dn_run<F> runs[STRIPS];
        DN_UNROLL
        for (int run = 0; run < F::RUNS; run++) {
            DN_UNROLL
            for (int s = 0; s < STRIPS; s++) {
                dn_widen_run(weights + s * F::SLAB_BYTES, scales + s * F::SLAB_SCALE_BYTES,
                             widening, run, runs[s]);
                if (dn_run_rescales<F>(run))
                    change_units(s, runs[s].scales);
            }
            multiply_bundle(runs, run, 0);
            if (run == 0) {
                copy_weights(stage_at(empty));
                copy_input(stage_at(empty));
                dn_commit_copies();
            }
            constexpr int SURE = HAS_HALVES ? OCTETS / 2 : OCTETS;
            DN_UNROLL
            for (int octet = BUNDLE; octet < SURE; octet += BUNDLE)
                multiply_bundle(runs, run, octet);
            if (HAS_HALVES && tile.tokens > SURE * 8) {
                DN_UNROLL
                for (int octet = SURE; octet < OCTETS; octet += BUNDLE)
                    multiply_bundle(runs, run, octet);
            }
        }
        if (HAS_HALVES)
            await_stage();
        empty = full;
        full = full == (a.stages - 1) * STAGE_BYTES ? 0 : full + STAGE_BYTES;
    }

    /* Calls act(strip, octet, sums), but may pass over bundles without tokens. */
    template <typename Action> DN_METHOD void for_each_sum(Action act)
    {
        DN_UNROLL
        for (int first = 0; first < OCTETS; first += BUNDLE)
            if (first == 0 || first_token() + first * 8 < tile.saved().tokens) {
                DN_UNROLL
                for (int i = 0; i < BUNDLE * STRIPS; i++)
                    act(i % STRIPS, first + i / STRIPS, sums[i % STRIPS][first + i / STRIPS]);
            }
    }

    DN_METHOD void clear()
    {
        DN_UNROLL
        for (int i = 0; i < STRIPS * OCTETS * 4; i++)
            sums[i / 4 / OCTETS][i / 4 % OCTETS][i % 4] = 0;
    }

    /* The thread's first quad of a segment's sums, in the scratch memory. */
    DN_METHOD float *partials(uint32_t segment) const
    {
        uint32_t index = tile.saved().index;
        size_t slot = a.splits ? index * a.segments + segment : index;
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

    DN_METHOD void sum_segment(uint32_t slabs)
    {
        DN_UNROLL
        for (int s = 0; s < STRIPS; s++)
            units[s][0] = units[s][1] = 1;
        DN_NO_UNROLL
        for (; slabs; slabs--) {
            /* No sooner, so that its first loads fill the gap between the two kernels. */
            if (slabs_left <= 0)
                dn_let_next_kernel_start();
            multiply_slab();
        }
        DN_UNROLL
        for (int i = 0; i < (F::SCALES_SUMS ? 2 * STRIPS : 0); i++)
            scale_row(i / 2, i % 2, units[i / 2][i % 2]);
    }

    /* The first stages are on their way. */
    DN_METHOD void sum_slabs(uint32_t slabs, uint32_t segment_slabs)
    {
        full = 0, empty = (a.stages - 1) * STAGE_BYTES;
        clear();
        await_stage();
        DN_NO_UNROLL
        for (bool is_first = true;; is_first = false) {
            sum_segment(min(slabs, segment_slabs));
            slabs -= min(slabs, segment_slabs);
            if (!is_first)
                add_back(partials(0));
            if (!slabs && !a.splits)
                return;
            set_aside(partials(tile.saved().segment));
            if (!slabs)
                return;
        }
    }

    /* Whether the block has tokens. If so, its first stages are on their way. */
    DN_METHOD bool start(uint32_t first)
    {
        /* Only the first tokens are sure to be there, and the weights are the same for all. */
        if (!a.matrices.tiles && tile.first_token) {
            dn_wait_for_earlier_kernels();
            tile.count_tokens();
            if (!tile.tokens)
                return false;
        }
        DN_NO_UNROLL
        for (uint32_t i = 0; i < a.stages - 1; i++)
            copy_weights(stage_at(i * STAGE_BYTES));
        prefetch_weights();
        tile.load_row_terms();
        tile.prefetch_changes();

        dn_wait_for_earlier_kernels();
        find_input(first);
        DN_NO_UNROLL
        for (uint32_t i = 0; i < a.stages - 1; i++) {
            copy_input(stage_at(i * STAGE_BYTES));
            dn_commit_copies();
        }
        tile.count_tokens();
        tokens_left = static_cast<int>(tile.tokens - threadIdx.x / SHARERS);
        tile.load_token_scales();
        tile.save();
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
        find_offsets();
        find_weights(matrix, first, end);
        if (!start(first))
            return;
        sum_slabs(end - first, segment_slabs);
        dn_wait_for_copies<0>();
        if (a.splits) {
            if (!dn_is_last_block(a.counters + tile.saved().index, a.segments))
                return;
            add_segments();
        } else {
            __syncthreads();
        }

        float *to = tile.sums() + (first_token() + dn_lane() % 4 * 2) * tile_type::SUM_STRIDE +
                    first_strip() * DN_STRIP_ROWS + dn_lane() / 4;
        for_each_sum([=](int s, int o, float(&c)[4]) {
            DN_UNROLL
            for (int i = 0; i < 4; i++)
                to[(o * 8 + i % 2) * tile_type::SUM_STRIDE + s * DN_STRIP_ROWS + i / 2 * 8] = c[i];
        });
        __syncthreads();
        tile.restore();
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
