/* Every kernel in plain C: the tier for any CPU, and the specification of the others. */
#include "executor/cpu/kernels/kernels.h"

#include <math.h>

enum { PANEL_ROWS = DN_PORTABLE_PANEL_ROWS, TILE_TOKENS = 8 };

/* Widens one block of a panel to floats, [k][row]. */
static inline void widen_block(float *restrict weights, const char *restrict block,
                               dn_float_type type)
{
    for (size_t k = 0; k < DN_BLOCK; k++)
        for (size_t row = 0; row < PANEL_ROWS; row++)
            weights[k * PANEL_ROWS + row] =
                dn_load_float(block, dn_panel_index(type, PANEL_ROWS, row, k), type);
}

static void accumulate_block(float *sums, const float *weights, const float *x)
{
    float lanes[PANEL_ROWS];
    memcpy(lanes, sums, sizeof lanes);
    for (size_t k = 0; k < DN_BLOCK; k++) {
#pragma GCC unroll 16
        for (size_t row = 0; row < PANEL_ROWS; row++)
            lanes[row] += weights[k * PANEL_ROWS + row] * x[k];
    }
    memcpy(sums, lanes, sizeof lanes);
}

static inline void multiply(const dn_tile *tile, dn_float_type type)
{
    size_t block_bytes = dn_float_bytes(type) * DN_BLOCK * PANEL_ROWS;
    for (size_t panel = 0; panel < tile->panel_count; panel++) {
        float *sums = tile->sums + panel * PANEL_ROWS;
        for (size_t t = 0; t < tile->tokens && !tile->resume; t++)
            memset(sums + t * tile->sums_stride, 0, PANEL_ROWS * sizeof *sums);
        const float *x = tile->x;
        for (size_t block = 0; block < tile->blocks; block++) {
            float weights[DN_BLOCK * PANEL_ROWS];
            widen_block(weights, tile->panels[panel] + block * block_bytes, type);
            for (size_t t = 0; t < tile->tokens; t++, x += DN_BLOCK)
                accumulate_block(sums + t * tile->sums_stride, weights, x);
        }
    }
}

static void multiply_f32(const dn_tile *tile)
{
    multiply(tile, DN_F32);
}

static void multiply_widened_bf16(const dn_tile *tile)
{
    multiply(tile, DN_BF16);
}

static void multiply_f16(const dn_tile *tile)
{
    multiply(tile, DN_F16);
}

static void widen(float *out, const char *panel, dn_float_type type, size_t blocks)
{
    for (size_t first = 0; first < blocks * DN_BLOCK * PANEL_ROWS;
         first += (size_t)DN_BLOCK * PANEL_ROWS) {
        if (type == DN_BF16)
            widen_block(out + first, panel + 2 * first, DN_BF16);
        else
            widen_block(out + first, panel + 2 * first, DN_F16);
    }
}

static void feed_value(void *out, size_t stride, dn_feed feed, size_t index, float value)
{
    void *block = (char *)out + index / DN_BLOCK * stride;
    if (feed == DN_FEED_BF16)
        ((uint16_t *)block)[index % DN_BLOCK] = dn_to_bf16(value);
    else
        ((float *)block)[index % DN_BLOCK] =
            feed == DN_FEED_ROUNDED ? dn_from_bf16(dn_to_bf16(value)) : value;
}

static void feed_blocks(void *out, size_t stride, dn_feed feed, const float *x, size_t blocks)
{
    for (size_t i = 0; i < blocks * DN_BLOCK; i++)
        feed_value(out, stride, feed, i, x[i]);
}

static dn_softmax_total exponentiate(float *out, const float *scores, size_t blocks, float scale)
{
    float peak = -INFINITY;
    for (size_t i = 0; i < blocks * DN_BLOCK; i++)
        peak = scores[i] > peak ? scores[i] : peak;
    float shift = peak == -INFINITY ? 0 : peak;
    double sum = 0;
    for (size_t i = 0; i < blocks * DN_BLOCK; i++) {
        out[i] = expf((scores[i] - shift) * scale);
        sum += out[i];
    }
    return (dn_softmax_total){peak, (float)sum};
}

static dn_largest find_largest(const float *x, size_t blocks)
{
    dn_largest found = {-INFINITY};
    for (size_t i = 0; i < blocks * DN_BLOCK; i++) {
        found.saw_nan |= isnan(x[i]);
        if (x[i] > found.value)
            found = (dn_largest){x[i], i, found.saw_nan};
    }
    return found;
}

