/* The small kernels around the layers. */
#include "executor/cuda/device/device.cuh"

#include "executor/cuda/forward/arguments.h"

namespace
{

DN_DEVICE bool has_row(const uint32_t *count)
{
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    return blockIdx.x < *count;
}

DN_DEVICE int32_t id_of(const dn_cuda_beginning &a, int32_t token)
{
    if (token == DN_CUDA_EMBEDDED_TOKEN)
        return a.takes_embedded ? token : INT32_MAX;
    return (uint32_t)token - a.first_id < a.ids ? token : INT32_MAX;
}

DN_DEVICE void find_turn(const dn_cuda_rope &rope, const dn_cuda_row &row,
                         const uint32_t *coordinates_T3)
{
    uint32_t half = rope.dims / 2, table = rope.has_long_table ? row.rope_table : 0;
    for (uint32_t i = threadIdx.x; i < half; i += blockDim.x) {
        uint32_t place = rope.axes ? coordinates_T3[blockIdx.x * DN_CUDA_ROPE_AXES + rope.axes[i]]
                                   : row.position;
        /* A float product, as in the code that the models were trained with. */
        float angle = (float)place * rope.frequencies[table * half + i];
        float *turn = rope.turns + (size_t)blockIdx.x * rope.dims;
        turn[i] = cosf(angle) * rope.amplitude;
        turn[half + i] = sinf(angle) * rope.amplitude;
    }
}

DN_DEVICE void *state_at(const dn_cuda_states &a, const dn_cuda_row &row, uint32_t position)
{
    return a.in_first_page + dn_cuda_page_of(a.batch, &row, 0, position) * a.page_bytes +
           position % DN_CUDA_PAGE_KEYS * a.width * dn_float_bytes(a.type);
}

} // namespace

DN_KERNEL(dn_begin_step, dn_cuda_beginning, DN_WARP, 1)
{
    if (!has_row(a.batch.count))
        return;
    const dn_cuda_row &row = a.batch.row_T[blockIdx.x];
    if (threadIdx.x == 0) {
        int32_t token =
            row.token <= DN_CUDA_DRAWN_TOKEN ? a.drawn[DN_CUDA_DRAWN_TOKEN - row.token] : row.token;
        a.whole_id_T[blockIdx.x] = token == DN_CUDA_EMBEDDED_TOKEN ? a.embedded_id : token;
        a.id_T[blockIdx.x] = id_of(a, token);
    }
    DN_NO_UNROLL
    for (int i = 0; i < DN_CUDA_ROPES; i++)
        find_turn(a.ropes[i], row, a.coordinates_T3);
}

DN_KERNEL(dn_move_rows, dn_cuda_moving, DN_CUDA_ROW_THREADS, 1)
{
    if (!has_row(a.count))
        return;
    const float *from = a.from + (size_t)(a.pick ? a.pick[blockIdx.x] : blockIdx.x) * a.from_stride;
    float *to = a.to + (size_t)(a.put ? a.put[blockIdx.x] : blockIdx.x) * a.to_stride;
    for (uint32_t d = threadIdx.x; d < a.columns; d += blockDim.x)
        to[d] = from[d];
}

DN_KERNEL(dn_take_embedded, dn_cuda_taking, DN_CUDA_ROW_THREADS, 1)
{
    if (!has_row(a.batch.count) || a.batch.row_T[blockIdx.x].token != DN_CUDA_EMBEDDED_TOKEN)
        return;
    const float *from = a.from + (size_t)blockIdx.x * a.from_stride;
    float *to = a.to_TD + (size_t)blockIdx.x * a.width;
    for (uint32_t d = threadIdx.x; d < a.width; d += blockDim.x)
        to[d] = a.adds ? to[d] + from[d] : from[d];
}

DN_KERNEL(dn_cap_logits, dn_cuda_capping, DN_CUDA_ROW_THREADS, 1)
{
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    uint32_t first = blockIdx.x * DN_CUDA_CAPPED_LOGITS + threadIdx.x * 4;
    if (first >= a.stride)
        return;
    float *own = a.logits + (size_t)blockIdx.y * a.stride + first;
    auto capped = [&](float logit) { return a.cap * tanhf(logit / a.cap); };
    float4 x = dn_load<float4>(own);
    dn_store(own, float4{capped(x.x), capped(x.y), capped(x.z), capped(x.w)});
}

DN_KERNEL(dn_keep_states, dn_cuda_states, DN_CUDA_ROW_THREADS, 1)
{
    if (!has_row(a.batch.count))
        return;
    const dn_cuda_row &row = a.batch.row_T[blockIdx.x];
    const float *state_D = a.rows_TD + (size_t)blockIdx.x * a.width;
    void *kept = state_at(a, row, row.position);
    for (uint32_t d = threadIdx.x; d < a.width; d += blockDim.x)
        if (a.type == DN_F32)
            static_cast<float *>(kept)[d] = state_D[d];
        else
            static_cast<uint16_t *>(kept)[d] = dn_to_bf16(state_D[d]);
}

DN_KERNEL(dn_gather_states, dn_cuda_states, DN_CUDA_ROW_THREADS, 1)
{
    if (!has_row(a.batch.count))
        return;
    const dn_cuda_row &row = a.batch.row_T[blockIdx.x];
    bool is_targets = row.state == DN_CUDA_TARGET_STATE;
    const void *state = row.state == DN_CUDA_NO_STATE ? nullptr
                        : is_targets                  ? state_at(a, row, row.position - 1)
                                                      : a.fed_back + (size_t)row.state * a.width;
    for (uint32_t d = threadIdx.x; d < a.width; d += blockDim.x)
        a.rows_TD[(size_t)blockIdx.x * a.width + d] =
            state ? dn_load_float(state, d, is_targets ? a.type : DN_F32) : 0;
}
