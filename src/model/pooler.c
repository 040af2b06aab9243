#include "model/pooler.h"

#include <math.h>

const char *const dn_pool_mode_names[DN_POOL_MODES] = {
    "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"};

size_t dn_pooler_outputs(const dn_pooler *pooler)
{
    return pooler->stage_count ? pooler->stages[pooler->stage_count - 1].outputs
                               : pooler->mode_count * pooler->width;
}

size_t dn_pooler_work_floats(const dn_pooler *pooler)
{
    size_t widest = pooler->mode_count * pooler->width;
    for (size_t i = 0; i < pooler->stage_count; i++)
        widest = dn_max(widest, pooler->stages[i].outputs);
    return 2 * widest;
}

dn_range dn_pooler_needs(const dn_pooler *pooler, dn_range counted)
{
    if (pooler->mode_count == 1 && pooler->modes[0] == DN_POOL_FIRST)
        return (dn_range){counted.first, 1};
    if (pooler->mode_count == 1 && pooler->modes[0] == DN_POOL_LAST)
        return (dn_range){counted.first + counted.count - 1, 1};
    return counted;
}

static void add_scaled(float *restrict sum, float factor, const float *restrict x, size_t count)
{
    enum { LANES = 8 }; /* a fixed count, which compilers turn into vectors */
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sum[i + lane] += factor * x[i + lane];
    for (; i < count; i++)
        sum[i] += factor * x[i];
}

static void divide(float *x, float divisor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        x[i] /= divisor;
}

static float divisor_of(dn_pool_mode mode, dn_range counted)
{
    float count = (float)counted.count;
    return mode == DN_POOL_MEAN ? count
           : mode == DN_POOL_SUM_OVER_ROOT
               ? sqrtf(count)
               : count * (float)(2 * counted.first + counted.count + 1) / 2;
}

void dn_pooler_add(const dn_pooler *pooler, dn_range counted, size_t position, const float *state_D,
                   float *work)
{
    size_t D = pooler->width;
    bool is_first = position == counted.first,
         is_last = position + 1 == counted.first + counted.count;
    for (size_t m = 0; m < pooler->mode_count; m++) {
        dn_pool_mode mode = pooler->modes[m];
        float *own_D = work + m * D;
        if (mode == DN_POOL_FIRST || mode == DN_POOL_LAST) {
            if (mode == DN_POOL_FIRST ? is_first : is_last)
                memcpy(own_D, state_D, D * sizeof *own_D);
        } else if (mode == DN_POOL_MAX) {
            for (size_t d = 0; d < D; d++)
                if (is_first || state_D[d] > own_D[d] || isnan(state_D[d]))
                    own_D[d] = state_D[d];
        } else {
            if (is_first)
                memset(own_D, 0, D * sizeof *own_D);
            add_scaled(own_D, mode == DN_POOL_WEIGHTED_MEAN ? (float)(position + 1) : 1, state_D,
                       D);
            if (is_last)
                divide(own_D, divisor_of(mode, counted), D);
        }
    }
}

static float sum_of_squares(const float *x, size_t count)
{
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += x[i] * x[i];
    return sum;
}

static void softmax(float *x, size_t count)
{
    float most = x[0], sum = 0;
    for (size_t i = 1; i < count; i++)
        most = fmaxf(most, x[i]);
    for (size_t i = 0; i < count; i++)
        sum += x[i] = expf(x[i] - most);
    divide(x, sum, count);
}

static float squashed(dn_squashing squashing, float x)
{
    return squashing == DN_BY_TANH   ? tanhf(x)
           : squashing == DN_BY_RELU ? (x < 0 ? 0 : x)
           : squashing == DN_BY_GELU ? x * (1 + erff(x * (float)M_SQRT1_2)) / 2
                                     : (squashing == DN_BY_SILU ? x : 1) / (1 + expf(-x));
}

static void squash(dn_squashing squashing, float *x, size_t count)
{
    if (squashing == DN_TO_UNIT_LENGTH)
        divide(x, fmaxf(sqrtf(sum_of_squares(x, count)), 1e-12F), count);
    else if (squashing == DN_BY_SOFTMAX)
        softmax(x, count);
    else
        for (size_t i = 0; squashing != DN_AS_IT_IS && i < count; i++)
            x[i] = squashed(squashing, x[i]);
}

static void add_product(const dn_pooler_stage *stage, const float *matrix_IO, const float *x_I,
                        float *y_O)
{
    for (size_t i = 0; i < stage->inputs; i++)
        add_scaled(y_O, x_I[i], matrix_IO + i * stage->outputs, stage->outputs);
}

static void normalize(const float *weight, float *x, size_t count)
{
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += x[i];
    for (size_t i = 0; i < count; i++)
        x[i] -= sum / (float)count;
    float deviation = sqrtf(sum_of_squares(x, count) / (float)count + 1e-5F);
    for (size_t i = 0; i < count; i++)
        x[i] = x[i] / deviation * weight[i];
}

static void run_stage(const dn_pooler_stage *stage, const float *x_I, float *y_O)
{
    size_t O = stage->outputs;
    memset(y_O, 0, O * sizeof *y_O);
    if (stage->kind == DN_DENSE_STAGE)
        add_product(stage, stage->weight, x_I, y_O);
    else
        memcpy(y_O, x_I, O * sizeof *y_O);
    if (stage->kind == DN_NORM_STAGE)
        normalize(stage->weight, y_O, O);
    if (stage->bias_O)
        add_scaled(y_O, 1, stage->bias_O, O);
    squash(stage->squashing, y_O, O);
    if (stage->shortcut_IO)
        add_product(stage, stage->shortcut_IO, x_I, y_O);
    else if (stage->adds_input)
        add_scaled(y_O, 1, x_I, O);
}

void dn_pooler_finish(const dn_pooler *pooler, const dn_pooling *pooling, float *work, float *out)
{
    float *x = work, *y = work + dn_pooler_work_floats(pooler) / 2;
    for (size_t i = 0; i < pooler->stage_count; i++) {
        run_stage(&pooler->stages[i], x, y);
        float *spent = x;
        x = y;
        y = spent;
    }
    size_t count = pooling->cuts_last ? dn_pooler_outputs(pooler) : pooling->dimensions;
    for (size_t i = 0; pooler->logit_sigma != 0 && i < count; i++)
        x[i] = (x[i] - pooler->logit_mean) / pooler->logit_sigma;
    squash(pooling->last, x, count);
    memcpy(out, x, pooling->dimensions * sizeof *out);
}
