/* What all products share: finding a block's rows and tokens, and what happens to their sums. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_TILE_CUH
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_KERNELS_TILE_CUH

#include "executor/cuda/products/kernels/changes.cuh"
#include "executor/cuda/products/kernels/quads.cuh"
#include "executor/cuda/products/kernels/widen.cuh"

DN_DEVICE dn_linear dn_linear_of(const dn_matrix_set &set, uint32_t member, uint32_t part)
{
    return set.members ? set.members[member * set.member_step + part] : set.parts[part];
}

DN_DEVICE float dn_activate(dn_activation activation, float gate, float up)
{
    float slope = 1.702F;
    switch (activation.kind) {
    case DN_GELU:
        return 0.5F * gate * (1 + erff(gate * 0.70710678F)) * up;
    case DN_RELU:
        return (gate < 0 ? 0 : gate) * up;
    case DN_SILU:
        slope = 1;
        break;
    case DN_GELU_TANH: /* (1 + tanh x) / 2 is the logistic function of 2x */
        slope = 2 * 0.79788456F * (1 + 0.044715F * gate * gate);
        break;
    case DN_GELU_QUICK:
        break;
    case DN_CLAMPED_SWIGLU:
        gate = gate > activation.limit ? activation.limit : gate;
        up = (fabsf(up) > activation.limit ? copysignf(activation.limit, up) : up) + 1;
        break;
    }
    return gate / (1 + expf(-slope * gate)) * up;
}

struct dn_tile_place {
    uint32_t index; /* among the launch's tiles */
    uint32_t segment, member, part, first_row, first_token;
    uint32_t tokens; /* until count_tokens, perhaps only a bound */
};

