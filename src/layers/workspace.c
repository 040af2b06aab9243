#include "layers/workspace.h"

typedef struct {
    const dn_workspace *work;
    const dn_operand *out;
    const float *rows, *weight;
    size_t stride;
    float epsilon;
} feeding;

/* An item is a tile, whose tokens lie interleaved in the operand. */
static void feed_tiles(void *context, size_t thread, size_t begin, size_t end)
{
    const feeding *job = context;
    const dn_kernels *kernels = &job->work->compute->kernels;
    const dn_operand *out = job->out;
    for (size_t token = begin * out->tile_tokens;
         token < dn_min(end * out->tile_tokens, out->tokens); token++) {
        const float *row = job->rows + token * job->stride;
        if (job->weight) {
            float *normed = dn_thread_row(job->work, thread);
            kernels->rms_norm(normed, row, job->weight, out->columns, job->epsilon);
            row = normed;
        }
        dn_operand_write(kernels, out, token, 0, row, out->columns);
    }
}

void dn_feed_rows(const dn_workspace *work, const dn_operand *out, const float *rows, size_t stride,
                  const float *weight, float epsilon)
{
    dn_pool_for(work->compute->pool, dn_divide_up(out->tokens, out->tile_tokens), 1, feed_tiles,
                &(feeding){work, out, rows, weight, stride, epsilon});
}

dn_operand dn_feed_residual(const dn_workspace *work, const float *weight_D)
{
    const dn_model *model = work->model;
    dn_operand input = dn_workspace_operand(work, work->input, work->tokens, model->width);
    dn_feed_rows(work, &input, work->residual_TD, model->width, weight_D, model->norm_epsilon);
    return input;
}

void dn_add_to_residual(const dn_workspace *work, const dn_linear *linear, dn_operand input)
{
    dn_product product = dn_product_to_rows(linear, input, work->residual_TD, work->model->width);
    product.add = true;
    dn_multiply_all(&work->multiplier, &product, 1);
}
