/* All of the delta net that needs no state: the convolution, the lengths of queries and keys, and
 * each head's terms. A block's warps have consecutive tokens, and so share most of their loads. */
#include "executor/cuda/delta/places.cuh"

namespace
{

constexpr uint32_t PADDING = UINT32_MAX;

/* A lane has OWN channels at a time, a warp apart. */
template <int OWN> struct preparation {
    const dn_cuda_delta &a;
    uint32_t token, earlier; /* in its span */
    const float *before;

    /* The channels that a tap meets, or NULL. */
    DN_METHOD const float *inputs_for(uint32_t tap) const
    {
        uint32_t back = a.shape.taps - 1 - tap;
        if (back <= earlier)
            return dn_delta_row(a, token - back);
        return before && tap < a.shape.taps ? before + (earlier + tap) * a.shape.channels : nullptr;
    }

    /* channel_of(i) counts from the `first`, or is PADDING. */
    template <typename Channel>
    DN_METHOD void convolve(const float *taps, uint32_t first, Channel channel_of,
                            float (&out)[OWN]) const
    {
        constexpr uint32_t AT_ONCE = 4;
        uint32_t channels[OWN];
        DN_UNROLL
        for (int i = 0; i < OWN; i++)
            out[i] = 0, channels[i] = channel_of(i * DN_WARP + dn_lane());
        DN_NO_UNROLL
        for (uint32_t first_tap = 0; first_tap < a.shape.taps; first_tap += AT_ONCE) {
            DN_UNROLL
            for (uint32_t j = 0; j < AT_ONCE; j++) {
                const float *inputs = inputs_for(first_tap + j);
                DN_UNROLL
                for (int i = 0; i < OWN; i++) {
                    bool exists = inputs && channels[i] != PADDING;
                    float weight = exists ? taps[channels[i] * a.shape.taps + first_tap + j] : 0;
                    out[i] = fmaf(weight, exists ? inputs[first + channels[i]] : 0, out[i]);
                }
            }
        }
        DN_UNROLL
        for (int i = 0; i < OWN; i++)
            out[i] = dn_silu(out[i]);
    }

    static DN_METHOD float dot(const float (&x)[OWN], const float (&y)[OWN])
    {
        float sum = 0;
        DN_UNROLL
        for (int i = 0; i < OWN; i++)
            sum = fmaf(x[i], y[i], sum);
        return dn_warp_sum(sum);
    }

    static DN_METHOD void store_at_length(float (&x)[OWN], float length, float *to)
    {
        float factor = length / sqrtf(dot(x, x) + 1e-6F);
        DN_UNROLL
        for (int i = 0; i < OWN; i++)
            to[i * DN_WARP + dn_lane()] = x[i] *= factor;
    }

    DN_METHOD void prepare_key_head(uint32_t head) const
    {
        const dn_cuda_delta_shape &shape = a.shape;
        auto channel_of = [&](uint32_t d) {
            return d < shape.key_dim ? head * shape.key_dim + d : PADDING;
        };
        float query[OWN], key[OWN], *prepared = dn_prepared_row(a, token);
        convolve(a.query_taps, 0, channel_of, query);
        convolve(a.key_taps, shape.key_heads * shape.key_dim, channel_of, key);
        store_at_length(query, 1 / sqrtf((float)shape.key_dim),
                        prepared + shape.queries_at + head * shape.key_step);
        store_at_length(key, 1, prepared + head * shape.key_step);
        float overlap = dot(query, key);

        const float *decay_N = dn_delta_row(a, token) + shape.decays_at;
        const float *strength_N = decay_N + shape.value_heads;
        uint32_t each = shape.value_heads / shape.key_heads;
        for (uint32_t n = head * each + dn_lane(); n < (head + 1) * each; n += DN_WARP) {
            float softplus = fmaxf(decay_N[n], 0) + log1pf(expf(-fabsf(decay_N[n])));
            dn_store(prepared + shape.terms_at + n * DN_CUDA_DELTA_TERMS,
                     float4{expf(-expf(a.log_rate_N[n]) * softplus), 1 / (1 + expf(-strength_N[n])),
                            overlap, 0});
        }
    }

    /* `first` is among the padded values. */
    DN_METHOD void prepare_values(uint32_t first) const
    {
        const dn_cuda_delta_shape &shape = a.shape;
        uint32_t count = shape.value_heads * shape.value_step - first;
        float values[OWN];
        convolve(
            a.value_taps, 2 * shape.key_heads * shape.key_dim,
            [&](uint32_t i) {
                uint32_t head = (first + i) / shape.value_step, d = (first + i) % shape.value_step;
                return i < count && d < shape.value_dim ? head * shape.value_dim + d : PADDING;
            },
            values);
        DN_UNROLL
        for (uint32_t i = 0; i < OWN; i++)
            if (i * DN_WARP < count)
                dn_prepared_row(a, token)[shape.values_at + first + i * DN_WARP + dn_lane()] =
                    values[i];
    }
};

/* The grid's second axis has the key heads, and then the values in runs of a key's size. */
template <int KEY_STEP> DN_DEVICE void prepare(const dn_cuda_delta &a)
{
    uint32_t token = blockIdx.x * DN_CUDA_PREPARED_TOKENS + dn_warp();
    bool exists = token < *a.batch.count;
    preparation<KEY_STEP / DN_WARP> own = {a, token, 0, nullptr};
    if (exists) {
        const dn_cuda_recurrence &span = a.spans[a.batch.row_T[token].recurrence];
        own.earlier = token - span.first_token;
        own.before = dn_inputs_before(a, span);
    }
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    if (exists && blockIdx.y < a.shape.key_heads)
        own.prepare_key_head(blockIdx.y);
    else if (exists)
        own.prepare_values((blockIdx.y - a.shape.key_heads) * KEY_STEP);
}

} // namespace

#define DEFINE_KERNEL(key_step, name, other)                                                       \
    DN_KERNEL(name, dn_cuda_delta, DN_CUDA_PREPARED_TOKENS *DN_WARP, 2)                            \
    {                                                                                              \
        prepare<key_step>(a);                                                                      \
    }

DN_CUDA_DELTA_SIZES(DEFINE_KERNEL)
