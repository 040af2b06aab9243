#include "executor/cpu/token_inputs.h"

#include "executor/cpu/residual.h"

#include <math.h>

typedef struct {
    const dn_workspace *work;
    const dn_token_inputs *inputs;
    const dn_token_input_block *block;
    dn_operand gated;
} job;

static size_t width_of(const dn_model *model, const dn_token_input_block *block)
{
    return model->weights[block->gate.matrix].rows.count;
}

void dn_token_inputs_need(dn_needs *needs, const dn_model *model, const dn_token_input_block *block)
{
    needs->token_inputs = true;
    dn_need(&needs->projected, 2 * width_of(model, block));
    dn_need(&needs->hidden, width_of(model, block));
}

void dn_token_inputs_lay_out(dn_token_inputs *inputs, const dn_workspace *work,
                             const dn_needs *needs, dn_arena *arena)
{
    size_t T = work->limits.tokens, D = work->model->width;
    if (!needs->token_inputs)
        return;
    inputs->token_T = dn_arena_take(arena, T, sizeof(int32_t));
    inputs->entered_TD = dn_arena_take(arena, T, D * sizeof(float));
    inputs->operand = dn_arena_take(arena, T, dn_operand_row_bytes(D));
}

void dn_token_inputs_keep(const dn_workspace *work, const dn_token_inputs *inputs)
{
    if (!inputs->token_T || !work->tokens)
        return;
    dn_gather_residual(work);
    for (size_t t = 0; t < work->tokens; t++) {
        int32_t token = work->step->token_T[t];
        inputs->token_T[t] = token == DN_EMBEDDED_TOKEN ? work->model->embedded_token : token;
    }
    memcpy(inputs->entered_TD, work->residual_TD,
           work->tokens * work->model->width * sizeof(float));
}

void dn_token_inputs_move(const dn_workspace *work, const dn_token_inputs *inputs, size_t to,
                          dn_range from)
{
    size_t D = work->model->width;
    if (!inputs->token_T)
        return;
    memmove(inputs->token_T + to, inputs->token_T + from.first, from.count * sizeof(int32_t));
    memmove(inputs->entered_TD + to * D, inputs->entered_TD + from.first * D,
            from.count * D * sizeof(float));
}

/* A row of `projected` has the projection and then the gate. An item is a tile of `gated`. */
static void gate_tiles(void *context, size_t thread, size_t begin, size_t end)
{
    const job *mix = context;
    const dn_workspace *work = mix->work;
    const dn_kernels *kernels = &work->compute->kernels;
    const dn_token_input_block *block = mix->block;
    const dn_matrix *table = &work->packed->weights[block->table].matrix;
    size_t P = mix->gated.columns, tile = mix->gated.tile_tokens;
    float *row = dn_thread_row(work, thread);
    for (size_t t = begin * tile; t < dn_min(end * tile, work->tokens); t++) {
        float *z = work->projected + t * 2 * P, *gate = z + P;
        size_t token = (size_t)mix->inputs->token_T[t];
        /* A token outside the table has no row. */
        if (token < table->rows)
            dn_matrix_read_row(table, token, row);
        else
            memset(row, 0, P * sizeof *row);
        dn_normalize(work, block->norm, z, z, P);
        kernels->blend(z, sqrtf(0.5F), row, block->table_scale * sqrtf(0.5F), P);
        kernels->activate(gate, z, P, block->activation);
        dn_operand_write(kernels, &mix->gated, t, 0, gate, P);
    }
}

void dn_token_input_run(const dn_workspace *work, const dn_token_inputs *inputs,
                        const dn_token_input_block *block, const dn_branch *branch)
{
    size_t T = work->tokens, D = work->model->width, P = width_of(work->model, block);
    dn_operand entered = dn_workspace_operand(work, inputs->operand, T, D);
    dn_feed_rows(work, &entered, inputs->entered_TD, D, DN_NO_NORM);
    dn_operand stream = dn_feed_residual(work, DN_NO_NORM);
    dn_product products[] = {
        dn_linear_to_rows(work, block->projection, entered, work->projected, 2 * P),
        dn_linear_to_rows(work, block->gate, stream, work->projected + P, 2 * P),
    };
    dn_multiply_all(&work->multiplier, products, DN_COUNT(products));
    job mix = {work, inputs, block, dn_workspace_operand(work, work->hidden, T, P)};
    dn_pool_for(work->compute->pool, dn_divide_up(T, mix.gated.tile_tokens), 1, gate_tiles, &mix);
    dn_lap(work->compute->profile, DN_OP_GATE_UP);
    dn_add_whole_to_residual(work, branch, block->down, mix.gated, DN_OP_DOWN);
}
