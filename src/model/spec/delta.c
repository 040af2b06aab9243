#include "model/spec/operations.h"

#include <math.h>

/* Projects the token into `inputs`, which has a row of `stride` for each position, and convolves.
 */
static void convolve(const dn_spec_sequence *sequence, const dn_delta_block *block,
                     dn_linear linear, dn_weight_id taps, const float *x_D, float *inputs,
                     float *out)
{
    const dn_spec_model *spec = sequence->spec;
    size_t stride = dn_delta_channels(block), position = sequence->position;
    const float *tap = dn_spec_values(spec, taps);
    dn_spec_linear(spec, linear, x_D, inputs + position * stride);
    for (size_t c = 0; c < spec->model->weights[linear.matrix].rows.count; c++) {
        double sum = 0;
        for (size_t back = 0; back < block->taps && back <= position; back++)
            sum += (double)tap[(c + 1) * block->taps - 1 - back] *
                   inputs[(position - back) * stride + c];
        out[c] = (float)(sum * dn_spec_sigmoid(sum));
    }
}

static void set_length(float *x, size_t count, double length)
{
    double factor = length / sqrt(dn_spec_dot(x, x, count) + 1e-6);
    for (size_t i = 0; i < count; i++)
        x[i] = (float)(x[i] * factor);
}

static double softplus(double x)
{
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

/* One value head at one token. */
typedef struct {
    const float *q, *k, *v;
    double kept, strength;
} head_input;

/* The state is held transposed, with a row for each of the value's numbers. */
static void recur(const dn_delta_block *block, head_input in, const float *before, float *after,
                  float *out)
{
    size_t H = block->key_dim;
    for (size_t j = 0; j < block->value_dim; j++, before += H, after += H) {
        double change = in.strength * (in.v[j] - in.kept * dn_spec_dot(before, in.k, H));
        for (size_t i = 0; i < H; i++)
            after[i] = (float)(in.kept * before[i] + in.k[i] * change);
        out[j] = (float)dn_spec_dot(after, in.q, H);
    }
}

void dn_spec_delta(const dn_spec_sequence *sequence, const dn_delta_block *block,
                   dn_spec_cache cache, const float *x_D, float *y_D, dn_spec_scratch scratch)
{
    const dn_spec_model *spec = sequence->spec;
    size_t K = block->key_heads, N = block->value_heads, H = block->key_dim, W = block->value_dim;
    float *q_KH = dn_spec_row(&scratch), *k_KH = dn_spec_row(&scratch);
    float *values = dn_spec_row(&scratch), *gates = dn_spec_row(&scratch);
    float *decay_N = dn_spec_row(&scratch), *strength_N = dn_spec_row(&scratch);
    convolve(sequence, block, block->query, block->query_taps, x_D, cache.input_SC, q_KH);
    convolve(sequence, block, block->key, block->key_taps, x_D, cache.input_SC + K * H, k_KH);
    convolve(sequence, block, block->value, block->value_taps, x_D, cache.input_SC + 2 * K * H,
             values);
    dn_spec_linear(spec, block->gate, x_D, gates);
    dn_spec_linear(spec, block->decay, x_D, decay_N);
    dn_spec_linear(spec, block->strength, x_D, strength_N);
    for (size_t k = 0; k < K; k++) {
        set_length(q_KH + k * H, H, 1 / sqrt((double)H));
        set_length(k_KH + k * H, H, 1);
    }

    const float *log_rate_N = dn_spec_values(spec, block->log_rate_N);
    const float *before = cache.states[sequence->position % 2];
    float *after = cache.states[(sequence->position + 1) % 2], *outputs = dn_spec_row(&scratch);
    for (size_t n = 0; n < N; n++) {
        size_t k = n * K / N;
        head_input in = {q_KH + k * H, k_KH + k * H, values + n * W,
                         exp(-exp((double)log_rate_N[n]) * softplus(decay_N[n])),
                         dn_spec_sigmoid(strength_N[n])};
        recur(block, in, before + n * W * H, after + n * W * H, outputs + n * W);
        dn_spec_norm(spec, block->norm, outputs + n * W, outputs + n * W, W);
    }
    for (size_t i = 0; i < N * W; i++)
        outputs[i] *= (float)(gates[i] * dn_spec_sigmoid(gates[i]));
    dn_spec_linear(spec, block->output, outputs, y_D);
}
