#include "executor/cpu/residual.h"

enum { ROWS_PER_TASK = 8 };

static const dn_mesh *mesh_of(const dn_workspace *work)
{
    return &work->packed->mesh;
}

static size_t row_bytes(const dn_workspace *work)
{
    return work->model->width * sizeof(float);
}

static bool only_scales(const dn_branch *branch)
{
    return !branch->norm.weight && !branch->is_held && !branch->sum_norm.weight;
}

static float scale_of(const dn_branch *branch)
{
    return branch->scale != 0 ? branch->scale : 1;
}

void dn_residual_need(dn_needs *needs, const dn_branch *branch)
{
    needs->branches |= !only_scales(branch);
}

void dn_residual_lay_out(dn_workspace *work, const dn_needs *needs, dn_arena *arena)
{
    size_t T = work->limits.tokens, slices = mesh_of(work)->slices;
    work->residual_TD = dn_arena_take(arena, T, row_bytes(work));
    work->output_TD = dn_arena_take(arena, slices > 1 || needs->branches ? T : 0, row_bytes(work));
    work->held_TD = dn_arena_take(arena, needs->branches ? T : 0, row_bytes(work));
    dn_slicing slicing = {0};
    if (slices > 1) {
        /* A held output is never split, so it brings every other slice's rows. */
        size_t rows = needs->branches ? (slices - 1) * T : T;
        slicing.received = dn_arena_take(arena, rows + slices * slices, row_bytes(work));
        slicing.transfers = dn_arena_take(arena, 2 * slices, sizeof(dn_transfer));
    }
    work->slicing = dn_arena_take(arena, 1, sizeof slicing);
    if (work->slicing)
        *work->slicing = slicing;
}

static dn_range rows_of(const dn_workspace *work, size_t slice, bool split)
{
    return split ? dn_share(work->tokens, mesh_of(work)->slices, slice)
                 : (dn_range){0, work->tokens};
}

static dn_transfer transfer_rows(const dn_workspace *work, size_t slice, float *x_TD, dn_range rows,
                                 bool outgoing)
{
    const dn_mesh *mesh = mesh_of(work);
    return (dn_transfer){dn_mesh_rank(mesh, mesh->stage, mesh->replica, slice),
                         x_TD + rows.first * work->model->width, rows.count * row_bytes(work),
                         outgoing};
}

static void all_gather(const dn_workspace *work, float *x_TD)
{
    const dn_mesh *mesh = mesh_of(work);
    dn_transfer *transfers = work->slicing->transfers, *next = transfers;
    for (size_t turn = 1; turn < mesh->slices; turn++) {
        size_t slice = (mesh->slice + turn) % mesh->slices;
        *next++ = transfer_rows(work, slice, x_TD, rows_of(work, slice, true), false);
        *next++ = transfer_rows(work, slice, x_TD, rows_of(work, mesh->slice, true), true);
    }
    dn_exchange(transfers, (size_t)(next - transfers));
    dn_lap(work->compute->profile, DN_OP_EXCHANGE);
}

void dn_gather_residual(const dn_workspace *work)
{
    if (work->slicing->scattered)
        all_gather(work, work->residual_TD);
    work->slicing->scattered = false;
}

typedef struct {
    const dn_workspace *work;
    dn_range rows;
    dn_norm norm;
    float *out_TD;
} job;

static void normalize_rows(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *part = context;
    const dn_workspace *work = part->work;
    size_t D = work->model->width;
    for (size_t t = part->rows.first + begin; t < part->rows.first + end; t++)
        dn_normalize(work, part->norm, part->out_TD + t * D, work->residual_TD + t * D, D);
}

void dn_normalize_residual(const dn_workspace *work, dn_norm norm, float *out_TD)
{
    job part = {work, rows_of(work, mesh_of(work)->slice, work->slicing->scattered), norm, out_TD};
    dn_pool_for(work->compute->pool, part.rows.count, ROWS_PER_TASK, normalize_rows, &part);
    dn_lap(work->compute->profile, DN_OP_NORMS);
    if (work->slicing->scattered)
        all_gather(work, out_TD);
}