/* A block's share of a product. With a gate, the first half of its rows is the gate's. */
template <int ROWS, int TOKENS, int THREADS> struct dn_tile : dn_tile_place {
    static constexpr int SUM_STRIDE = ROWS + DN_SUM_PADDING;
    static_assert(THREADS >= ROWS && THREADS >= TOKENS, "a thread loads the header of each");

    struct header {
        float factors[ROWS], biases[ROWS], next_weights[ROWS], token_scales[TOKENS];
        dn_tile_place place;
    };

    const dn_product_arguments &a;

    DN_METHOD explicit dn_tile(const dn_product_arguments &arguments) : a(arguments)
    {
        bool sorted = a.matrices.tiles;
        uint32_t token_tile = sorted ? blockIdx.z : blockIdx.x;
        uint32_t row_tile = sorted ? blockIdx.x : blockIdx.y;
        index = token_tile * (sorted ? gridDim.x : gridDim.y) + row_tile;
        segment = sorted ? blockIdx.y : a.splits ? blockIdx.z : 0;
        part = 0;
        DN_UNROLL
        for (int i = 1; i < DN_MOST_PARTS; i++)
            part += row_tile >= a.part_tile[i];
        first_row = (row_tile - a.part_tile[part]) * (is_gated() ? ROWS / 2 : ROWS);
        token_tile += a.first_tile;
        if (sorted) {
            if (!a.tiles_are_ready)
                dn_wait_for_earlier_kernels();
            /* Past L1, which before the wait may still hold another layer's tiles. */
            uint4 entry = __ldcg(reinterpret_cast<const uint4 *>(a.matrices.tiles + token_tile));
            first_token = entry.x, tokens = entry.y, member = entry.z;
        } else {
            first_token = token_tile * TOKENS;
            tokens = min(static_cast<uint32_t>(a.tokens.most) - first_token, uint32_t{TOKENS});
            member = a.splits ? 0 : blockIdx.z;
        }
    }

    DN_METHOD bool is_gated() const
    {
        return a.end == DN_END_GATE;
    }

    DN_METHOD uint32_t part_of(uint32_t tile_row) const
    {
        return is_gated() ? tile_row >= ROWS / 2 : part;
    }

    DN_METHOD dn_linear linear_of(uint32_t tile_row) const
    {
        return dn_linear_of(a.matrices, member, part_of(tile_row));
    }

    DN_METHOD const dn_cuda_matrix &matrix_of(uint32_t tile_row) const
    {
        return a.matrices.table[linear_of(tile_row).matrix];
    }

    /* Rows past the matrix's end stand for its last. */
    DN_METHOD uint32_t row_of(uint32_t tile_row) const
    {
        return min(first_row + (is_gated() ? tile_row % (ROWS / 2) : tile_row),
                   a.part_rows[part] - 1);
    }

    DN_METHOD uint32_t input_row(uint32_t token) const
    {
        return a.pick ? a.pick[first_token + token] : first_token + token;
    }

    DN_METHOD header &shared_header() const
    {
        return *dn_shared<header>();
    }

    DN_METHOD uint8_t *shared_rest() const
    {
        return dn_shared<uint8_t>() + dn_tile_header_bytes(ROWS, TOKENS);
    }

    /* Frees the place's registers while the sums need them. A barrier must follow. */
    DN_METHOD void save() const
    {
        if (threadIdx.x == 0)
            shared_header().place = *this;
    }

    DN_METHOD const dn_tile_place &saved() const
    {
        return shared_header().place;
    }

    DN_METHOD void restore()
    {
        static_cast<dn_tile_place &>(*this) = saved();
    }

    /* The end then waits for no load but the residual's. */
    DN_METHOD void load_row_terms() const
    {
        uint32_t tile_row = threadIdx.x;
        if (tile_row >= ROWS)
            return;
        uint32_t row = row_of(tile_row);
        const uint8_t *bias = a.matrices.table[linear_of(tile_row).bias].data;
        float factor = dn_row_factor(matrix_of(tile_row), row);
        float next_weight = a.next.weight ? a.next.weight[row] : 0;
        float scale = a.scale != 0 ? a.scale : 1;
        shared_header().biases[tile_row] =
            bias ? dn_load<float>(bias + row * sizeof(float)) * scale : 0;
        shared_header().factors[tile_row] = factor * scale;
        shared_header().next_weights[tile_row] = next_weight;
    }

    DN_METHOD void prefetch_changes() const
    {
        if (!a.changes.slot_T || threadIdx.x >= tokens)
            return;
        const uint32_t *slot = a.changes.slot_T + first_token + threadIdx.x;
        uint32_t rows = is_gated() ? ROWS / 2 : ROWS;
        DN_NO_UNROLL
        for (uint32_t row = 0; row < ROWS && (!threadIdx.x || *slot != slot[-1]); row += rows)
            dn_prefetch_change(dn_change_in(&a.changes, *slot, part_of(row)), row_of(row),
                               row_of(row + rows - 1) + 1);
    }

    DN_METHOD void count_tokens()
    {
        if (!a.matrices.tiles)
            tokens = min(tokens, max(dn_token_count(a.tokens), first_token) - first_token);
    }

    DN_METHOD void set_token_scale(uint32_t token, float scale) const
    {
        shared_header().token_scales[token] =
            a.shares ? scale * a.shares[a.share_pick[first_token + token]] : scale;
    }

    DN_METHOD void load_token_scales() const
    {
        if (a.square_sums <= 1) {
            if (threadIdx.x < tokens)
                set_token_scale(threadIdx.x, a.squares
                                                 ? dn_norm_scale(a.squares[input_row(threadIdx.x)],
                                                                 a.norm_columns, a.epsilon)
                                                 : 1);
            return;
        }
        for (uint32_t first = dn_warp() * (DN_WARP / DN_TOTAL_LANES); first < tokens;
             first += THREADS / DN_TOTAL_LANES) {
            uint32_t token = first + dn_lane() / DN_TOTAL_LANES;
            size_t row = token < tokens ? input_row(token) : 0;
            float total = dn_total_squares(a.squares + row * a.square_sums,
                                           token < tokens ? a.square_sums : 0);
            if (token < tokens && dn_lane() % DN_TOTAL_LANES == 0)
                set_token_scale(token, dn_norm_scale(total, a.norm_columns, a.epsilon));
        }
    }

    /* [token][SUM_STRIDE] */
    DN_METHOD float *sums() const
    {
        return reinterpret_cast<float *>(shared_rest());
    }

    struct row_terms {
        float4 factors, biases;
    };

    DN_METHOD row_terms terms_at(uint32_t tile_row) const
    {
        return {dn_load<float4>(shared_header().factors + tile_row),
                dn_load<float4>(shared_header().biases + tile_row)};
    }

    DN_METHOD float4 result_at(uint32_t token, uint32_t tile_row, const row_terms &terms) const
    {
        float4 sum = dn_load<float4>(sums() + token * SUM_STRIDE + tile_row);
        return is_adjusted() ? sum
                             : dn_quad_fma(dn_quad_product(sum, terms.factors),
                                           shared_header().token_scales[token], terms.biases);
    }

    DN_METHOD bool is_adjusted() const
    {
        return a.is_bounded || a.changes.slot_T;
    }

    /* Turns the sums into results as result_at would, clamps them, and adds the adapters' changes.
     * A warp takes eight tokens and a few strips of one part at a time. */
    template <bool IS_PLAIN> DN_METHOD void adjust() const
    {
        constexpr int STRIPS = TOKENS == 8 ? 1 : ROWS == 64 ? 2 : 4;
        constexpr int HEIGHT = STRIPS * DN_STRIP_ROWS, BANDS = ROWS / HEIGHT;
        const header &terms = shared_header();
        float scale = a.scale != 0 ? a.scale : 1;
        DN_NO_UNROLL
        for (uint32_t unit = dn_warp(); unit / BANDS * 8 < tokens; unit += THREADS / DN_WARP) {
            uint32_t first = unit / BANDS * 8, top = unit % BANDS * HEIGHT;
            dn_changes<STRIPS> changes = {a.changes,      part_of(top), first_token + first,
                                          tokens - first, row_of(top),  a.part_rows[part] - 1};
            changes.template find<IS_PLAIN>();
            dn_interval clamp = {-INFINITY, INFINITY};
            if (a.is_bounded) {
                dn_interval own = matrix_of(top).output_clamp;
                clamp = {fminf(own.least * scale, own.most * scale),
                         fmaxf(own.least * scale, own.most * scale)};
            }
            DN_UNROLL
            for (int i = 0; i < STRIPS * 4; i++) {
                uint32_t token = first + dn_fragment_token(i), row = top + dn_fragment_row(i);
                if (token >= tokens)
                    continue;
                float &x = sums()[token * SUM_STRIDE + row];
                float result =
                    fmaf(x * terms.factors[row], terms.token_scales[token], terms.biases[row]);
                x = fmaf(changes.values[i], scale, dn_clamped(result, clamp));
            }
        }
        __syncthreads();
    }

    DN_METHOD uint32_t column_of(uint32_t tile_row) const
    {
        return a.part_column[part] + member * a.output_step + first_row + tile_row;
    }

    DN_METHOD int valid_from(uint32_t tile_row) const
    {
        return static_cast<int>(a.part_rows[part] - first_row - tile_row);
    }

    DN_METHOD void store_gated() const
    {
        uint32_t quads = is_gated() ? ROWS / 8 : ROWS / 4, tile_row = threadIdx.x % quads * 4;
        uint32_t up_row = is_gated() ? tile_row + ROWS / 2 : tile_row, column = column_of(tile_row);
        row_terms gate_terms = terms_at(tile_row), up_terms = terms_at(up_row);
        int valid = valid_from(tile_row), padding = static_cast<int>(-a.part_rows[part] % 8);
        DN_NO_UNROLL
        for (uint32_t token = threadIdx.x / quads; token < tokens; token += THREADS / quads) {
            uint32_t row = first_token + token;
            float4 gate = {1, 1, 1, 1};
            if (is_gated())
                gate = result_at(token, tile_row, gate_terms);
            else if (a.end != DN_END_ACTIVATE)
                gate = dn_load_quad(dn_value_at(a.stored, row, column), valid);
            float4 up = result_at(token, up_row, up_terms);
            if (a.end == DN_END_STORED_UP || a.end == DN_END_ACTIVATE) {
                float4 stored = gate;
                gate = up, up = stored;
            }
            float4 x = {
                dn_activate(a.activation, gate.x, up.x), dn_activate(a.activation, gate.y, up.y),
                dn_activate(a.activation, gate.z, up.z), dn_activate(a.activation, gate.w, up.w)};
            dn_store_quad(a.output, row, column, dn_trim_quad(x, valid), valid + padding);
        }
    }

    /* Several tokens at a time, so that the loads of the residual overlap. */
    DN_METHOD void store_or_add() const
    {
        constexpr int QUADS = ROWS / 4, STEP = THREADS / QUADS, TURNS = (TOKENS + STEP - 1) / STEP;
        constexpr int BATCH = TURNS < 8 ? TURNS : 8;
        uint32_t tile_row = threadIdx.x % QUADS * 4, column = column_of(tile_row);
        row_terms terms = terms_at(tile_row);
        float4 next_weight = dn_load<float4>(shared_header().next_weights + tile_row);
        int valid = valid_from(tile_row);
        DN_NO_UNROLL
        for (uint32_t first = 0; first < tokens; first += BATCH * STEP) {
            float4 old[BATCH];
            DN_UNROLL
            for (int i = 0; i < BATCH; i++) {
                uint32_t token = first + i * STEP + threadIdx.x / QUADS;
                bool adds = a.end == DN_END_ADD && token < tokens;
                old[i] = dn_load_quad(dn_value_at(a.output, first_token + token, column),
                                      adds ? valid : 0);
            }
            DN_UNROLL
            for (int i = 0; i < BATCH; i++) {
                uint32_t token = first + i * STEP + threadIdx.x / QUADS, row = first_token + token;
                float4 x = old[i];
                if (token < tokens) {
                    x = dn_quad_sum(x, result_at(token, tile_row, terms));
                    dn_store_quad(a.output, row, column, x, valid);
                }
                if (a.next.weight)
                    defer(row, column, x, next_weight, token < tokens, valid);
            }
        }
    }

    DN_METHOD void defer(uint32_t row, uint32_t column, float4 x, float4 weight, bool is_live,
                         int valid) const
    {
        float sum = dn_defer_quad(a.next, row, column, dn_trim_quad(x, valid), weight, is_live);
        uint32_t count = dn_square_sums(a.part_rows[0]);
        if (is_live && column % 16 == 0 && column / 16 < count)
            a.next.squares[row * count + column / 16] = sum;
    }

    /* After a barrier behind the writing of the sums. */
    template <bool IS_PLAIN = false> DN_METHOD void finish() const
    {
        if (is_adjusted())
            adjust<IS_PLAIN>();
        if (a.end == DN_END_STORE || a.end == DN_END_ADD)
            store_or_add();
        else
            store_gated();
    }
};

#endif
