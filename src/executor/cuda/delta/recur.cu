/* The delta rule. A state's columns are independent, so a block takes some of one head's through a
 * whole span, in registers. Prompts, decoding and replays all run this one recurrence.
 *
 * Eight lanes share two columns. Both of a token's sums are over the state before it, so that they
 * cross the lanes together:  S'^T q = kept S^T q + (q . k) change. */
#include "executor/cuda/delta/places.cuh"

namespace
{

enum { SHARERS = 8 };
static_assert(DN_CUDA_DELTA_THREADS / SHARERS * 2 == DN_CUDA_DELTA_COLUMNS);

DN_DEVICE float dot(float4 x, float4 y, float sum)
{
    return fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, sum))));
}

DN_DEVICE float4 updated(float4 state, float kept, float4 key, float change)
{
    return {fmaf(key.x, change, state.x * kept), fmaf(key.y, change, state.y * kept),
            fmaf(key.z, change, state.z * kept), fmaf(key.w, change, state.w * kept)};
}

/* The prepared parts of consecutive tokens. */
struct token_run {
    float *first;
    uint32_t stride, count;
    bool is_tail; /* which has no queries and outputs */
};

template <int KEY_STEP> struct recurrence {
    static constexpr int QUADS = KEY_STEP / SHARERS / 4, VALUES_AT = 2 * KEY_STEP;
    static constexpr int TERMS_AT = VALUES_AT + DN_CUDA_DELTA_COLUMNS;

    const dn_cuda_delta &a;
    uint32_t block; /* among the span's */
    float4 state[QUADS][2];

    DN_METHOD float4 *own_state(uint32_t slot) const
    {
        return reinterpret_cast<float4 *>(dn_slot(a, slot)) +
               block * QUADS * 2 * DN_CUDA_DELTA_THREADS + threadIdx.x;
    }

    /* Past L1, since this may come before the wait. */
    DN_METHOD void load(uint32_t slot)
    {
        DN_UNROLL
        for (int i = 0; i < QUADS * 2; i++)
            state[i / 2][i % 2] = slot == DN_CUDA_ZERO_SLOT
                                      ? float4{0, 0, 0, 0}
                                      : __ldcg(own_state(slot) + i * DN_CUDA_DELTA_THREADS);
    }

    DN_METHOD void save(uint32_t slot) const
    {
        DN_UNROLL
        for (int i = 0; i < QUADS * 2; i++)
            dn_store(own_state(slot) + i * DN_CUDA_DELTA_THREADS, state[i / 2][i % 2]);
    }

    static DN_METHOD float *staged(uint32_t token)
    {
        return dn_shared<float>() +
               token % (2 * DN_CUDA_STAGED_TOKENS) * dn_cuda_staged_floats(KEY_STEP);
    }

    /* Where a staged number is in a prepared part. */
    DN_METHOD uint32_t origin_of(uint32_t at) const
    {
        const dn_cuda_delta_shape &shape = a.shape;
        uint32_t head = block * DN_CUDA_DELTA_COLUMNS / shape.value_step;
        uint32_t key_at = head / (shape.value_heads / shape.key_heads) * KEY_STEP;
        return at < KEY_STEP    ? key_at + at
               : at < VALUES_AT ? shape.queries_at + key_at + at - KEY_STEP
               : at < TERMS_AT  ? shape.values_at + block * DN_CUDA_DELTA_COLUMNS + at - VALUES_AT
                                : shape.terms_at + head * DN_CUDA_DELTA_TERMS;
    }

    static constexpr int COPIES =
        TERMS_AT / 4 / DN_CUDA_DELTA_THREADS + 1; /* of a token, by a thread */

    DN_METHOD void fetch(const token_run &run, const uint32_t (&origins)[COPIES],
                         uint32_t first) const
    {
        DN_UNROLL
        for (uint32_t i = 0; i < COPIES; i++) {
            uint32_t at = (i * DN_CUDA_DELTA_THREADS + threadIdx.x) * 4;
            bool reads = !run.is_tail || origins[i] < a.shape.queries_at;
            const float *from = run.first + (size_t)first * run.stride + (reads ? origins[i] : 0);
            DN_UNROLL
            for (uint32_t t = 0; t < DN_CUDA_STAGED_TOKENS; t++, from += run.stride)
                if (at <= TERMS_AT && first + t < run.count)
                    dn_copy_async<16>(staged(first) + t * dn_cuda_staged_floats(KEY_STEP) + at,
                                      from, reads);
        }
        dn_commit_copies();
    }

    /* The first half of the sharers get the first column's output, and the others the second's. */
    DN_METHOD float take_token(const float *token)
    {
        float4 keys[QUADS], terms = dn_load<float4>(token + TERMS_AT);
        float2 values = dn_load<float2>(token + VALUES_AT + threadIdx.x / SHARERS * 2);
        float recalled[2] = {}, answers[2] = {};
        DN_UNROLL
        for (int i = 0; i < QUADS; i++) {
            const float *own = token + (i * SHARERS + threadIdx.x % SHARERS) * 4;
            float4 query = dn_load<float4>(own + KEY_STEP);
            keys[i] = dn_load<float4>(own);
            DN_UNROLL
            for (int c = 0; c < 2; c++) {
                recalled[c] = dot(keys[i], state[i][c], recalled[c]);
                answers[c] = dot(query, state[i][c], answers[c]);
            }
        }
        bool is_second = threadIdx.x & SHARERS / 2;
        float answer = is_second ? answers[1] : answers[0],
              sent = is_second ? answers[0] : answers[1];
        DN_UNROLL
        for (int distance = SHARERS / 2; distance; distance /= 2) {
            recalled[0] += dn_shuffle_xor(recalled[0], distance);
            recalled[1] += dn_shuffle_xor(recalled[1], distance);
            sent = answer += dn_shuffle_xor(sent, distance);
        }
        float kept = terms.x, strength = terms.y, overlap = terms.z;
        float changes[2] = {strength * fmaf(-kept, recalled[0], values.x),
                            strength * fmaf(-kept, recalled[1], values.y)};
        DN_UNROLL
        for (int i = 0; i < QUADS * 2; i++)
            state[i / 2][i % 2] = updated(state[i / 2][i % 2], kept, keys[i / 2], changes[i % 2]);
        return fmaf(overlap, is_second ? changes[1] : changes[0], kept * answer);
    }

    DN_METHOD void advance(const token_run &run, const uint32_t (&origins)[COPIES])
    {
        constexpr uint32_t HALF = SHARERS / 2;
        float *output =
            run.first + a.shape.outputs_at + block * DN_CUDA_DELTA_COLUMNS + threadIdx.x / HALF;
        bool writes = !run.is_tail && threadIdx.x % HALF == 0;
        fetch(run, origins, 0);
        DN_NO_UNROLL
        for (uint32_t first = 0; first < run.count; first += DN_CUDA_STAGED_TOKENS) {
            dn_wait_for_copies<0>();
            __syncthreads();
            fetch(run, origins, first + DN_CUDA_STAGED_TOKENS);
            auto take = [&](uint32_t t) {
                float result = take_token(staged(first) + t * dn_cuda_staged_floats(KEY_STEP));
                if (writes)
                    output[(size_t)(first + t) * run.stride] = result;
            };
            /* In pairs, so that the second's loads start while the first's sums cross the lanes. */
            uint32_t count = min(run.count - first, uint32_t{DN_CUDA_STAGED_TOKENS});
            DN_NO_UNROLL
            for (uint32_t t = 0; t + 1 < count; t += 2)
                take(t), take(t + 1);
            if (count % 2)
                take(count - 1);
        }
        __syncthreads();
    }

    /* The replay, the tokens up to each save, and the rest. */
    DN_METHOD void run_span(const dn_cuda_recurrence &span)
    {
        uint32_t origins[COPIES], done = 0;
        DN_UNROLL
        for (uint32_t i = 0; i < COPIES; i++)
            origins[i] = origin_of((i * DN_CUDA_DELTA_THREADS + threadIdx.x) * 4);
        DN_NO_UNROLL
        for (uint32_t piece = span.replayed ? 0 : 1; piece < span.save_count + 2; piece++) {
            bool saves = piece - 1 < span.save_count;
            uint32_t end = piece == 0 ? 0 : saves ? span.saves[piece - 1].after : span.tokens;
            token_run run = {dn_prepared_row(a, span.first_token + done), a.stride, end - done,
                             false};
            if (piece == 0)
                run = {dn_slot(a, span.source) + a.shape.tail_at, a.shape.queries_at, span.replayed,
                       true};
            if (run.count)
                advance(run, origins);
            if (saves)
                save(span.saves[piece - 1].slot);
            done = end;
        }
    }
};

template <int KEY_STEP> DN_DEVICE void recur(const dn_cuda_delta &a)
{
    uint32_t blocks = dn_cuda_recurring_blocks(&a.shape), span = blockIdx.x / blocks;
    bool exists = span < *a.span_count;
    recurrence<KEY_STEP> own = {a, blockIdx.x % blocks, {}};
    /* Only earlier steps wrote the state, so it can come while the tokens are being prepared. */
    if (exists)
        own.load(a.spans[span].source);
    __syncwarp(); /* lanes share sectors of a slot, which is how the emulator tracks writes */
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    if (exists)
        own.run_span(a.spans[span]);
}

} // namespace

#define DEFINE_KERNEL(key_step, other, name)                                                       \
    DN_KERNEL(name, dn_cuda_delta, DN_CUDA_DELTA_THREADS, (key_step) > 128 ? 2 : 4)                \
    {                                                                                              \
        recur<key_step>(a);                                                                        \
    }

DN_CUDA_DELTA_SIZES(DEFINE_KERNEL)
