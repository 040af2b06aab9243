#include "executor/cpu/workspace.h"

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
