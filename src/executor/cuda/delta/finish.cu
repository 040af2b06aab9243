/* Normalises and gates the heads' outputs. Beside that, it leaves in the saved slots all but the
 * states, now that nothing reads their sources any more. */
#include "executor/cuda/delta/places.cuh"

namespace
{

/* Gives take(i, value_at(i)), with four loads under way before the first store. */
template <typename Source, typename Sink>
DN_DEVICE void for_own_in_fours(uint32_t begin, uint32_t step, uint32_t end, Source value_at,
                                Sink take)
{
    for (uint32_t first = begin; first < end; first += 4 * step) {
        float values[4];
        DN_UNROLL
        for (uint32_t i = 0; i < 4; i++)
            values[i] = value_at(min(first + i * step, end - 1));
        DN_UNROLL
        for (uint32_t i = 0; i < 4; i++)
            if (first + i * step < end)
                take(first + i * step, values[i]);
    }
}

/* For a warp. */
DN_DEVICE void gate_head(const dn_cuda_delta &a, uint32_t token, uint32_t head)
{
    const dn_cuda_delta_shape &shape = a.shape;
    const float *x = dn_prepared_row(a, token) + shape.outputs_at + head * shape.value_step;
    const float *gates = dn_delta_row(a, token) + shape.channels + head * shape.value_dim;
    float squares = 0;
    for (uint32_t d = dn_lane(); d < shape.value_dim; d += DN_WARP)
        squares = fmaf(x[d], x[d], squares);
    float factor = 1 / sqrtf(dn_warp_sum(squares) / (float)shape.value_dim + a.epsilon);
    size_t first = token * a.output.stride + head * shape.value_dim;
    for_own_in_fours(
        dn_lane(), DN_WARP, shape.value_dim,
        [&](uint32_t d) { return (a.norm ? x[d] * factor * a.norm[d] : x[d]) * dn_silu(gates[d]); },
        [&](uint32_t d, float y) {
            if (a.output.type == DN_F32)
                static_cast<float *>(a.output.at)[first + d] = y;
            else
                static_cast<uint16_t *>(a.output.at)[first + d] = (uint16_t)dn_pack_bf16(y, 0);
        });
}

/* A thread has its channel to itself, and reads all it needs of the source before it writes. So a
 * span may save into its source. */
DN_DEVICE void save_channel(const dn_cuda_delta &a, const dn_cuda_recurrence &span,
                            uint32_t channel)
{
    const dn_cuda_delta_shape &shape = a.shape;
    const float *before = dn_inputs_before(a, span);
    float *kept = dn_shared<float>() + threadIdx.x;
    uint32_t history = shape.taps - 1;
    for_own_in_fours(
        0, 1, history,
        [&](uint32_t i) { return before ? before[i * shape.channels + channel] : 0; },
        [&](uint32_t i, float x) { kept[i * DN_CUDA_DELTA_THREADS] = x; });
    for (uint32_t save = 0; save < span.save_count; save++) {
        float *to = dn_slot(a, span.saves[save].slot) + shape.inputs_at + channel;
        uint32_t after = span.saves[save].after;
        for_own_in_fours(
            0, 1, history + (save + 1 == span.save_count ? span.tail : 0),
            [&](uint32_t i) {
                return after + i < history
                           ? kept[(after + i) * DN_CUDA_DELTA_THREADS]
                           : dn_delta_row(a, span.first_token + after + i - history)[channel];
            },
            [&](uint32_t i, float x) { to[i * shape.channels] = x; });
    }
}

DN_DEVICE void save_tail(const dn_cuda_delta &a, const dn_cuda_recurrence &span, uint32_t column)
{
    const auto &last = span.saves[span.save_count - 1];
    float *to = dn_slot(a, last.slot) + a.shape.tail_at + column;
    uint32_t first = span.first_token + last.after;
    for_own_in_fours(
        0, 1, span.tail, [&](uint32_t i) { return dn_prepared_row(a, first + i)[column]; },
        [&](uint32_t i, float x) { to[i * a.shape.queries_at] = x; });
}

} // namespace

DN_KERNEL(dn_finish_delta, dn_cuda_delta, DN_CUDA_DELTA_THREADS, 4)
{
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    if (blockIdx.x < a.gating_blocks) {
        uint32_t warp = blockIdx.x * (DN_CUDA_DELTA_THREADS / DN_WARP) + dn_warp();
        if (warp / a.shape.value_heads < *a.batch.count)
            gate_head(a, warp / a.shape.value_heads, warp % a.shape.value_heads);
        return;
    }
    uint32_t block = blockIdx.x - a.gating_blocks, blocks = dn_cuda_saving_blocks(&a.shape);
    if (block / blocks >= *a.span_count)
        return;
    const dn_cuda_recurrence &span = a.spans[block / blocks];
    uint32_t column = block % blocks * DN_CUDA_DELTA_THREADS + threadIdx.x;
    if (column < a.shape.channels)
        save_channel(a, span, column);
    if (column < a.shape.queries_at && span.tail)
        save_tail(a, span, column);
}