static float activate_one(float gate, float up, dn_activation activation)
{
    switch (activation.kind) {
    case DN_SILU:
        return gate / (1 + expf(-gate)) * up;
    case DN_GELU:
        return 0.5F * gate * (1 + erff(gate * 0.70710678F)) * up;
    case DN_GELU_TANH:
        return 0.5F * gate * (1 + tanhf(0.79788456F * (gate + 0.044715F * gate * gate * gate))) *
               up;
    case DN_GELU_QUICK:
        return gate / (1 + expf(-1.702F * gate)) * up;
    case DN_RELU:
        return (gate < 0 ? 0 : gate) * up;
    case DN_CLAMPED_SWIGLU:
        break;
    }
    gate = gate > activation.limit ? activation.limit : gate;
    up = fabsf(up) > activation.limit ? copysignf(activation.limit, up) : up;
    return gate / (1 + expf(-1.702F * gate)) * (up + 1);
}

static void activate(float *gate, const float *up, size_t count, dn_activation activation)
{
    for (size_t i = 0; i < count; i++)
        gate[i] = activate_one(gate[i], up ? up[i] : 1, activation);
}

static void scale_by_sigmoid(float *x, const float *gate, size_t count)
{
    for (size_t i = 0; i < count; i++)
        x[i] /= 1 + expf(-gate[i]);
}

static void rms_norm(float *out, const float *x, const float *weight, size_t count, float epsilon)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)x[i] * x[i];
    float scale = 1 / sqrtf((float)squares / (float)count + epsilon);
    for (size_t i = 0; i < count; i++)
        out[i] = x[i] * scale * weight[i];
}

static void layer_norm(float *out, const float *x, const float *weight, const float *bias,
                       size_t count, float epsilon)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += x[i];
    for (size_t i = 0; i < count; i++)
        out[i] = x[i] - (float)(sum / (double)count);
    rms_norm(out, out, weight, count, epsilon);
    for (size_t i = 0; i < count; i++)
        out[i] += bias[i];
}

static void clamp(float *x, size_t count, float least, float most)
{
    for (size_t i = 0; i < count; i++)
        x[i] = x[i] < least ? least : x[i] > most ? most : x[i];
}

static void cap_values(float *x, size_t count, float cap)
{
    for (size_t i = 0; i < count; i++)
        x[i] = cap * tanhf(x[i] / cap);
}

static void blend(float *total, float keep, const float *part, float add, size_t count)
{
    for (size_t i = 0; i < count; i++)
        total[i] = total[i] * keep + part[i] * add;
}

static float probe_read(const void *memory, size_t bytes, bool prefetch)
{
    (void)prefetch;
    const uint64_t *words = memory;
    uint64_t seen = 0;
    for (size_t i = 0; i < bytes / sizeof *words; i += 4)
        seen |= words[i] | words[i + 1] | words[i + 2] | words[i + 3];
    return (float)seen;
}

static double probe_arithmetic(size_t rounds, dn_feed feed)
{
    (void)feed;
    enum { CHAINS = 48 };
    volatile float opaque = 0.5F;
    float factor = opaque, lanes[CHAINS];
    for (size_t i = 0; i < CHAINS; i++)
        lanes[i] = (float)i;
    for (size_t round = 0; round < rounds; round++) {
#pragma GCC unroll 48
        for (size_t i = 0; i < CHAINS; i++)
            lanes[i] = lanes[i] * factor + factor;
    }
    for (size_t i = 0; i < CHAINS; i++)
        opaque += lanes[i];
    return 2.0 * CHAINS * (double)rounds;
}

dn_kernels dn_kernels_portable(void)
{
    dn_kernels kernels = {
        .name = "portable",
        .panel_rows = PANEL_ROWS,
        .tile_tokens = TILE_TOKENS,
        .wide_tile_tokens = TILE_TOKENS,
        .multiply =
            {[DN_F32] = multiply_f32, [DN_BF16] = multiply_widened_bf16, [DN_F16] = multiply_f16},
        .widen = widen,
        .feed = feed_blocks,
        .attention = dn_portable_attention_kernels(),
        .low_rank = dn_portable_low_rank_kernels(),
        .find_largest = find_largest,
        .exponentiate = exponentiate,
        .activate = activate,
        .scale_by_sigmoid = scale_by_sigmoid,
        .rms_norm = rms_norm,
        .layer_norm = layer_norm,
        .clamp = clamp,
        .blend = blend,
        .cap = cap_values,
        .rotate = dn_rotate,
        .probe_read = probe_read,
        .probe_arithmetic = probe_arithmetic,
    };
    dn_kernels_add_portable_codes(&kernels);
    dn_kernels_add_portable_delta_rule(&kernels);
    return kernels;
}