void dn_read_final_rows(const dn_workspace *work, size_t count, float *out_TD)
{
    job part = {work, {0, count}, work->model->final_norm, out_TD};
    if (part.norm.weight)
        dn_pool_for(work->compute->pool, count, ROWS_PER_TASK, normalize_rows, &part);
    else if (count)
        memcpy(out_TD, work->residual_TD, count * row_bytes(work));
    dn_lap(work->compute->profile, DN_OP_HEAD);
}

void dn_feed_residual_to(const dn_workspace *work, const dn_operand *out, dn_norm norm)
{
    if (!norm.weight)
        dn_gather_residual(work);
    if (work->slicing->scattered) {
        dn_normalize_residual(work, norm, work->output_TD);
        dn_feed_rows(work, out, work->output_TD, out->columns, DN_NO_NORM);
    } else {
        dn_feed_rows(work, out, work->residual_TD, out->columns, norm);
    }
    dn_lap(work->compute->profile, DN_OP_NORMS);
}

dn_operand dn_feed_residual(const dn_workspace *work, dn_norm norm)
{
    dn_operand input = dn_workspace_operand(work, work->input, work->tokens, work->model->width);
    dn_feed_residual_to(work, &input, norm);
    return input;
}

static dn_output_sum sum_for(const dn_workspace *work, const dn_branch *branch, bool is_whole)
{
    is_whole |= mesh_of(work)->slices == 1;
    return is_whole && only_scales(branch)
               ? (dn_output_sum){branch, is_whole, work->residual_TD, scale_of(branch)}
               : (dn_output_sum){branch, is_whole, work->output_TD, 1};
}

dn_output_sum dn_begin_sum(const dn_workspace *work, const dn_branch *branch)
{
    dn_output_sum sum = sum_for(work, branch, false);
    if (sum.rows_TD != work->residual_TD)
        memset(sum.rows_TD, 0, work->tokens * row_bytes(work));
    return sum;
}

/* Where another slice's part of this rank's rows arrives. */
static dn_range received_rows(const dn_workspace *work, size_t slice, dn_range own)
{
    return (dn_range){(slice - (slice > mesh_of(work)->slice)) * own.count, own.count};
}

typedef struct {
    const dn_workspace *work;
    dn_output_sum sum;
    dn_range rows;
} ending;

static void add_parts(const ending *end, size_t row, float *total_D, float scale)
{
    const dn_workspace *work = end->work;
    const dn_mesh *mesh = mesh_of(work);
    size_t D = work->model->width;
    for (size_t slice = 0; slice < mesh->slices; slice++) {
        const float *part_D =
            slice == mesh->slice
                ? work->output_TD + (end->rows.first + row) * D
                : work->slicing->received + (received_rows(work, slice, end->rows).first + row) * D;
        work->compute->kernels.blend(total_D, 1, part_D, scale, D);
    }
}

static void take_branch(const dn_workspace *work, const dn_branch *branch, size_t token, float *y_D)
{
    size_t D = work->model->width;
    float *held_D = work->held_TD + token * D;
    if (branch->norm.weight)
        dn_normalize(work, branch->norm, y_D, y_D, D);
    if (branch->is_held) {
        memcpy(held_D, y_D, row_bytes(work));
        return;
    }
    if (branch->sum_norm.weight) {
        work->compute->kernels.blend(y_D, 1, held_D, 1, D);
        dn_normalize(work, branch->sum_norm, y_D, y_D, D);
    }
    work->compute->kernels.blend(work->residual_TD + token * D, 1, y_D, scale_of(branch), D);
}

static void end_rows(void *context, size_t thread, size_t begin, size_t stop)
{
    const ending *end = context;
    const dn_workspace *work = end->work;
    const dn_branch *branch = end->sum.branch;
    size_t D = work->model->width;
    for (size_t row = begin; row < stop; row++) {
        size_t token = end->rows.first + row;
        if (end->sum.is_whole) {
            take_branch(work, branch, token, work->output_TD + token * D);
        } else if (only_scales(branch)) {
            add_parts(end, row, work->residual_TD + token * D, scale_of(branch));
        } else {
            float *y_D = memset(dn_thread_row(work, thread), 0, row_bytes(work));
            add_parts(end, row, y_D, 1);
            take_branch(work, branch, token, y_D);
        }
    }
}

