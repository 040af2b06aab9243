/* A gated delta net's recurrence and convolution in plain C. */
#include "executor/cpu/kernels/kernels.h"

#include <math.h>

enum { COLUMNS = DN_DELTA_COLUMNS };

static void advance(float *restrict state, size_t key_dim, dn_delta_factors factors,
                    const float *query, const float *key, float *value)
{
    float change[COLUMNS] = {0}, out[COLUMNS] = {0};
    for (size_t i = 0; i < key_dim; i++)
        for (size_t c = 0; c < COLUMNS; c++)
            change[c] += state[i * COLUMNS + c] * key[i];
    for (size_t c = 0; c < COLUMNS; c++)
        change[c] = factors.change * (value[c] - factors.recall * change[c]);
    for (size_t i = 0; i < key_dim; i++)
        for (size_t c = 0; c < COLUMNS; c++) {
            state[i * COLUMNS + c] = factors.decay * state[i * COLUMNS + c] + key[i] * change[c];
            out[c] += state[i * COLUMNS + c] * query[i];
        }
    for (size_t c = 0; c < COLUMNS; c++)
        value[c] = factors.answer * out[c];
}

static void delta_rule(const dn_delta_run *run)
{
    memmove(run->to, run->from, run->key_dim * COLUMNS * sizeof *run->to);
    for (size_t t = 0, at = 0; t < run->tokens; t++, at += run->stride)
        advance(run->to, run->key_dim, run->factors_T[t], run->query + at, run->key + at,
                run->value + at);
}

static float convolve(float *out, const dn_convolution *window)
{
    float squares = 0;
    for (size_t c = 0; c < window->channels; c++) {
        float sum = 0;
        for (size_t tap = 0; tap < window->taps; tap++)
            sum += window->x[tap * window->x_stride + c] *
                   window->weights[tap * window->weight_stride + c];
        out[c] = sum / (1 + expf(-sum));
        squares += out[c] * out[c];
    }
    return squares;
}

void dn_kernels_add_portable_delta_rule(dn_kernels *kernels)
{
    kernels->delta_rule = delta_rule;
    kernels->convolve = convolve;
}
