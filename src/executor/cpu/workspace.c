#include "executor/cpu/workspace.h"

void dn_workspace_lay_out(dn_workspace *work, const dn_needs *needs, size_t most_columns,
                          dn_arena *arena)
{
    size_t T = work->limits.tokens;
    dn_multiplier_lay_out(&work->multiplier, work->compute, needs->product_tokens, most_columns,
                          arena);
    work->products = dn_arena_take(arena, needs->products, sizeof(dn_product));
    work->thread_row_floats = dn_round_up(needs->thread_row, DN_BLOCK);
    work->thread_rows =
        dn_arena_take(arena, work->compute->threads * work->thread_row_floats, sizeof(float));
    work->input = dn_arena_take(arena, T, dn_operand_row_bytes(needs->input));
    work->hidden = dn_arena_take(arena, T, dn_operand_row_bytes(needs->hidden));
    work->projected = dn_arena_take(arena, T, needs->projected * sizeof(float));
}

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
        .gate =
            mlp->gate.matrix ? dn_packed_linear_of(work->packed, mlp->gate) : (dn_packed_linear){0},
        .activation = activation,
        .activates = true,
        .input = input,
        .output = dn_workspace_operand(work, hidden, input.tokens, dn_mlp_width(work->model, mlp)),
    };
}