static void exchange_parts(const dn_workspace *work, dn_range own, bool split)
{
    const dn_mesh *mesh = mesh_of(work);
    dn_slicing *slicing = work->slicing;
    dn_transfer *next = slicing->transfers;
    for (size_t turn = 1; turn < mesh->slices; turn++) {
        size_t slice = (mesh->slice + turn) % mesh->slices;
        *next++ =
            transfer_rows(work, slice, slicing->received, received_rows(work, slice, own), false);
        *next++ = transfer_rows(work, slice, work->output_TD, rows_of(work, slice, split), true);
    }
    dn_exchange(slicing->transfers, (size_t)(next - slicing->transfers));
}

void dn_end_sum(const dn_workspace *work, dn_output_sum sum)
{
    const dn_mesh *mesh = mesh_of(work);
    if (sum.rows_TD == work->residual_TD)
        return;
    /* Sending whole parts takes one hop in place of two, and between two ranks no more bytes. */
    bool split = !sum.is_whole && !sum.branch->is_held && work->tokens >= mesh->slices &&
                 (mesh->splits_tokens || mesh->slices > 2);
    ending end = {work, sum, rows_of(work, mesh->slice, split)};
    if (!sum.is_whole)
        exchange_parts(work, end.rows, split);
    dn_pool_for(work->compute->pool, end.rows.count, ROWS_PER_TASK, end_rows, &end);
    dn_lap(work->compute->profile, sum.is_whole ? DN_OP_NORMS : DN_OP_EXCHANGE);
    if (sum.branch->is_held)
        return;
    work->slicing->scattered = split;
    if (!mesh->splits_tokens)
        dn_gather_residual(work);
}

static void add_product(const dn_workspace *work, dn_output_sum sum, dn_linear linear,
                        dn_operand input, dn_operation operation)
{
    dn_product product = dn_linear_to_rows(work, linear, input, sum.rows_TD, work->model->width);
    product.add = sum.rows_TD == work->residual_TD;
    product.scale = sum.scale;
    dn_multiply_all(&work->multiplier, &product, 1);
    dn_lap(work->compute->profile, operation);
    dn_end_sum(work, sum);
}

void dn_add_to_residual(const dn_workspace *work, const dn_branch *branch, dn_linear linear,
                        dn_operand input, dn_operation operation)
{
    add_product(work, sum_for(work, branch, false), linear, input, operation);
}

void dn_add_whole_to_residual(const dn_workspace *work, const dn_branch *branch, dn_linear linear,
                              dn_operand input, dn_operation operation)
{
    dn_gather_residual(work);
    add_product(work, sum_for(work, branch, true), linear, input, operation);
}

void dn_add_mlp_to_residual(const dn_workspace *work, const dn_model_block *block, dn_operand input)
{
    const dn_mlp *weights = &block->mlp.weights;
    dn_product gated = dn_gated_product(work, weights, block->mlp.activation, input, work->hidden);
    dn_multiply_all(&work->multiplier, &gated, 1);
    dn_lap(work->compute->profile, DN_OP_GATE_UP);
    dn_add_to_residual(work, &block->branch, weights->down, gated.output, DN_OP_DOWN);
}

typedef struct {
    const dn_workspace *work;
    float scale;
} scaling;

static void scale_rows(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const scaling *all = context;
    size_t D = all->work->model->width;
    dn_scale_floats(all->work, all->work->residual_TD + begin * D, all->scale, (end - begin) * D);
}

void dn_scale_residual(const dn_workspace *work, float scale)
{
    dn_pool_for(work->compute->pool, work->tokens, ROWS_PER_TASK, scale_rows,
                &(scaling){work, scale});
    dn_lap(work->compute->profile, DN_OP_NORMS);
}
