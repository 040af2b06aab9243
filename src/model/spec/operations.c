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

void dn_spec_linear(const dn_spec_model *spec, dn_linear linear, const float *x, float *y)
{
    const dn_weight *shape = &spec->model->weights[linear.matrix];
    const float *matrix = dn_spec_values(spec, linear.matrix);
    const float *bias = dn_spec_values(spec, linear.bias);
    size_t columns = shape->columns.count;
    for (size_t row = 0; row < shape->rows.count; row++)
        y[row] = (float)(dn_spec_dot(matrix + row * columns, x, columns) + (bias ? bias[row] : 0));
}

void dn_spec_norm(const dn_spec_model *spec, dn_norm norm, const float *x, float *y, size_t count)
{
    const float *weight = dn_spec_values(spec, norm.weight);
    double root_mean_square = sqrt(dn_spec_dot(x, x, count) / (double)count + norm.epsilon);
    for (size_t i = 0; i < count; i++)
        y[i] = weight ? (float)(x[i] / root_mean_square * weight[i]) : x[i];
}

size_t dn_spec_largest(const float *x, size_t count)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = x[i] > x[best] ? i : best;
    return best;
}
