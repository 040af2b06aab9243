/* Merging the segments of a row in order, and writing its result. Whether one block goes through
 * them all or each has its own, the arithmetic is the same. */
#ifndef DUNLIN_EXECUTOR_CUDA_ATTENTION_MERGE_CUH
#define DUNLIN_EXECUTOR_CUDA_ATTENTION_MERGE_CUH

#include "executor/cuda/attention/tile.cuh"

namespace
{

/* Scores are in powers of two. */
constexpr float LOG2_E = 1.44269504F;
/* Finite, so that a page or segment that a row does not see changes nothing. */
constexpr float NO_PEAK = -0x1.fffffep127F;

struct softmax {
    float peak, sum;
};

struct blend {
    float keep, add;
};

/* A sink is a key without a value, merged before all others. */
DN_DEVICE softmax first_total(const dn_cuda_attending &a, const tile &t, uint32_t row)
{
    if (!a.sinks_N)
        return {NO_PEAK, 0};
    return {fmaxf(a.sinks_N[head_of(t, row)] * LOG2_E, NO_PEAK), 1};
}

DN_DEVICE float mix(blend by, float total, float part)
{
    return fmaf(part, by.add, total * by.keep);
}

DN_DEVICE blend merge(softmax &total, softmax part)
{
    float peak = fmaxf(total.peak, part.peak);
    blend by = {dn_fast_exp2(total.peak - peak), dn_fast_exp2(part.peak - peak)};
    total = {peak, mix(by, total.sum, part.sum)};
    return by;
}

DN_DEVICE const float *gates_of(const dn_cuda_attending &a, const tile &t, uint32_t row)
{
    return a.gates + (size_t)token_of(t, row) * a.gate_stride + head_of(t, row) * a.out_step;
}

/* The sigmoid of a gate. */
DN_DEVICE float opening(const dn_cuda_attending &a, const float *gate_H, uint32_t d)
{
    return dn_fast_reciprocal(1 + dn_fast_exp2(gate_H[min(d, a.value_dims - 1)] * -LOG2_E));
}

struct result {
    uint16_t *out;
    float factor;
};

DN_DEVICE result result_of(const dn_cuda_attending &a, const tile &t, uint32_t row, softmax total)
{
    return {static_cast<uint16_t *>(a.out) + (size_t)token_of(t, row) * a.out_stride +
                head_of(t, row) * a.out_step,
            dn_cuda_fp8_scale(a.cache.value_scale_K, t.kv_head) / total.sum};
}

/* `d` is even. So is a row's stride, but a head of odd size may start anywhere. */
DN_DEVICE void write_pair(const dn_cuda_attending &a, result to, uint32_t d, float x, float y)
{
    uint32_t pair = dn_pack_bf16(x * to.factor, y * to.factor);
    if (a.out_step % 2 == 0 && d + 1 < a.value_dims) {
        dn_store(to.out + d, pair);
        return;
    }
    if (d < a.value_dims)
        to.out[d] = (uint16_t)pair;
    if (d + 1 < a.value_dims)
        to.out[d + 1] = (uint16_t)(pair >> 16);
}

template <typename F>
DN_DEVICE float *state_of(const dn_cuda_attending &a, const tile &t, uint32_t part, uint32_t row)
{
    size_t state = t.item.first_state + part * t.item.rows + row;
    return a.states + (state * a.cache.heads + t.kv_head) * F::state_floats;
}

/* A thread takes four numbers of a row, and loads several parts before it waits for one. */
template <typename F> DN_DEVICE void merge_parts(const dn_cuda_attending &a, const tile &t)
{
    constexpr uint32_t per_row = F::value_dims / 4, AHEAD = 8;
    DN_NO_UNROLL
    for (uint32_t i = threadIdx.x; i < t.item.rows * per_row; i += F::threads) {
        uint32_t row = i / per_row, d = i % per_row * 4;
        softmax total = first_total(a, t, row);
        float4 sums = {0, 0, 0, 0};
        DN_NO_UNROLL
        for (uint32_t first = 0; first < t.item.parts; first += AHEAD) {
            float4 values[AHEAD];
            float2 tails[AHEAD];
            DN_UNROLL
            for (uint32_t j = 0; j < AHEAD; j++) {
                const float *state = state_of<F>(a, t, min(first + j, t.item.parts - 1), row);
                values[j] = dn_load<float4>(state + d);
                tails[j] = dn_load<float2>(state + F::value_dims);
            }
            DN_UNROLL
            for (uint32_t j = 0; j < AHEAD; j++)
                if (first + j < t.item.parts) {
                    blend by = merge(total, {tails[j].x, tails[j].y});
                    sums = {mix(by, sums.x, values[j].x), mix(by, sums.y, values[j].y),
                            mix(by, sums.z, values[j].z), mix(by, sums.w, values[j].w)};
                }
        }
        if (a.gates) {
            const float *gate_H = gates_of(a, t, row);
            sums = {sums.x * opening(a, gate_H, d), sums.y * opening(a, gate_H, d + 1),
                    sums.z * opening(a, gate_H, d + 2), sums.w * opening(a, gate_H, d + 3)};
        }
        result to = result_of(a, t, row, total);
        write_pair(a, to, d, sums.x, sums.y);
        write_pair(a, to, d + 2, sums.z, sums.w);
    }
}

} // namespace

#endif
