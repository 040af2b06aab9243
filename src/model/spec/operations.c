#include "model/spec/operations.h"

#include <math.h>

double dn_spec_sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

double dn_spec_dot(const float *a, const float *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

void dn_spec_add(float *sum, float factor, const float *x, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum[i] += factor * x[i];
}

static double clamp(double x, float least, float most)
{
    return x < least ? least : x > most ? most : x;
}

static double bounded_product(const dn_bounds *bounds, const float *row, const float *x,
                              size_t count, double bias)
{
    double sum = bias;
    for (size_t i = 0; i < count; i++)
        sum += row[i] * clamp(x[i], bounds->least_input, bounds->most_input);
    return clamp(sum, bounds->least_output, bounds->most_output);
}

static void add_change(const dn_low_rank *change, const dn_weight *shape, const float *x, float *y)
{
    size_t columns = shape->columns.count;
    for (size_t r = 0; r < change->rank; r++) {
        double low = dn_spec_dot(change->down_RI + r * columns, x, columns);
        for (size_t row = 0; row < shape->rows.count; row++)
            y[row] += (float)(change->up_OR[row * change->rank + r] * low);
    }
}

void dn_spec_linear(const dn_spec_model *spec, dn_linear linear, const float *x, float *y)
{
    const dn_weight *shape = &spec->model->weights[linear.matrix];
    const float *matrix = dn_spec_values(spec, linear.matrix);
    const float *biases = dn_spec_values(spec, linear.bias);
    size_t columns = shape->columns.count;
    for (size_t row = 0; row < shape->rows.count; row++) {
        const float *weights = matrix + row * columns;
        double bias = biases ? biases[row] : 0;
        y[row] = (float)(shape->bounds ? bounded_product(shape->bounds, weights, x, columns, bias)
                                       : dn_spec_dot(weights, x, columns) + bias);
    }
    if (spec->adapter)
        add_change(&spec->adapter->changes[linear.matrix], shape, x, y);
}

void dn_spec_norm(const dn_spec_model *spec, dn_norm norm, const float *x, float *y, size_t count)
{
    const float *weight = dn_spec_values(spec, norm.weight),
                *bias = dn_spec_values(spec, norm.bias);
    double mean = 0, squares = 0;
    for (size_t i = 0; bias && i < count; i++)
        mean += x[i] / (double)count;
    for (size_t i = 0; i < count; i++)
        squares += (x[i] - mean) * (x[i] - mean);
    double spread = sqrt(squares / (double)count + norm.epsilon);
    for (size_t i = 0; i < count; i++)
        y[i] = weight ? (float)((x[i] - mean) / spread * weight[i] + (bias ? bias[i] : 0)) : x[i];
}

size_t dn_spec_largest(const float *x, size_t count)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = x[i] > x[best] ? i : best;
    return best;
}
