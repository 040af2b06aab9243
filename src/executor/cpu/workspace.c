#include "executor/cpu/workspace.h"

typedef struct {
    const dn_workspace *work;
    const dn_operand *out;
    const float *rows;
    size_t stride;
    dn_norm norm;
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
        if (job->norm.weight) {
            float *normed = dn_thread_row(job->work, thread);
            dn_normalize(job->work, job->norm, normed, row, out->columns);
            row = normed;
        }
        dn_operand_write(kernels, out, token, 0, row, out->columns);
    }
}

void dn_feed_rows(const dn_workspace *work, const dn_operand *out, const float *rows, size_t stride,
                  dn_norm norm)
{
    dn_pool_for(work->compute->pool, dn_divide_up(out->tokens, out->tile_tokens), 1, feed_tiles,
                &(feeding){work, out, rows, stride, norm});
}

dn_product dn_gated_product(const dn_workspace *work, const dn_mlp *mlp, dn_activation activation,
                            dn_operand input, void *hidden)
{
    return (dn_product){
        .linear = dn_packed_linear_of(work->packed, mlp->up),
        .gate = dn_packed_linear_of(work->packed, mlp->gate),
        .activation = activation,
        .input = input,
        .output = dn_workspace_operand(work, hidden, input.tokens, dn_mlp_width(work->model, mlp)),
    };
}
